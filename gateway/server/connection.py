"""An HTTP connection that a stalled client cannot hold. uvicorn times out only an idle one."""

import asyncio
from collections.abc import Callable
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE = 75
"""The seconds that an idle connection stays open: above the SDKs' own 5, so that the client is the one to close."""


class Connection(H11Protocol):
    """A connection that drops a client who takes `timeout` seconds to send a request's head, or to read on."""

    def __init__(
        self, timeout: float, on_idle: Callable[[bool], None], on_lost: Callable[[], None], **options: Any
    ) -> None:
        """`on_idle` is called whenever a request begins or ends, with whether the connection is now idle."""
        super().__init__(**options)
        self._on_idle = on_idle
        self._on_lost = on_lost
        self._timeout = timeout
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timer("head", True)

    def data_received(self, data: bytes) -> None:
        before = self.cycle
        super().data_received(data)
        has_begun = self.cycle is not before
        self._set_timer("head", not has_begun and (before is None or before.response_complete))
        if has_begun:
            self._on_idle(False)

    def on_response_complete(self) -> None:
        before = self.cycle
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]
        self._on_idle(self.cycle is before)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_timer("reading", True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_timer("reading", False)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._on_lost()
        for timer in self._timers.values():
            timer.cancel()

    def _set_timer(self, what: str, waiting: bool) -> None:
        if waiting and what not in self._timers:
            self._timers[what] = self.loop.call_later(self._timeout, self.transport.abort)
        elif not waiting and what in self._timers:
            self._timers.pop(what).cancel()
