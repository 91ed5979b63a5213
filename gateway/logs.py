"""The log, whose every line carries its request's id and none of its text."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

request_id: ContextVar[str] = ContextVar("request_id", default="-")


class _Formatter(logging.Formatter):
    """A formatter of text lines, which adds the request's id."""

    def format(self, record: logging.LogRecord) -> str:
        record.request_id = request_id.get()
        return super().format(record)

    def formatException(self, ei: object) -> str:
        """Returns an exception's frames and type. Its message is left out, since it may quote a client's text."""
        error = ei[1] if isinstance(ei, tuple) else None
        return "".join(traceback.format_tb(error and error.__traceback__)) + type(error).__name__


class _JsonFormatter(_Formatter):
    """A formatter that writes each record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "request_id": request_id.get(), "message": record.getMessage()}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | getattr(record, "fields", {}))


def configure(format_: Literal["text", "json"] = "text") -> None:
    """Sends the log to standard error. In JSON, a record's extra `fields` stand beside its message."""
    handler, kind = logging.StreamHandler(), _JsonFormatter if format_ == "json" else _Formatter
    handler.setFormatter(kind("%(asctime)s %(levelname)s [%(request_id)s] %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("gateway").setLevel(logging.INFO)
