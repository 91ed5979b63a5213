"""An HTTP connection that a stalled client cannot hold. uvicorn times out only an idle one."""

import asyncio
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE = 75
"""Seconds. Above the SDKs' own 5, so that the client is the one to close."""


class Connection(H11Protocol):
    """Drops a client that takes `patience` seconds to send a request's head, or that long to read what it is sent."""

    def __init__(
        self, patience: float, on_idle: Callable[[bool], None], on_lost: Callable[[], None], **options: Any
    ) -> None:
        """`on_idle` is told whenever a request begins or ends."""
        super().__init__(**options)
        self._on_idle = on_idle
        self._on_lost = on_lost
        self._patience = patience
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch("head", True)

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        super().data_received(data)
        self._watch("head", self.cycle is before and (before is None or before.response_complete))
        if self.cycle is not before:
            self._on_idle(False)

    def on_response_complete(self) -> None:
        before = self.cycle
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]
        self._on_idle(self.cycle is before)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch("reading", True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._watch("reading", False)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._on_lost()
        for timer in self._timers.values():
            timer.cancel()

    def _watch(self, what: str, waiting: bool) -> None:
        if waiting and what not in self._timers:
            self._timers[what] = self.loop.call_later(self._patience, self.transport.abort)
        elif not waiting and what in self._timers:
            self._timers.pop(what).cancel()
