"""Events as a Messages reply."""

import json
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from gateway.api.errors import KINDS
from gateway.api.wire import frame
from gateway.errors import ContextLengthExceeded, GatewayError
from gateway.service.context import Card
from gateway.types import Arguments, Call, End, Event, Reasoning, Sampling, Text, Usage

_REASONS = {"stop": "end_turn", "stop_string": "stop_sequence", "tool_calls": "tool_use", "length": "max_tokens"}
_KINDS = KINDS | {404: "not_found_error", 413: "request_too_large", 503: "overloaded_error", 504: "timeout_error"}
_SIGNATURE = "unsigned"
"""Nothing checks it, but clients drop a thinking block that has none."""


class MessagesEncoder:
    def __init__(self) -> None:
        self._message: dict[str, Any] = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
        self._blocks: list[dict[str, Any]] = []
        self._open: str | None = None
        self._parts: list[str] = []

    def opening(self, model: str, prompt_tokens: int, sampling: Sampling) -> Iterator[str]:
        self._message |= {
            "model": model,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(Usage(prompt_tokens)),
        }
        yield _event("message_start", message=self._message | {"content": []})
        yield from self.keep_alive()

    def add(self, choice: int, event: Event) -> Iterator[str]:
        match event:
            case Reasoning(text) | Text(text):
                kind = "text" if isinstance(event, Text) else "thinking"
                if self._open != kind:
                    yield from self._start({"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {}))
                self._parts.append(text)
                yield self._delta({"type": f"{kind}_delta", kind: text})
            case Arguments(call_id, name, text):
                yield from self._input(call_id, name, text)
            case Call(call_id, name, arguments):
                yield from self._input(call_id, name, arguments[event.sent :])
                self._blocks[-1]["input"] = json.loads(arguments)
                yield from self._stop()
            case End(reason, usage, stop_string):
                yield from self._stop()
                stop = {"stop_reason": _REASONS[reason], "stop_sequence": stop_string}
                self._message |= stop | {"usage": _usage(usage)}
                yield _event("message_delta", delta=stop, usage=_usage(usage))

    def whole(self) -> dict[str, Any]:
        return self._message | {"content": self._blocks}

    def keep_alive(self) -> Iterator[str]:
        yield _event("ping")

    def closing(self, notes: dict[str, object]) -> Iterator[str]:
        yield _event("message_stop", **notes)

    def failure(self, error: GatewayError, notes: dict[str, object]) -> Iterator[str]:
        yield frame(error_body(error) | notes, "error")

    def _start(self, block: dict[str, Any]) -> Iterator[str]:
        yield from self._stop()
        yield _event("content_block_start", index=len(self._blocks), content_block=block)
        self._blocks.append(block)
        self._open = block["type"]

    def _input(self, call_id: str, name: str, text: str) -> Iterator[str]:
        if self._open != "tool_use":
            yield from self._start({"type": "tool_use", "id": call_id, "name": name, "input": {}})
        yield self._delta({"type": "input_json_delta", "partial_json": text})

    def _delta(self, delta: dict[str, Any]) -> str:
        return _event("content_block_delta", index=len(self._blocks) - 1, delta=delta)

    def _stop(self) -> Iterator[str]:
        if self._open in ("text", "thinking"):
            self._blocks[-1][self._open] = "".join(self._parts)
        if self._open == "thinking":
            self._blocks[-1]["signature"] = _SIGNATURE
            yield self._delta({"type": "signature_delta", "signature": _SIGNATURE})
        if self._open:
            yield _event("content_block_stop", index=len(self._blocks) - 1)
        self._open, self._parts = None, []


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = _KINDS.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = str(error)
    if isinstance(error, ContextLengthExceeded):  # clients look for these words, and then compact
        message = f"prompt is too long: {error.tokens} tokens > {error.limit - 1} maximum. {message}"
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code}}


def model_card(card: Card) -> dict[str, Any]:
    about = {"display_name": card.name, "created_at": datetime.fromtimestamp(card.created, UTC).isoformat()}
    limits = {"max_input_tokens": card.context_length, "abilities": card.abilities}
    return {"id": card.name, "type": "model", "lifecycle": "active", **about, **limits}


def _event(kind: str, **fields: Any) -> str:
    return frame({"type": kind, **fields}, kind)


def _usage(usage: Usage) -> dict[str, int]:
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion,
    }
