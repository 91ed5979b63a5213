"""Runs what a client's schema controls in other processes, where it can be stopped and stalls nobody."""

import asyncio
import logging
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from gateway.errors import GatewayError
from gateway.offload import RoundRobin, current_client

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_WORKERS = 16
_COMMAND = (sys.executable, "-P", "-m", "gateway.schemas.worker")
_WAIT_SECONDS = 0.1
"""How long a call waits for a busy worker before it starts another."""
HUNG_SECONDS = 30.0
"""A worker counts as hung this long after a call's time is up. Its own limit counts only time on the CPU."""
_SLOWDOWN = 10
"""How many times its CPU time a call may take on a busy machine."""
_AT_LIMIT = (-signal.SIGPROF, -signal.SIGABRT)
"""How a worker ends when it runs out of CPU time, and when it runs out of memory."""


class WorkerFailed(GatewayError):
    """The call raised an exception, or its worker crashed or hung."""


class WorkerLimitExceeded(WorkerFailed):
    """The call used up its CPU time or memory."""


class Workers:
    """A pool of worker processes, which grows on demand. Clients take turns, and a dead or hung worker is replaced."""

    def __init__(self, on_restart: Callable[[], None] = lambda: None) -> None:
        self._on_restart = on_restart
        self._all: set[Process] = set()
        self._idle: list[Process] = []
        self._waiting: RoundRobin[asyncio.Future[Process]] = RoundRobin()
        self._calls: set[asyncio.Task[object]] = set()
        self._growing: asyncio.Task[None] | None = None
        self._start_failed = False

    @property
    def cannot_start(self) -> bool:
        """Whether there is no worker, and the latest try to start one failed."""
        return self._start_failed and not self._all

    async def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """Returns `function(*arguments)`, which a worker runs with `seconds` of CPU time. All three are pickled."""
        message = pickle.dumps((seconds, function, arguments))
        client = current_client.get()
        worker = await self._take(client)
        # A cancelled caller leaves the exchange to finish, so that the worker stays usable.
        exchange = asyncio.create_task(self._exchange(worker, message, seconds))
        self._calls.add(exchange)
        exchange.add_done_callback(self._calls.discard)
        exchange.add_done_callback(lambda _: self._finish(client))
        result = await asyncio.shield(exchange)
        if isinstance(result, WorkerFailed):
            raise result
        value: T
        value, raised = pickle.loads(result)
        if raised:
            raise WorkerFailed(f"The schema worker failed with {raised}.")
        return value

    async def grow(self) -> None:
        """Starts one more worker, and waits until it has answered a first call."""
        try:
            worker = await asyncio.create_subprocess_exec(*_COMMAND, stdin=PIPE, stdout=PIPE)
            self._all.add(worker)
            reply = await self._exchange(worker, pickle.dumps((1, int, ())), seconds=10)
        except OSError as error:
            reply = WorkerFailed(f"{error.strerror}.")
        self._hand_out()
        self._start_failed = isinstance(reply, WorkerFailed)
        if isinstance(reply, WorkerFailed):
            raise WorkerFailed(f"A schema worker could not be started. {reply}")

    async def aclose(self) -> None:
        if self._growing:
            self._growing.cancel()
            await asyncio.wait([self._growing])
        workers, self._all = self._all, set()
        for worker in workers:
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()

    async def _take(self, client: str) -> Process:
        """Returns a live worker, once it is the client's turn. `_finish` must follow."""
        while True:
            given: asyncio.Future[Process] = asyncio.get_running_loop().create_future()
            self._waiting.add(client, given)
            self._hand_out()
            try:
                await self._wait_or_grow(given)
            except BaseException:
                self._waiting.discard(client, given)
                if given.done():
                    self._idle.append(given.result())
                    self._finish(client)
                raise
            if (worker := given.result()).returncode is None:
                return worker
            self._finish(client)
            await self._lose(worker)

    async def _wait_or_grow(self, given: asyncio.Future[Process]) -> None:
        """Waits until a worker is `given`, and starts more meanwhile. It raises if one cannot be started."""
        while not given.done():
            await asyncio.wait([given], timeout=_WAIT_SECONDS)
            if not given.done() and not self._growing and len(self._all) < MAX_WORKERS:
                growing = self._growing = asyncio.create_task(self.grow())
                growing.add_done_callback(self._end_growing)
                either: list[asyncio.Future[Any]] = [given, growing]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not given.done():
                    growing.result()

    def _end_growing(self, growing: asyncio.Task[None]) -> None:
        self._growing = None
        if not growing.cancelled() and (error := growing.exception()):
            log.warning("%s", error)  # its caller may have got another worker, or left

    def _hand_out(self) -> None:
        while self._idle and (turn := self._waiting.start_next()):
            _, given = turn
            given.set_result(self._idle.pop())

    def _finish(self, client: str) -> None:
        self._waiting.finish(client)
        self._hand_out()

    async def _exchange(self, worker: Process, message: bytes, seconds: float) -> bytes | WorkerFailed:
        """Returns the worker's pickled reply, or why it gave none."""
        assert worker.stdin
        assert worker.stdout
        try:
            async with asyncio.timeout(_SLOWDOWN * seconds + HUNG_SECONDS):
                worker.stdin.write(len(message).to_bytes(8) + message)
                result = await worker.stdout.readexactly(int.from_bytes(await worker.stdout.readexactly(8)))
        except TimeoutError:
            with suppress(ProcessLookupError):
                worker.kill()
            await self._lose(worker)
            return WorkerFailed("The schema worker hung.")
        except asyncio.IncompleteReadError:
            ending = await self._lose(worker)
            if worker.returncode in _AT_LIMIT:
                return WorkerLimitExceeded("The schema worker ran out of time or memory.")
            return WorkerFailed(f"The schema worker {ending}.")
        self._idle.append(worker)
        return result

    async def _lose(self, worker: Process) -> str:
        """Logs and counts a worker's end, which makes room for another, and returns how it ended."""
        status = await worker.wait()
        ending = f"died of signal {-status}" if status < 0 else f"exited with status {status}"
        if worker in self._all:
            self._all.remove(worker)
            log.warning("A schema worker %s", "ran out of time or memory" if status in _AT_LIMIT else ending)
            self._on_restart()
        return ending
