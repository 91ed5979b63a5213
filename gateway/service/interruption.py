"""Ends a request's work early: at its deadline, or when its client leaves, its key is revoked or the gateway stops."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.errors import TimedOut


class Interruption:
    """The means to end one request. It brings a timeout forward, so the request's work needs no task of its own."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = asyncio.get_running_loop().time() + seconds
        self._cause: Exception | None = None
        self._timeout: asyncio.Timeout | None = None

    def interrupt(self, cause: Exception) -> None:
        """Cancels the guarded block, which then raises `cause`. Of several causes, the first holds."""
        self._cause = self._cause or cause
        self._reschedule(0)

    def check(self) -> None:
        """Raises if the request has been interrupted, for use after a library that can swallow a cancellation."""
        if self._cause:
            raise self._cause
        if self._timeout and self._timeout.expired():
            raise self._timed_out()

    @asynccontextmanager
    async def guard(self) -> AsyncIterator[None]:
        """Lets the block be interrupted. It ends the guard of any block around it, which can so send the error."""
        self.check()
        self.end_guard()
        timeout = self._timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                yield
        except TimeoutError:
            raise self._cause or self._timed_out() from None
        finally:
            self._timeout = None

    def end_guard(self) -> None:
        """Lets the rest of the guarded block run to its end."""
        self._reschedule(None)
        self._timeout = None

    def _reschedule(self, when: float | None) -> None:
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(when)

    def _timed_out(self) -> TimedOut:
        return TimedOut(f"The request took more than {self._seconds:g} s.")
