"""The one place that decides where CPU work runs, on the event loop or in a thread, and whose work goes next."""

import asyncio
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from enum import IntEnum
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

current_client: ContextVar[str] = ContextVar("client", default="")
"""The identity of the key whose request is being served. The gateway's own work has none."""


class Work(IntEnum):
    """The kinds of CPU work, each with the size below which it takes a few milliseconds at most."""

    PARSE_REQUEST_BYTES = 32_000
    RENDER_PROMPT_BYTES = 16_000
    TOKENIZE_PROMPT_BYTES = 8000
    TOKENIZE_BATCH_CHARACTERS = 4000
    READ_VECTOR_BYTES = 200_000
    WRITE_VECTOR_VALUES = 20_000


class RoundRobin(Generic[T]):
    """A queue of jobs in which clients take turns. The client with the fewest running jobs goes next.

    If A has queued 60 jobs and B adds one, B's starts as soon as one of A's ends. A lone client has every turn.
    """

    def __init__(self, per_client: float = math.inf) -> None:
        self._per_client = per_client
        self._waiting: dict[str, dict[T, None]] = {}
        """Each client's jobs in the order of their arrival. Among equals, the first client goes next."""
        self._running: Counter[str] = Counter()

    def add(self, client: str, job: T) -> None:
        self._waiting.setdefault(client, {})[job] = None

    def discard(self, client: str, job: T) -> None:
        """Removes a job, if it is still waiting."""
        if job in self._waiting.get(client, ()):
            del self._waiting[client][job]
            if not self._waiting[client]:
                del self._waiting[client]

    def start_next(self) -> tuple[str, T] | None:
        """Returns the next job with its client, or None if none may start. `finish` must follow."""
        client = min(self._waiting, key=self._running.__getitem__, default=None)
        if client is None or self._running[client] >= self._per_client:
            return None
        job = next(iter(self._waiting[client]))
        self.discard(client, job)
        self._running[client] += 1
        return client, job

    def finish(self, client: str) -> None:
        """Records that one of the client's jobs has ended, and sends the client to the back."""
        self._running[client] -= 1
        if not self._running[client]:
            del self._running[client]
        if client in self._waiting:
            self._waiting[client] = self._waiting.pop(client)


class FairThreads(ThreadPoolExecutor):
    """A pool of threads at which clients take turns. One client may have `per_client` at once, or by default all."""

    def __init__(self, size: int, name: str, per_client: int | None = None) -> None:
        super().__init__(size, name)
        self._per_client = per_client or size
        self._jobs: RoundRobin[Future[Any]] = RoundRobin(self._per_client)
        self._work: dict[Future[Any], Callable[[], object]] = {}
        self._busy_since: dict[int, float] = {}
        self._lock = threading.Lock()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        client = current_client.get()
        job: Future[T] = Future()
        with self._lock:
            # The pool's own queue only wakes a thread, which picks its job once it is free.
            super().submit(self._drain)
            self._jobs.add(client, job)
            self._work[job] = partial(fn, *args, **kwargs)
        job.add_done_callback(partial(self._forget, client))
        return job

    def are_stuck(self, seconds: float) -> bool:
        """Returns whether as many threads as a client may have are each at one job for over `seconds`."""
        long_ago = time.monotonic() - seconds
        return sum(start < long_ago for start in self._busy_since.copy().values()) >= self._per_client

    def _drain(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """Runs the job whose turn it is, and returns whether there was one."""
        with self._lock:
            if not (turn := self._jobs.start_next()):
                return False
            client, job = turn
            work = self._work.pop(job)
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            if job.set_running_or_notify_cancel():
                job.set_result(work())
        except BaseException as error:
            job.set_exception(error)
            del job, turn  # or the traceback would keep the request alive in a cycle
        del self._busy_since[threading.get_ident()]
        with self._lock:
            self._jobs.finish(client)
        return True

    def _forget(self, client: str, job: Future[Any]) -> None:
        """Frees what a job holds, if it was cancelled while it waited."""
        with self._lock:
            self._jobs.discard(client, job)
            self._work.pop(job, None)


SLOW_THREADS = FairThreads(4, "slow", per_client=1)
"""The threads for work that may take seconds. They are apart, so that a request without such work never waits."""


async def offload_slow(work: Callable[[], T]) -> T:
    """Returns what `work` returns, which may take seconds, as decoding an image does."""
    return await asyncio.get_running_loop().run_in_executor(SLOW_THREADS, copy_context().run, work)


async def offload(kind: Work, size: float, work: Callable[[], T], executor: Executor | None = None) -> T:
    """Returns what `work` returns. Large work runs in a thread, so that other clients' streams go on.

    Small work runs in place, since handing it to a thread would cost more than it spares.
    """
    if size < kind:
        return work()
    return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, work)
