"""Kept reasoning: bounded in bytes and age, and private to the key whose request it answered.

It lies on shelves of its own, so it never takes a stored response's room. A thought is one node, and each name that it
goes by rests on that node as a response does on its history.
"""

import asyncio
import hashlib
import logging
import math
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Protocol

from gateway.config import Limits
from gateway.errors import StateUnavailable
from gateway.service.storage.shelves import OVERHEAD, SCRIPT, Bounds, Node, Shelves, hashed
from gateway.service.storage.valkey import PREFIX, Valkey

log = logging.getLogger(__name__)

_PREFIX = f"{PREFIX}:reasoning:1"
"""The start of each key in Valkey. Its number is the version of the format, which includes how names are made."""
_MEMORY_PARTS = 10
"""Reasoning takes at most one of so many parts of a server's `maxmemory`."""
WAIT_SECONDS = 0.5
REST_SECONDS = 10
"""How long a server is left alone after it has not answered in time."""


class Thoughts(Protocol):
    """A place for reasoning, each text under its owner and some names. It never fails a request."""

    async def keep(self, owner: str, names: Sequence[str], text: str) -> None:
        """Keeps the text under each of the names, in place of what they stood for, if it fits in the owner's share."""

    async def recall(self, owner: str, names: Sequence[str]) -> dict[str, str]:
        """Returns the text of each name that has one, and starts its time anew."""

    def resize(self, limits: Limits) -> None: ...


class MemoryThoughts:
    """Reasoning in this process's memory."""

    def __init__(self, limits: Limits) -> None:
        self._shelves: Shelves[str] = Shelves(bounds(limits))

    def resize(self, limits: Limits) -> None:
        self._shelves.bounds = bounds(limits)
        self._shelves.trim()

    async def keep(self, owner: str, names: Sequence[str], text: str) -> None:
        thought = _node_name(text)
        for name in names:
            self._shelves.drop(owner, name)
            nodes = [Node(thought, None, text, sys.getsizeof(text) + OVERHEAD), Node(name, thought, "", OVERHEAD)]
            self._shelves.put(owner, nodes[1:] if thought in self._shelves.names(owner) else nodes)

    async def recall(self, owner: str, names: Sequence[str]) -> dict[str, str]:
        found = {name: text for name in names for text in self._shelves.read(owner, name) if text}
        for name in found:
            self._shelves.renew(owner, name)
        return found


class SharedThoughts:
    """Reasoning in Valkey, which every gateway process reads. Each method takes one round trip."""

    def __init__(self, valkey: Valkey, limits: Limits) -> None:
        self._valkey = valkey
        self._script = valkey.redis.register_script(SCRIPT)
        self._resting_until = 0.0
        self.resize(limits)

    def resize(self, limits: Limits) -> None:
        self._bounds = bounds(limits)

    async def keep(self, owner: str, names: Sequence[str], text: str) -> None:
        data, room = text.encode(), self._bounds.room
        if len(data) < room:
            await self._run("keep", owner, names, room, _node_name(text), data, OVERHEAD)

    async def recall(self, owner: str, names: Sequence[str]) -> dict[str, str]:
        rows = await self._run("recall", owner, names) or ()
        found: dict[str, str] = {}
        for text, *own_names in rows:
            found |= dict.fromkeys((name.decode() for name in own_names), text.decode())
        return found

    async def _run(self, operation: str, owner: str, names: Sequence[str], *more: str | bytes | int) -> Any:
        """Returns the result of one of the operations in `shelves.lua`, or None if the server does not give it."""
        if time.monotonic() < self._resting_until:
            return None
        arguments = hashed(owner), " ".join(names), math.ceil(1000 * self._bounds.seconds), *more
        try:
            with suppress(StateUnavailable):  # `Valkey` logs the cause
                async with asyncio.timeout(WAIT_SECONDS), self._valkey.connection("reasoning"):
                    return await self._script(args=[_PREFIX, _MEMORY_PARTS, operation, *arguments])
        except TimeoutError:
            if time.monotonic() >= self._resting_until:
                log.warning("The server at `state_url` is slow, so no reasoning is restored for %d s", REST_SECONDS)
            self._resting_until = time.monotonic() + REST_SECONDS
        return None


def bounds(limits: Limits) -> Bounds:
    """Returns the bounds of kept reasoning. An operator who lets no response be stored has none of it kept either."""
    return Bounds(limits.reasoning_mb * 2**20 if limits.store_mb else 0, limits.reasoning_seconds)


def _node_name(text: str) -> str:
    return "thought:" + hashlib.sha256(text.encode()).hexdigest()[:32]
