"""Stored responses: bounded in bytes and age, and private to the key that made each."""

import asyncio
import hashlib
import math
import sys
from dataclasses import dataclass
from typing import Literal, Protocol

from cachetools import TTLCache
from pydantic import BaseModel, ValidationError

from gateway.config import Limits
from gateway.errors import StateUnavailable
from gateway.service.storage.valkey import PREFIX, Valkey
from gateway.types import Message, Tool

_OVERHEAD = 400
_WHAT = "stored responses"


@dataclass(frozen=True)
class Stored:
    """A stored response, with all that a later request needs to continue from it."""

    body: str
    """The response, as JSON."""
    history: tuple[Message, ...]
    """The whole conversation with this response at its end, so that no entry needs another."""
    tools: tuple[Tool, ...] = ()
    """The tools that the conversation has loaded, as by a search."""

    def size(self) -> int:
        """Returns about how many bytes the entry takes in memory."""
        texts = [self.body, *map(repr, self.tools)]
        for message in self.history:
            texts += [message.text, message.reasoning, message.call_id or "", message.name or ""]
            texts += (image.source for image in message.pictures)
            texts += (text for call in message.calls for text in (call.id, call.name, call.arguments))
        return sum(map(sys.getsizeof, texts)) + _OVERHEAD * (1 + len(self.history))


class _Record(BaseModel):
    """The format of an entry in Valkey. A change that old records do not fit needs a new version, and a migration."""

    version: Literal[1] = 1
    entry: Stored


class Store(Protocol):
    """A place for stored responses, each under its owner and its id."""

    async def check(self) -> None:
        """Raises if nothing could be stored now, so that no reply is generated in vain."""

    async def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        """Stores the entry and returns True, or returns False if it alone is larger than the store."""

    async def get(self, owner: str, response_id: str) -> Stored | None: ...

    async def delete(self, owner: str, response_id: str) -> None: ...

    def resize(self, limits: Limits) -> None: ...


class MemoryStore:
    """A store in this process's memory."""

    def __init__(self, limits: Limits) -> None:
        self._entries: TTLCache[tuple[str, str], Stored] = TTLCache(0, 0)
        self.resize(limits)

    def resize(self, limits: Limits) -> None:
        earlier, bounds = self._entries, (limits.store_mb * 2**20, limits.store_seconds)
        if (earlier.maxsize, earlier.ttl) != bounds:
            self._entries = TTLCache(*bounds, getsizeof=Stored.size)
            self._entries.update((key, entry) for key, entry in earlier.items() if entry.size() <= bounds[0])

    async def check(self) -> None:
        """Never raises, since memory is always in reach."""

    async def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        try:
            self._entries[owner, response_id] = entry
        except ValueError:
            return False
        return True

    async def get(self, owner: str, response_id: str) -> Stored | None:
        return self._entries.get((owner, response_id))

    async def delete(self, owner: str, response_id: str) -> None:
        self._entries.pop((owner, response_id), None)


class SharedStore:
    """A store in Valkey, which every gateway process reads."""

    def __init__(self, valkey: Valkey, limits: Limits) -> None:
        self._valkey = valkey
        self._limits = limits

    def resize(self, limits: Limits) -> None:
        self._limits = limits

    async def check(self) -> None:
        async with self._valkey.connection(_WHAT) as redis:
            await redis.ping()

    async def put(self, owner: str, response_id: str, entry: Stored) -> bool:
        if entry.size() > self._limits.store_mb * 2**20:
            return False
        record = await asyncio.to_thread(_Record.model_construct(entry=entry).model_dump_json)
        async with self._valkey.connection(_WHAT) as redis:
            await redis.set(record_key(owner, response_id), record, px=math.ceil(1000 * self._limits.store_seconds))
        return True

    async def get(self, owner: str, response_id: str) -> Stored | None:
        async with self._valkey.connection(_WHAT) as redis:
            record = await redis.get(record_key(owner, response_id))
        try:
            return (await asyncio.to_thread(_Record.model_validate_json, record)).entry if record else None
        except ValidationError:
            raise StateUnavailable("This response was stored in a format that this release does not know.") from None

    async def delete(self, owner: str, response_id: str) -> None:
        async with self._valkey.connection(_WHAT) as redis:
            await redis.delete(record_key(owner, response_id))


def record_key(owner: str, response_id: str) -> str:
    """Returns an entry's key in Valkey. `owner` also salts the prefix cache, so the server gets only its hash."""
    return f"{PREFIX}:response:{hashlib.sha256(owner.encode()).hexdigest()}:{response_id}"
