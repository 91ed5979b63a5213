"""How stored responses share their history, and how keys share the room. `shelves.lua` does the same in Valkey.

Each owner has a shelf of nodes. A response is a node that rests on its history, and a history is a node that holds
its last messages and rests on the history before them:

    [question 1, answer 1] ◀─ [question 2, answer 2] ◀─ [question 3, answer 3]
             ▲                         ▲                         ▲
         response 1                response 2                response 3

A history stays while anything rests on it, so response 3 is whole after the others have gone. When the room is full,
the owner who holds the most loses the response that it used longest ago. So an owner who holds no more than an equal
share loses nothing to the others.
"""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

OVERHEAD = 400
"""The bytes that a node or a message takes beside its text."""
SCRIPT = Path(__file__).with_name("shelves.lua").read_text()


@dataclass
class Node(Generic[T]):
    """A response or a stretch of history, with the bytes that it takes and the name of the node that it rests on."""

    name: str
    parent: str | None
    data: T
    size: int
    holders: int = 0
    """The number of nodes that rest on it."""


@dataclass
class _Shelf(Generic[T]):
    """One owner's nodes, and the bytes that they take."""

    nodes: dict[str, Node[T]] = field(default_factory=dict)
    responses: OrderedDict[str, None] = field(default_factory=OrderedDict)
    """The names of the responses, from the one that was used longest ago."""
    size: int = 0

    def chain(self, name: str | None) -> Iterator[Node[T]]:
        """Yields a node, and then each that it rests on."""
        while name:
            yield self.nodes[name]
            name = self.nodes[name].parent


class Bounds(NamedTuple):
    """The bytes that all owners share, and how long a response is kept."""

    room: int
    seconds: float


class Shelves(Generic[T]):
    """The shelves of all owners, in this process's memory."""

    def __init__(self, bounds: Bounds) -> None:
        self.bounds = bounds
        self._shelves: dict[str, _Shelf[T]] = {}
        self._made: OrderedDict[tuple[str, str], float] = OrderedDict()
        self._size = 0

    def names(self, owner: str) -> Container[str]:
        """Returns the names of the owner's nodes, on which new ones may rest."""
        self.trim()
        return self._shelves.get(owner, _Shelf()).nodes

    def put(self, owner: str, nodes: list[Node[T]]) -> bool:
        """Adds nodes that each rest on the one before, and end in a response. Returns False if they cannot fit."""
        shelf = self._shelves.get(owner, _Shelf())
        needed = sum(node.size for node in (*nodes, *shelf.chain(nodes[0].parent)))
        others = sum(min(other.size, needed) for other in self._shelves.values() if other is not shelf)
        if needed + others > self.bounds.room:
            return False
        for node in nodes:
            shelf.nodes[node.name] = node
            if node.parent:
                shelf.nodes[node.parent].holders += 1
            shelf.size += node.size
            self._size += node.size
        self._shelves[owner] = shelf
        shelf.responses[nodes[-1].name] = None
        self._made[owner, nodes[-1].name] = time.monotonic()
        self.trim()
        return True

    def read(self, owner: str, response: str) -> Iterator[T]:
        """Returns the data of a response and then of each node that it rests on, or nothing if it is not there."""
        self.trim()
        if (owner, response) not in self._made:
            return iter(())
        shelf = self._shelves[owner]
        shelf.responses.move_to_end(response)
        return (node.data for node in shelf.chain(response))

    def renew(self, owner: str, response: str) -> None:
        """Starts a response's time anew, if it is there."""
        if self._made.pop((owner, response), None) is not None:
            self._made[owner, response] = time.monotonic()

    def drop(self, owner: str, response: str) -> None:
        """Removes a response, and the history on which nothing else rests."""
        if self._made.pop((owner, response), None) is None:
            return
        shelf = self._shelves[owner]
        del shelf.responses[response]
        name: str | None = response
        while name and not shelf.nodes[name].holders:
            node = shelf.nodes.pop(name)
            shelf.size -= node.size
            self._size -= node.size
            if name := node.parent:
                shelf.nodes[name].holders -= 1
        if not shelf.responses:
            del self._shelves[owner]

    def trim(self) -> None:
        """Drops the responses that have expired, and then those for which there is no room."""
        expired = time.monotonic() - self.bounds.seconds
        while self._made and next(iter(self._made.values())) <= expired:
            self.drop(*next(iter(self._made)))
        while self._size > self.bounds.room:
            owner = max(self._shelves, key=lambda owner: self._shelves[owner].size)
            self.drop(owner, next(iter(self._shelves[owner].responses)))


def hashed(owner: str) -> str:
    """Returns what Valkey knows an owner by. `owner` also salts the prefix cache, so the server gets only its hash."""
    return hashlib.sha256(owner.encode()).hexdigest()
