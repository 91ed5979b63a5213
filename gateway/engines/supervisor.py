"""Keeps an engine running: notices when it dies or hangs, ends its jobs, and starts it again."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Generic, TypeVar

from gateway.engines.base import Batch, Engine, Job
from gateway.engines.drafting import DraftingStatus
from gateway.engines.fair_queue import FairQueue, Ticket
from gateway.engines.sessions.admission import Admission
from gateway.errors import EngineAbsent, EngineUnavailable, GatewayError, StartupError

log = logging.getLogger(__name__)

J = TypeVar("J", bound=Job | Batch)
S = TypeVar("S")

START_SECONDS = 1800
"""The longest start of an engine that has nothing to download. One that takes longer has hung."""
_CHECK_SECONDS = 1.0
_FAILED_CHECKS = 2
_LONGEST_BACK_OFF = 60
_STEADY_SECONDS = 300


@dataclass(eq=False)
class _Waiting:
    """A job, and the task that waits for its next step, if one does."""

    since: float
    started: bool = False
    task: asyncio.Task[object] | None = None
    failure: str | None = None

    def fail(self, reason: str) -> None:
        if self.task and not self.failure:
            self.task.cancel()
        self.failure = reason


class Supervisor(Generic[J, S]):
    """An engine that is watched, and started again with a growing delay when it dies or hangs."""

    def __init__(
        self,
        name: str,
        start: Callable[[], AbstractAsyncContextManager[Engine[J, S]]],
        stall: float,
        on_restart: Callable[[], None],
    ) -> None:
        self.context_length = 0
        self.supports_images = False
        self.drafting: DraftingStatus | None = None
        """What the engine tells of its drafting. A pooling model has none."""
        self.sessions = Admission()
        """Where a turn waits for room in the engine's cache, before its first job. Few engines tell its size."""
        self._name = name
        self._start = start
        self._on_restart = on_restart
        self.stall = stall
        """The seconds without a token after which a job or the engine counts as hung."""
        self.is_shared = False
        """Whether clients take turns. With a single key that would only keep jobs from the engine's own scheduler."""
        self.is_paused = False
        """Whether it counts as down for new requests. Those that have begun may still give it jobs."""
        self._queue = FairQueue()
        self._engine: Engine[J, S] | None = None
        self._jobs: set[_Waiting] = set()
        self._last_step = 0.0
        self._first_start: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._keep_running())

    @property
    def up(self) -> bool:
        return self._engine is not None and not self.is_paused

    async def started(self, seconds: float | None = None) -> None:
        """Waits for the first start. Raises if that fails or outlasts `seconds`, and it is then not tried again."""
        await asyncio.wait([self._first_start, self._task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if self._first_start.done():
            return self._first_start.result()
        if self._task.done():
            raise StartupError("its engine was stopped while it started")
        raise EngineAbsent(f"its engine was not ready within {seconds:g} s")

    async def restart(self, start: Callable[[], AbstractAsyncContextManager[Engine[J, S]]]) -> None:
        """Stops the engine, and starts it with `start`. If that fails, raises, and goes back to the former start."""
        await self.aclose()
        former, self._start = self._start, start
        self._first_start = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._keep_running())
        try:
            await self.started(START_SECONDS)
        except Exception:
            await self.aclose()
            self._first_start.cancel()  # from here on, a failed start is tried again
            self._start, self._task = former, asyncio.create_task(self._keep_running())
            raise

    def interrupt(self, reason: str) -> None:
        """Marks the engine as down, and fails its jobs. `reason` completes "The model's engine ..."."""
        self._engine = None
        self.sessions.resize(0)
        for waiting in self._jobs:
            waiting.fail(reason)

    async def aclose(self) -> None:
        if not self._task.cancelling():  # a second cancellation would cut the engine's own shutdown short
            self._task.cancel()
        await asyncio.wait([self._task])

    async def generate(self, job: J) -> AsyncGenerator[S]:
        """Yields the engine's results for `job`, and raises `EngineUnavailable` if the engine is or goes down."""
        if self._engine is None:
            raise EngineUnavailable("The model's engine is down and is being started again.")
        self._jobs.add(waiting := _Waiting(time.monotonic()))
        ticket = Ticket(job.client)
        try:
            async with aclosing(self._engine.generate(job)) as steps:
                if self.is_shared:
                    waiting.task = asyncio.current_task()
                    await self._queue.enter(ticket)
                while not waiting.failure:
                    waiting.task, waiting.since = asyncio.current_task(), time.monotonic()
                    step = await anext(steps, None)
                    waiting.task, waiting.started, self._last_step = None, True, time.monotonic()
                    if ticket.entered and not ticket.started:
                        self._queue.start(ticket)
                    if step is None:
                        return
                    yield step
        except asyncio.CancelledError:
            if not (waiting.failure and waiting.task) or waiting.task.uncancel():
                raise
        finally:
            self._jobs.discard(waiting)
            self._queue.leave(ticket)
        raise EngineUnavailable(f"The model's engine {waiting.failure}. Try again shortly.")

    async def _keep_running(self) -> None:
        back_off, patience = 1, None  # the first start may download weights, for as long as that takes
        while True:
            began = time.monotonic()
            try:
                async with AsyncExitStack() as running:
                    async with asyncio.timeout(patience):
                        engine = await running.enter_async_context(self._start())
                    since = time.monotonic()
                    patience = patience or max(START_SECONDS, 2 * (since - began))
                    await self._serve(engine)
                    back_off = 1 if time.monotonic() - since > _STEADY_SECONDS else back_off
            except (Exception, asyncio.CancelledError) as error:
                if self._task.cancelling():
                    raise asyncio.CancelledError from None
                if not self._first_start.done():
                    self._first_start.set_exception(
                        error if isinstance(error, Exception) else RuntimeError("cancelled")
                    )
                    return
                known = isinstance(error, StartupError | GatewayError)
                log.error("The engine of %s did not start: %s", self._name, error if known else type(error).__name__)
            log.info("Starting the engine of %s again in %d s", self._name, back_off)
            self._on_restart()
            await asyncio.sleep(back_off)
            back_off = min(2 * back_off, _LONGEST_BACK_OFF)

    async def _serve(self, engine: Engine[J, S]) -> None:
        self._engine, self.context_length, reason = engine, engine.context_length, "was stopped"
        self.supports_images = engine.supports_images
        self.drafting = getattr(engine, "drafting", None)
        if self._first_start.done():
            log.info("The engine of %s is back", self._name)
        else:
            self._first_start.set_result(None)
        try:
            reason = await self._watch(engine)
            log.error("The engine of %s %s", self._name, reason)
        finally:
            self.interrupt(reason)

    async def _watch(self, engine: Engine[J, S]) -> str:
        """Waits until the engine dies or hangs, and returns which."""
        failed = 0
        while failed < _FAILED_CHECKS:
            self.sessions.resize(getattr(self._engine, "cache_tokens", 0))
            await asyncio.sleep(_CHECK_SECONDS / (1 + 4 * failed))
            failed = 0 if await engine.healthy() else failed + 1
            long_ago = time.monotonic() - self.stall
            stuck = [waiting for waiting in self._jobs if waiting.task and waiting.since < long_ago]
            if stuck and self._last_step < long_ago:
                return f"gave no token for {self.stall:g} s"
            # Others advance. A job that has not started is queued; one that has is on a stuck replica.
            for waiting in (waiting for waiting in stuck if waiting.started):
                waiting.fail(f"gave this request no token for {self.stall:g} s")
        return "has died"
