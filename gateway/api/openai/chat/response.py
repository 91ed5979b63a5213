"""Events as a Chat Completions reply."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.api.openai.chat.request import ChatRequest
from gateway.api.openai.common import custom_input, error_body, logprobs, usage
from gateway.api.wire import frame
from gateway.errors import GatewayError
from gateway.types import Arguments, Call, End, Event, Reasoning, Sampling, Text, Tool, Usage


@dataclass
class _Choice:
    reasoning: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)
    finish: str | None = None
    begun: str | None = None
    """The id of the call whose arguments are being sent."""


class ChatEncoder:
    def __init__(self, request: ChatRequest, tools: Sequence[Tool]) -> None:
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._custom = {tool.name for tool in tools if tool.kind == "custom"}
        self._choices = [_Choice() for _ in range(request.n)]
        self._older_shape = bool(request.functions)
        self._stream_usage = request.stream_options.include_usage
        self._scored = request.logprobs or request.top_logprobs > 0
        self._spent: list[Usage] = []
        self._last = 0

    def add(self, choice: int, event: Event) -> Iterator[str]:
        state = self._choices[choice]
        match event:
            case Reasoning(text):
                state.reasoning.append(text)
                yield self._chunk(choice, {"reasoning_content": text})
            case Text(text, scores):
                state.text.append(text)
                state.scores += (own := logprobs(scores) if scores else [])
                yield self._chunk(choice, {"content": text}, scores=own or None)
            case Arguments(call_id, name, text):
                call: dict[str, Any] = {"function": {"arguments": text}}
                if state.begun != call_id:
                    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}
                state.begun = call_id
                yield self._chunk(choice, self._calls([{"index": len(state.calls), **call}]))
            case Call(call_id, name, arguments):
                call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
                if name in self._custom:
                    call = {"id": call_id, "type": "custom", "custom": {"name": name, "input": custom_input(event)}}
                unsent = {"function": {"arguments": arguments[event.sent :]}} if event.sent else call
                yield self._chunk(choice, self._calls([{"index": len(state.calls), **unsent}]))
                state.calls.append(call)
            case End(reason):
                renamed = {"stop_string": "stop", "tool_calls": "function_call" if self._older_shape else "tool_calls"}
                state.finish = renamed.get(reason, reason)
                self._spent.append(event.usage)
                if len(self._spent) < len(self._choices):
                    yield self._chunk(choice, {}, state.finish)
                else:  # its chunk waits for the notes
                    self._last = choice

    def whole(self) -> dict[str, Any]:
        choices = []
        for index, state in enumerate(self._choices):
            content = "".join(state.text) or (None if state.calls else "")
            message = {"role": "assistant", "content": content, "refusal": None, **self._calls(state.calls)}
            message |= {"reasoning_content": "".join(state.reasoning)} if state.reasoning else {}
            scores = {"content": state.scores, "refusal": None} if self._scored else None
            choices.append({"index": index, "message": message, "logprobs": scores, "finish_reason": state.finish})
        return {**self._head, "object": "chat.completion", "choices": choices, "usage": self._usage()}

    def opening(self, model: str, prompt_tokens: int, sampling: Sampling) -> Iterator[str]:
        self._head["model"] = model
        for choice in range(len(self._choices)):
            yield self._chunk(choice, {"role": "assistant", "content": None})

    def keep_alive(self) -> Iterator[str]:
        # A chunk, since clients drop SSE comments before their idle timers see them.
        yield self._chunk(next(index for index, state in enumerate(self._choices) if not state.finish), {})

    def closing(self, notes: dict[str, object]) -> Iterator[str]:
        yield self._chunk(self._last, {}, self._choices[self._last].finish, **notes)
        if self._stream_usage:
            yield frame(
                {**self._head, "object": "chat.completion.chunk", "choices": [], "usage": self._usage(), **notes}
            )
        yield "data: [DONE]\n\n"

    def failure(self, error: GatewayError, notes: dict[str, object]) -> Iterator[str]:
        yield frame(error_body(error) | notes)

    def _calls(self, calls: list[dict[str, Any]]) -> dict[str, Any]:
        if not calls:
            return {}
        return {"function_call": calls[0]["function"]} if self._older_shape else {"tool_calls": calls}

    def _chunk(
        self, choice: int, delta: dict[str, Any], finish: str | None = None, scores: object = None, **notes: object
    ) -> str:
        scores = scores and {"content": scores, "refusal": None}
        entry = {"index": choice, "delta": delta, "logprobs": scores, "finish_reason": finish}
        later = {"usage": None} if self._stream_usage else {}
        return frame({**self._head, "object": "chat.completion.chunk", "choices": [entry], **later, **notes})

    def _usage(self) -> dict[str, Any]:
        return usage(self._spent, len(self._choices))
