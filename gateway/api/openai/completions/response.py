"""Events as a Completions reply."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.api.openai.common import error_body, usage
from gateway.api.openai.completions.request import CompletionRequest
from gateway.api.wire import frame
from gateway.errors import GatewayError
from gateway.types import DecodedLogprobs, End, Event, Sampling, Text, Usage


@dataclass
class _Choice:
    texts: list[str] = field(default_factory=list)
    scores: list[DecodedLogprobs] = field(default_factory=list)
    offset: int = 0
    """The characters that its tokens have spelled so far."""
    finish: str | None = None
    usage: Usage = field(default_factory=Usage)


class CompletionEncoder:
    def __init__(self, body: CompletionRequest, count: int) -> None:
        self._head = {"id": f"cmpl-{secrets.token_hex(12)}", "object": "text_completion", "created": int(time.time())}
        self._body = body
        self._choices = [_Choice() for _ in range(count)]

    def opening(self, model: str, prompt_tokens: int, sampling: Sampling) -> list[str]:
        self._head["model"] = model
        return []

    def add(self, choice: int, event: Event) -> Iterator[str]:
        state = self._choices[choice]
        match event:
            case Text(text, scores) if self._body.stream:
                yield self._chunk(choice, text, scores)
            case Text(text, scores):
                state.texts.append(text)
                state.scores += scores
            case End(reason, spent):
                state.finish, state.usage = "length" if reason == "length" else "stop", spent
                yield self._chunk(choice, "", ())

    def whole(self) -> dict[str, Any]:
        choices = [self._entry(index, "".join(state.texts), state.scores) for index, state in enumerate(self._choices)]
        return {**self._head, "choices": choices, "usage": self._usage()}

    def keep_alive(self) -> Iterator[str]:
        yield self._chunk(next(index for index, state in enumerate(self._choices) if not state.finish), "", ())

    def closing(self, notes: dict[str, object]) -> Iterator[str]:
        if self._body.stream_options.include_usage:
            yield frame({**self._head, "choices": [], "usage": self._usage()})
        yield "data: [DONE]\n\n"

    def failure(self, error: GatewayError, notes: dict[str, object]) -> Iterator[str]:
        yield frame(error_body(error))

    def _chunk(self, choice: int, text: str, scores: Sequence[DecodedLogprobs]) -> str:
        return frame({**self._head, "choices": [self._entry(choice, text, scores)]})

    def _entry(self, choice: int, text: str, scores: Sequence[DecodedLogprobs]) -> dict[str, Any]:
        state = self._choices[choice]
        logprobs = None if self._body.logprobs is None else _logprobs(state, scores)
        return {"index": choice, "text": text, "logprobs": logprobs, "finish_reason": state.finish}

    def _usage(self) -> dict[str, Any]:
        return usage([state.usage for state in self._choices], self._body.n)


def _logprobs(state: _Choice, scores: Sequence[DecodedLogprobs]) -> dict[str, Any]:
    tokens, offsets, tops = [], [], []
    for token, logprob, top in scores:
        tokens.append(_spelled(token))
        offsets.append(state.offset)
        state.offset += sum(byte & 0xC0 != 0x80 for byte in token)
        tops.append(None if logprob is None else {_spelled(other): value for other, value in (*top, (token, logprob))})
    own = [score.logprob for score in scores]
    return {"tokens": tokens, "token_logprobs": own, "top_logprobs": tops, "text_offset": offsets}


def _spelled(token: bytes) -> str:
    """Part of a character is written as OpenAI does, so that two such tokens stay apart."""
    try:
        return token.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in token)
