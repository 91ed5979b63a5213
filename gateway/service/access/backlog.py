"""Repeats the writes that Valkey has not confirmed, so that no request has to wait for it to come back."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

from gateway.errors import StateUnavailable

_RETRY_SECONDS = 0.25
_MOST_WRITES = 4096
"""The most writes that wait. A lease that finds no room here lapses, and tokens go with their key's next request."""

Write = Callable[[], Awaitable[object]]


class Backlog:
    """The writes that are still owed to Valkey. Each may have arrived already, and so must be idempotent."""

    def __init__(self) -> None:
        self._writes: dict[str, Write] = {}
        self._retrying: asyncio.Task[None] | None = None

    async def write(self, name: str, write: Write) -> None:
        """Tries a write now, and leaves it for later if Valkey is away."""
        try:
            await write()
        except StateUnavailable:
            self.defer(name, write)

    def defer(self, name: str, write: Write) -> None:
        """Leaves a write for later. It replaces one of the same name."""
        if len(self._writes) < _MOST_WRITES:
            self._writes[name] = write
        if not self._retrying or self._retrying.done():
            # In an empty context, since what it logs belongs to no request.
            self._retrying = asyncio.create_task(self._retry(), name="Valkey's backlog", context=Context())

    async def _retry(self) -> None:
        while self._writes:
            await asyncio.sleep(_RETRY_SECONDS)
            for name, write in list(self._writes.items()):
                with suppress(StateUnavailable):  # a full server refuses a charge, and still frees a lease
                    await write()
                    if self._writes[name] is write:
                        del self._writes[name]
