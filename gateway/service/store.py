"""Stored responses, in memory: bounded in bytes and age, and private to the key that made each."""

import sys
from dataclasses import dataclass

from cachetools import TTLCache

from gateway.types import Message, Tool

_OVERHEAD = 400


@dataclass(frozen=True)
class Stored:
    body: str
    """The response, as JSON."""
    history: tuple[Message, ...]
    """The whole conversation with this response at its end, so that no entry needs another."""
    tools: tuple[Tool, ...] = ()
    """Those that the conversation has loaded, as by a search."""

    def size(self) -> int:
        texts = [self.body, *map(repr, self.tools)]
        for message in self.history:
            texts += [message.text, message.reasoning, message.call_id or "", message.name or ""]
            texts += (picture.source for picture in message.pictures)
            texts += (text for call in message.calls for text in (call.id, call.name, call.arguments))
        return sum(map(sys.getsizeof, texts)) + _OVERHEAD * (1 + len(self.history))


class Store:
    def __init__(self, capacity: int, seconds: float) -> None:
        self._entries: TTLCache[tuple[str, str], Stored] = TTLCache(capacity, seconds, getsizeof=Stored.size)

    def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        """False if the entry alone is larger than the store."""
        try:
            self._entries[owner, response_id] = entry
        except ValueError:
            return False
        return True

    def get(self, owner: str, response_id: str) -> Stored | None:
        return self._entries.get((owner, response_id))

    def delete(self, owner: str, response_id: str) -> None:
        self._entries.pop((owner, response_id), None)
