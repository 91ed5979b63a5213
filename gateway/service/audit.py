"""The audit log: a JSON line for each call let out, each repair and each refusal."""

import asyncio
import fcntl
import json
import logging
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import BinaryIO

from gateway.config import AuditConfig
from gateway.errors import AuditFailed, StartupError
from gateway.logs import request_id
from gateway.types import Call, Repair

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
WRITE_SECONDS = 10.0
"""How long a line may wait for the disk, or for another process's lock on the file."""


class Audit:
    """The writer of the audit log. A line that cannot be written raises `AuditFailed`."""

    def __init__(self, config: AuditConfig) -> None:
        self._config = config
        self._thread = ThreadPoolExecutor(1)  # so that a disk that hangs takes none of the shared ones
        try:
            with self._opened():
                pass
        except OSError as error:
            raise StartupError(f"cannot write the audit log {config.path}: {error.strerror or error}") from None

    async def call(self, key: str, model: str, call: Call) -> None:
        texts = {"arguments": call.arguments} if self._config.arguments else {}
        await self._write("call", key, model, tool=call.name, call_id=call.id, repairs=call.repairs, **texts)

    async def repair(self, key: str, model: str, repair: Repair) -> None:
        texts = {"problem": repair.problem} if self._config.arguments else {}
        await self._write("repair", key, model, tool=repair.tool, outcome=repair.outcome, repairs=repair.tries, **texts)

    async def refusal(self, key: str | None, model: str | None, status: int, code: str, tool: str | None) -> None:
        await self._write("refusal", key, model, status=status, code=code, tool=tool)

    async def _write(self, event: str, key: str | None, model: str | None, **fields: object) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = {"version": FORMAT_VERSION, "time": now, "event": event, "request_id": request_id.get()}
        line = json.dumps(head | {"key": key, "model": model} | fields) + "\n"
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                deadline = time.monotonic() + WRITE_SECONDS
                await asyncio.wrap_future(self._thread.submit(self._append, line.encode(), deadline))
        except OSError as error:
            log.error("Cannot write the audit log: %s", error.strerror or "it is locked, or its disk does not answer")
            raise AuditFailed("The audit log cannot be written, so no call can be let out.") from None

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with open(self._config.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            stat = os.fstat(file.fileno())
            if stat.st_mode & 0o077 and stat.st_uid == os.getuid() and self._config.path.is_file():
                os.fchmod(file.fileno(), 0o600)
            yield file

    def _append(self, line: bytes, deadline: float) -> None:
        """Appends a line. Opening the path anew follows any rotation, and closing it keeps the line through a kill."""
        with self._opened() as file:
            _lock(file, deadline)
            size = os.fstat(file.fileno()).st_size
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"  # by a full disk
            file.write(b"\n" + line if torn else line)


def _lock(file: BinaryIO, deadline: float) -> None:
    """Takes the file's lock, or raises `TimeoutError`. A process that was paused may hold it for good."""
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.001)
    raise TimeoutError
