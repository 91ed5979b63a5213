"""The audit log: a JSON line for each call let out, each repair and each refusal."""

import asyncio
import fcntl
import json
import logging
import os
from datetime import UTC, datetime

from gateway.config import AuditConfig
from gateway.errors import AuditFailed, StartupError
from gateway.logs import request_id
from gateway.types import Call, Repair

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class Audit:
    """The writer of the audit log. A line that cannot be written raises `AuditFailed`."""

    def __init__(self, config: AuditConfig) -> None:
        self._config = config
        try:
            self._append(b"")
        except OSError as error:
            raise StartupError(f"cannot write the audit log {config.path}: {error.strerror}") from None

    async def call(self, key: str, model: str, call: Call) -> None:
        texts = {"arguments": call.arguments} if self._config.arguments else {}
        await self._write("call", key, model, tool=call.name, call_id=call.id, repairs=call.repairs, **texts)

    async def repair(self, key: str, model: str, repair: Repair) -> None:
        texts = {"problem": repair.problem} if self._config.arguments else {}
        await self._write("repair", key, model, tool=repair.tool, outcome=repair.outcome, repairs=repair.tries, **texts)

    async def refusal(self, key: str | None, model: str | None, status: int, code: str, tool: str | None) -> None:
        await self._write("refusal", key, model, status=status, code=code, tool=tool)

    async def _write(self, event: str, key: str | None, model: str | None, **fields: object) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = {"version": FORMAT_VERSION, "time": time, "event": event, "request_id": request_id.get()}
        line = json.dumps(head | {"key": key, "model": model} | fields) + "\n"
        try:
            await asyncio.to_thread(self._append, line.encode())
        except OSError as error:
            log.error("Cannot write the audit log: %s", error.strerror)
            raise AuditFailed("The audit log cannot be written, so no call can be let out.") from None

    def _append(self, line: bytes) -> None:
        """Appends a line. Opening the path anew follows any rotation, and closing it keeps the line through a kill."""
        with open(self._config.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            stat = os.fstat(file.fileno())
            if stat.st_mode & 0o077 and stat.st_uid == os.getuid() and self._config.path.is_file():
                os.fchmod(file.fileno(), 0o600)
            torn = stat.st_size and os.pread(file.fileno(), 1, stat.st_size - 1) != b"\n"  # by a full disk
            file.write(b"\n" + line if torn else line)
