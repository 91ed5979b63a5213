"""Keeps the gateway's background tasks running, and tells when the process can no longer work."""

import asyncio
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import NoReturn

from gateway.offload import SLOW_THREADS, FairThreads

log = logging.getLogger(__name__)

RESTART_SECONDS = 1.0
STUCK_SECONDS = 120.0
"""How long a thread must have been at one job to count as stuck."""
_MOST_FAILURES, _FAILURE_SECONDS = 3, 60
"""A task that has failed this often within this time is not helped by another restart."""


class Background:
    """The tasks that run for as long as the gateway does, and the threads that requests share."""

    def __init__(self, on_restart: Callable[[str], None]) -> None:
        self.threads = FairThreads(min(32, (os.cpu_count() or 1) + 4), "shared")
        """The event loop's default executor, with as many threads as asyncio's own."""
        self._on_restart = on_restart
        self._failures: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_FAILURES))

    async def keep_running(self, name: str, work: Callable[[], Awaitable[None]]) -> NoReturn:
        """Runs `work` until it is cancelled. Whenever it ends otherwise, that is logged and counted, and it reruns."""
        task = asyncio.current_task()
        assert task
        while True:
            try:
                await work()
            except (Exception, asyncio.CancelledError):
                if task.cancelling():
                    raise asyncio.CancelledError from None
                log.exception("The background task `%s` failed, and is started again", name)
            self._failures[name].append(time.monotonic())
            self._on_restart(name)
            await asyncio.sleep(RESTART_SECONDS)

    def problems(self) -> list[str]:
        """Returns what only a restart of the process can put right."""
        long_ago = time.monotonic() - _FAILURE_SECONDS
        found = [
            f"the background task `{name}` keeps failing"
            for name, times in self._failures.items()
            if len(times) == _MOST_FAILURES and times[0] > long_ago
        ]
        if self.threads.are_stuck(STUCK_SECONDS):
            found.append(f"no shared thread has finished a job for {STUCK_SECONDS:g} s")
        if SLOW_THREADS.are_stuck(STUCK_SECONDS):
            found.append(f"an image or a long text has held its thread for {STUCK_SECONDS:g} s")
        return found
