"""Reads files in threads that may hang, as on a slow download or a chat template that loops."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

TURN_SECONDS = 10.0
"""How long the reading of one model's files may hold up the next."""


def in_own_thread(read: Callable[[], T]) -> Future[T]:
    """Starts `read` in a thread that no request shares, and that the process's end does not wait for."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(read())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="reading", daemon=True).start()
    return result


class Reader:
    """A reader of models' files. They take turns, since transformers' lazy imports fail in two threads at once."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def read(self, name: str, imports: Callable[[], None], read: Callable[[], T]) -> T:
        """Returns what `read` returns for the model `name`. The time that `imports` takes first is not limited."""
        await self._turn.acquire()
        # A thread cannot be stopped, so the turn goes on if the caller is cancelled.
        turn = asyncio.create_task(_take_turn(name, imports, read))
        turn.add_done_callback(lambda _: self._turn.release())
        return await asyncio.wrap_future(await asyncio.shield(turn))


async def _take_turn(name: str, imports: Callable[[], None], read: Callable[[], T]) -> Future[T]:
    """Returns the reading, once it has ended or has had its time."""
    with suppress(Exception):  # `read` meets the same failure, and reports it
        await asyncio.wrap_future(in_own_thread(imports))
    reading = in_own_thread(read)
    with suppress(Exception):
        await asyncio.wait_for(asyncio.wrap_future(reading), TURN_SECONDS)
    if not reading.done():
        message = "%s is slow: a download or its chat template has taken over %g s. Other models no longer wait for it"
        log.warning(message, name, TURN_SECONDS)
    return reading
