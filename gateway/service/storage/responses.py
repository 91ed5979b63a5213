"""Stored responses: bounded in bytes and age, and private to the key that made each."""

import hashlib
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from gateway.config import Limits
from gateway.errors import StateUnavailable
from gateway.offload import Work, offload
from gateway.prompt.images import MARK
from gateway.service.storage.shelves import OVERHEAD, SCRIPT, Bounds, Node, Shelves, hashed
from gateway.service.storage.valkey import PREFIX, Valkey
from gateway.types import Message, Tool

_COPIES = 2
"""How many times Valkey holds a record while it stores it: as it came in, and as it is kept."""
_WHAT = "stored responses"
_MEMORY_PARTS = 3
"""Responses take at most one of so many parts of a server's `maxmemory`."""


@dataclass(frozen=True)
class Stored:
    """A stored response, with all that a later request needs to continue from it. A node holds a part of one."""

    body: str
    """The response, as JSON."""
    history: tuple[Message, ...]
    """The whole conversation with this response at its end."""
    tools: tuple[Tool, ...] = ()
    """The tools that the conversation has loaded, as by a search."""
    output: str = ""
    """The response as JSON with no field but `output`. A reference to an item needs no more."""

    def size(self) -> int:
        """Returns about how many bytes the entry takes in memory."""
        texts = [self.body, self.output, *map(repr, self.tools)]
        for message in self.history:
            texts += [message.text, message.reasoning, message.call_id or "", message.name or ""]
            texts += (image.source for image in message.pictures)
            texts += (text for call in message.calls for text in (call.id, call.name, call.arguments))
        return sum(map(sys.getsizeof, texts)) + OVERHEAD * (1 + len(self.history))


class _Record1(BaseModel):
    """A record in Valkey that holds a whole entry. It is only read."""

    version: Literal[1]
    entry: Stored


class _Record2(BaseModel):
    """A record in Valkey whose entry is in nodes. A change that old ones do not fit needs a new version."""

    version: Literal[2] = 2
    output: str


_RECORD: TypeAdapter[_Record1 | _Record2] = TypeAdapter(Annotated[_Record1 | _Record2, Field(discriminator="version")])
_PART, _MESSAGE = TypeAdapter(Stored), TypeAdapter(Message)


class Store(Protocol):
    """A place for stored responses, each under its owner and its id. One that is not there reads as None."""

    async def check(self, owner: str, expected: Callable[[], Stored]) -> None:
        """Raises if the entry that `expected` gives could not be stored now, so that no reply is generated in vain."""

    async def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        """Stores the entry and returns True, or returns False if it alone is larger than the owner's share."""

    async def get(self, owner: str, response_id: str) -> Stored | None: ...

    async def body(self, owner: str, response_id: str) -> str | None:
        """Returns the response as JSON, without reading its history."""

    async def output(self, owner: str, response_id: str) -> str | None:
        """Returns a JSON object with the response's `output`, and reads as little else as it can."""

    async def delete(self, owner: str, response_id: str) -> None: ...

    def resize(self, limits: Limits) -> None: ...


class MemoryStore:
    """A store in this process's memory."""

    def __init__(self, limits: Limits) -> None:
        self._shelves: Shelves[Stored] = Shelves(_bounds(limits))

    def resize(self, limits: Limits) -> None:
        self._shelves.bounds = _bounds(limits)
        self._shelves.trim()

    async def check(self, owner: str, expected: Callable[[], Stored]) -> None:
        """Never raises, since memory is always in reach."""

    async def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        names = await _history_names(entry)
        held = self._shelves.names(owner)
        known = max((count for count, name in enumerate(names, 1) if name in held), default=0)
        return self._shelves.put(owner, _new_nodes(response_id, entry, names, known))

    async def get(self, owner: str, response_id: str) -> Stored | None:
        return _joined(list(self._shelves.read(owner, _node_name(response_id))))

    async def body(self, owner: str, response_id: str) -> str | None:
        return next((part.body for part in self._shelves.read(owner, _node_name(response_id))), None)

    async def output(self, owner: str, response_id: str) -> str | None:
        return next((part.output for part in self._shelves.read(owner, _node_name(response_id))), None)

    async def delete(self, owner: str, response_id: str) -> None:
        self._shelves.drop(owner, _node_name(response_id))


class SharedStore:
    """A store in Valkey, which every gateway process reads."""

    def __init__(self, valkey: Valkey, limits: Limits) -> None:
        self._valkey = valkey
        self._script = valkey.redis.register_script(SCRIPT)
        self.resize(limits)

    def resize(self, limits: Limits) -> None:
        self._bounds = _bounds(limits)
        self._room = self._bounds.room
        """The room as of the last check, which is less on a server with little memory."""

    async def check(self, owner: str, expected: Callable[[], Stored]) -> None:
        self._room, *free = await self._run("check", self._bounds.room)
        async with self._valkey.connection(_WHAT) as redis:
            await redis.set(f"{PREFIX}:writable", "", ex=60)  # a full or read-only server still answers a ping
        if not free or free[0] >= _COPIES * self._room:
            return
        names = await _history_names(entry := expected())
        known = await self._run("find", hashed(owner), " ".join(names))
        needed = sum(size for _, _, size in await _rows(_new_nodes("", entry, names, known)))
        # An entry that is larger than the room is never sent, and its response says that it was not stored.
        if needed <= self._room and _COPIES * needed > free[0]:
            raise StateUnavailable(
                f"The server that holds {_WHAT} is too near its `maxmemory` for this one, of {needed:,} bytes. "
                "Try again shortly, or send `store: false`."
            )

    async def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        names = await _history_names(entry)
        known = await self._run("find", hashed(owner), " ".join(names))
        outcome = await self._add(owner, response_id, _new_nodes(response_id, entry, names, known))
        if outcome == "orphaned":  # the history that was found has gone since
            outcome = await self._add(owner, response_id, _new_nodes(response_id, entry, names, 0))
        return outcome == "stored"

    async def get(self, owner: str, response_id: str) -> Stored | None:
        return await self._read(owner, response_id, depth=-1)

    async def body(self, owner: str, response_id: str) -> str | None:
        entry = await self._read(owner, response_id, depth=1)
        return entry.body if entry else None

    async def output(self, owner: str, response_id: str) -> str | None:
        entry = await self._read(owner, response_id, depth=0)
        return (entry.output or entry.body) if entry else None

    async def delete(self, owner: str, response_id: str) -> None:
        await self._run("drop", hashed(owner), response_id)

    async def _add(self, owner: str, response_id: str, nodes: Sequence[Node[Stored]]) -> str:
        """Returns "stored", "too large", or "orphaned" if the node that the first rests on is not there."""
        rows = await _rows(nodes)
        if sum(size for _, _, size in rows) > self._room:  # sending it would already take the server's memory
            return "too large"
        record = _Record2(output=nodes[-1].data.output).model_dump_json()
        head = response_id, record, self._bounds.room, math.ceil(1000 * self._bounds.seconds), nodes[0].parent or ""
        outcome: bytes = await self._run("put", hashed(owner), *head, *(value for row in rows for value in row))
        return outcome.decode()

    async def _read(self, owner: str, response_id: str, depth: int) -> Stored | None:
        """Returns as much of an entry as its record and its first `depth` nodes hold. With -1, that is all of it."""

        def parsed(text: bytes, *nodes: bytes) -> Stored | None:
            record = _RECORD.validate_json(text)
            if isinstance(record, _Record1):
                return record.entry
            entry = _joined([_PART.validate_json(node) for node in nodes]) if depth else Stored("", ())
            return entry and replace(entry, output=record.output)

        if not (found := await self._run("read", hashed(owner), response_id, depth)):
            return None
        try:
            return await offload(Work.PARSE_REQUEST_BYTES, sum(map(len, found)), lambda: parsed(*found))
        except ValidationError:
            raise StateUnavailable("This response was stored in a format that this release does not know.") from None

    async def _run(self, operation: str, *arguments: str | bytes | int) -> Any:
        """Returns the result of one of the operations in `shelves.lua`."""
        async with self._valkey.connection(_WHAT):
            return await self._script(args=[PREFIX, _MEMORY_PARTS, operation, *arguments])


def record_key(owner: str, response_id: str) -> str:
    """Returns the key of an entry's record in Valkey."""
    return f"{PREFIX}:response:{hashed(owner)}:{response_id}"


def _bounds(limits: Limits) -> Bounds:
    return Bounds(limits.store_mb * 2**20, limits.store_seconds)


def _node_name(response_id: str) -> str:
    return f"response:{response_id}"


async def _history_names(entry: Stored) -> list[str]:
    """Returns a name for the history up to each message. It is a hash, so a history that is sent again is known too."""

    def names() -> list[str]:
        digest, found = hashlib.sha256(), []
        for message in entry.history:
            digest.update(_MESSAGE.dump_json(_with_numbered_marks(message) if message.pictures else message))
            found.append(digest.hexdigest()[:32])
        return found

    return await offload(Work.PARSE_REQUEST_BYTES, entry.size(), names)


def _with_numbered_marks(message: Message) -> Message:
    """Returns a message with its images' places in `pictures` for their marks, which are new each time it is sent."""
    numbered = {image.mark: f"\ufffc{index}\ufffc" for index, image in enumerate(message.pictures)}
    text = MARK.sub(lambda found: numbered.get(found[0], found[0]), message.text)
    return replace(message, text=text, pictures=tuple(replace(image, mark="") for image in message.pictures))


def _new_nodes(response_id: str, entry: Stored, names: Sequence[str], known: int) -> list[Node[Stored]]:
    """Returns the nodes to add for an entry whose first `known` messages are already stored."""
    parent, nodes = names[known - 1] if known else None, []
    if known < len(names):
        messages = Stored("", entry.history[known:])
        nodes.append(Node(names[-1], parent, messages, messages.size()))
        parent = names[-1]
    response = replace(entry, history=())
    return [*nodes, Node(_node_name(response_id), parent, response, response.size())]


async def _rows(nodes: Sequence[Node[Stored]]) -> list[tuple[str, bytes, int]]:
    """Returns the name, the data and the size of each node, as `shelves.lua` takes them."""

    def written() -> list[tuple[str, bytes, int]]:
        texts = [_PART.dump_json(replace(node.data, output="")) for node in nodes]
        sizes = [len(text) + len(node.data.output) + OVERHEAD for node, text in zip(nodes, texts, strict=True)]
        return list(zip((node.name for node in nodes), texts, sizes, strict=True))

    return await offload(Work.PARSE_REQUEST_BYTES, sum(node.size for node in nodes), written)


def _joined(parts: Sequence[Stored]) -> Stored | None:
    """Returns the entry that a response's part and those below it make."""
    history = tuple(message for part in reversed(parts) for message in part.history)
    return replace(parts[0], history=history) if parts else None
