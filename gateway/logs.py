"""The log, whose every line carries its request's id and none of its text."""

import logging
import traceback
from contextvars import ContextVar

request_id: ContextVar[str] = ContextVar("request_id", default="-")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record.request_id = request_id.get()
        return super().format(record)

    def formatException(self, ei: object) -> str:
        """An exception's message may quote a client's text; its type and frames cannot."""
        error = ei[1] if isinstance(ei, tuple) else None
        return "".join(traceback.format_tb(error and error.__traceback__)) + type(error).__name__


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s [%(request_id)s] %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("gateway").setLevel(logging.INFO)
