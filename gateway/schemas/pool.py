"""Runs what a client's schema controls in other processes, where it can be stopped and stalls nobody."""

import asyncio
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

MAX_WORKERS = 16
_COMMAND = (sys.executable, "-P", "-m", "gateway.schemas.worker")
_WAIT_SECONDS = 0.1
"""How long a call waits for a busy worker before it starts another."""


class WorkerLimitExceeded(Exception):
    """The call used up its CPU time or memory."""


class Workers:
    """A pool of worker processes, which grows on demand. A worker that passes a limit dies, and is replaced."""

    def __init__(self) -> None:
        self._all: set[Process] = set()
        self._idle: asyncio.LifoQueue[Process] = asyncio.LifoQueue()
        self._calls: set[asyncio.Task[object]] = set()
        self._starting = False

    async def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """Returns `function(*arguments)`, which a worker runs with `seconds` of CPU time. All three are pickled."""
        message = pickle.dumps((seconds, function, arguments))
        worker = await self._take()
        # A cancelled caller leaves the exchange to finish, so that the worker stays usable.
        exchange = asyncio.create_task(self._exchange(worker, message))
        self._calls.add(exchange)
        exchange.add_done_callback(self._calls.discard)
        result = await asyncio.shield(exchange)
        if result is None:
            raise WorkerLimitExceeded
        value: T = pickle.loads(result)
        return value

    async def grow(self) -> None:
        """Starts one more worker, and waits until it has answered a first call."""
        self._starting = True
        try:
            worker = await asyncio.create_subprocess_exec(*_COMMAND, stdin=PIPE, stdout=PIPE)
            self._all.add(worker)
            if await self._exchange(worker, pickle.dumps((1, int, ()))) is None:
                raise RuntimeError("a worker process failed to start")
        finally:
            self._starting = False

    async def aclose(self) -> None:
        for worker in list(self._all):
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()

    async def _take(self) -> Process:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    worker = await self._idle.get()
                if worker.returncode is None:
                    return worker
                self._all.discard(worker)
            if not self._starting and len(self._all) < MAX_WORKERS:
                await asyncio.shield(self.grow())

    async def _exchange(self, worker: Process, message: bytes) -> bytes | None:
        """Returns the worker's pickled result, or None if the worker died."""
        assert worker.stdin
        assert worker.stdout
        try:
            worker.stdin.write(len(message).to_bytes(8) + message)
            result = await worker.stdout.readexactly(int.from_bytes(await worker.stdout.readexactly(8)))
        except asyncio.IncompleteReadError:
            await worker.wait()
            self._all.discard(worker)
            return None
        self._idle.put_nowait(worker)
        return result
