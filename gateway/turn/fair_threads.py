"""Threads for work that may take seconds, such as decoding an image. Each client has one of them at a time.

They are apart from the threads that every request needs, so a request without such work never waits for them.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_THREADS = ThreadPoolExecutor(4, "fair")
_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


async def run_fairly(client: str, work: Callable[[], T]) -> T:
    """Returns what `work` returns. It runs in a thread, once the client's earlier work has ended."""
    loop = asyncio.get_running_loop()
    lock = _locks.setdefault((loop, client), asyncio.Lock())

    def release(ended: asyncio.Future[T]) -> None:
        ended.exception()  # or asyncio would log an error that a cancelled caller never reads
        lock.release()

    await lock.acquire()
    running = loop.run_in_executor(_THREADS, copy_context().run, work)
    # A thread cannot be cancelled, so a client that hangs up gets no other until this one is free.
    running.add_done_callback(release)
    await asyncio.wait([running])
    return running.result()
