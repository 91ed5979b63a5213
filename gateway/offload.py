"""The one place that decides whether CPU work runs on the event loop or in a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from enum import IntEnum
from typing import TypeVar

T = TypeVar("T")


class Work(IntEnum):
    """The kinds of CPU work, each with the size below which it takes a few milliseconds at most."""

    PARSE_REQUEST_BYTES = 32_000
    RENDER_PROMPT_BYTES = 16_000
    TOKENIZE_PROMPT_BYTES = 8000
    TOKENIZE_BATCH_CHARACTERS = 4000
    READ_VECTOR_BYTES = 200_000
    WRITE_VECTOR_VALUES = 20_000


async def offload(kind: Work, size: float, work: Callable[[], T], executor: Executor | None = None) -> T:
    """Returns what `work` returns. Large work runs in a thread, so that other clients' streams go on.

    Small work runs in place, since handing it to a thread would cost more than it spares.
    """
    if size < kind:
        return work()
    return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, work)
