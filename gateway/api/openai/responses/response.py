"""Events as a Responses reply."""

import itertools
import secrets
import time
from collections.abc import Iterator
from typing import Any

from gateway.api.openai.common import custom_input, error_body, logprobs
from gateway.api.openai.responses import echo, tools
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.wire import frame
from gateway.errors import GatewayError
from gateway.types import Arguments, Call, End, Event, Reasoning, Request, Sampling, Text, Tool, Usage

_CALL_ITEMS = {"function": ("fc", "function_call", "arguments"), "custom": ("ctc", "custom_tool_call", "input")}
"""For each kind of tool whose call holds text: its item's id prefix and type, and that text's field."""


class ResponsesEncoder:
    def __init__(self, body: ResponsesRequest, request: Request) -> None:
        self._serial = secrets.token_hex(16)
        self._tools = {tool.name: tool for tool in request.tools}
        self._sequence = itertools.count()
        self._output: list[dict[str, Any]] = []
        self._open: str | None = None
        self._parts: list[str] = []
        self._scores: list[dict[str, Any]] = []
        self._response: dict[str, Any] = {
            **{"id": f"resp_{self._serial}", "object": "response", "created_at": int(time.time())},
            **{"status": "in_progress", "completed_at": None, "error": None, "incomplete_details": None, "usage": None},
            **echo.settings(body, request),
        }

    def opening(self, model: str, prompt_tokens: int, sampling: Sampling) -> Iterator[str]:
        self._response |= {"model": model} | {name: getattr(sampling, name) for name in echo.SAMPLING}
        yield self._event("response.created", response=self.whole())
        yield self._event("response.in_progress", response=self.whole())

    def add(self, choice: int, event: Event) -> Iterator[str]:
        match event:
            case Reasoning(text) | Text(text):
                kind = "output_text" if isinstance(event, Text) else "reasoning_text"
                if self._open != kind:
                    yield from self._start_text(kind)
                self._parts.append(text)
                self._scores += (scores := logprobs(event.logprobs) if isinstance(event, Text) else [])
                yield self._part_event(f"response.{kind}.delta", delta=text, logprobs=scores)
            case Arguments(call_id, name, text):
                yield from self._start_call(self._tools[name], call_id)
                yield self._item_event("response.function_call_arguments.delta", delta=text)
            case Call():
                yield from self._call(event)
            case End(reason, usage):
                cut = reason == "length"
                yield from self._stop_text(status := "incomplete" if cut else "completed")
                details = {"reason": "max_output_tokens"} if cut else None
                self._response |= {"status": status, "incomplete_details": details, "usage": _usage(usage)}
                self._response["completed_at"] = None if cut else int(time.time())

    def mark_unstored(self) -> None:
        self._response["store"] = False

    def whole(self) -> dict[str, Any]:
        return self._response | {"output": self._output}

    def keep_alive(self) -> Iterator[str]:
        # An event, since Codex's idle timer does not see SSE comments.
        yield self._event("response.in_progress", response=self.whole())

    def closing(self, notes: dict[str, object]) -> Iterator[str]:
        yield self._event(f"response.{self._response['status']}", response=self.whole(), **notes)

    def failure(self, error: GatewayError, notes: dict[str, object]) -> Iterator[str]:
        """Codex reads the first event; the SDK raises on the second."""
        self._response |= {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        yield self._event("response.failed", response=self.whole())
        yield self._event("error", code=error.code, message=str(error), param=error.param, **error_body(error), **notes)

    def _event(self, kind: str, **fields: Any) -> str:
        return frame({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)

    def _item_event(self, kind: str, **fields: Any) -> str:
        return self._event(kind, item_id=self._output[-1]["id"], output_index=len(self._output) - 1, **fields)

    def _part_event(self, kind: str, **fields: Any) -> str:
        return self._item_event(kind, content_index=0, **fields)

    def _start_item(self, prefix: str, **fields: Any) -> Iterator[str]:
        yield from self._stop_text("completed")
        item = {"id": f"{prefix}_{self._serial}_{len(self._output)}", "status": "in_progress", **fields}
        yield self._event("response.output_item.added", output_index=len(self._output), item=item)
        self._output.append(item)

    def _stop_item(self, **fields: Any) -> str:
        self._output[-1] |= fields
        return self._event("response.output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _start_text(self, kind: str) -> Iterator[str]:
        if kind == "output_text":
            yield from self._start_item("msg", type="message", role="assistant", content=[])
        else:
            yield from self._start_item("rs", type="reasoning", summary=[], content=[])
        self._open = kind
        yield self._part_event("response.content_part.added", part=self._part())

    def _part(self) -> dict[str, Any]:
        return {"type": self._open, "text": "".join(self._parts)} | (
            {"annotations": [], "logprobs": self._scores} if self._open == "output_text" else {}
        )

    def _stop_text(self, status: str) -> Iterator[str]:
        if self._open:
            part = self._part()
            yield self._part_event(f"response.{self._open}.done", text=part["text"], logprobs=self._scores)
            yield self._part_event("response.content_part.done", part=part)
            yield self._stop_item(status=status, content=[part])
        self._open, self._parts, self._scores = None, [], []

    def _start_call(self, tool: Tool, call_id: str) -> Iterator[str]:
        if not self._output or self._output[-1].get("call_id") != call_id:
            prefix, kind, field = _CALL_ITEMS[tool.kind]
            yield from self._start_item(prefix, type=kind, call_id=call_id, **tools.names(tool), **{field: ""})

    def _call(self, call: Call) -> Iterator[str]:
        tool = self._tools[call.name]
        if tool.kind in _CALL_ITEMS:
            _, kind, field = _CALL_ITEMS[tool.kind]
            text = custom_input(call) if tool.kind == "custom" else call.arguments
            yield from self._start_call(tool, call.id)
            yield self._item_event(f"response.{kind}_{field}.delta", delta=text[call.sent :])
            yield self._item_event(f"response.{kind}_{field}.done", name=tool.short_name, **{field: text})
            yield self._stop_item(status="completed", **{field: text})
        else:
            yield from self._start_item("tc", **tools.own_item(tool, call))
            yield self._stop_item(status="completed")


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
