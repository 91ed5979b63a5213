"""Events as a Gemini reply."""

import json
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from gateway.api.wire import frame
from gateway.errors import GatewayError
from gateway.service.context import Card
from gateway.types import Call, DecodedLogprobs, End, Event, Reasoning, Sampling, Text, Usage

_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
_STATUSES |= {405: "UNIMPLEMENTED", 408: "DEADLINE_EXCEEDED", 413: "INVALID_ARGUMENT", 422: "FAILED_PRECONDITION"}
_STATUSES |= {429: "RESOURCE_EXHAUSTED", 502: "UNAVAILABLE", 503: "UNAVAILABLE", 504: "DEADLINE_EXCEEDED"}


@dataclass
class _Candidate:
    said: list[Reasoning | Text] = field(default_factory=list)
    """In a stream, only what is yet to be sent."""
    calls: list[Call] = field(default_factory=list)
    end: End | None = None


class GeminiEncoder:
    """A stream has all of a turn's calls in its last chunk, as Google's does. Without `sse` it is one JSON array."""

    def __init__(self, count: int, stream: bool, sse: bool) -> None:
        self._head = {"responseId": secrets.token_urlsafe(16)}
        self._candidates = [_Candidate() for _ in range(count)]
        self._stream = stream
        self._sse = sse
        self._lead = "["

    def opening(self, model: str, prompt_tokens: int, sampling: Sampling) -> list[str]:
        self._head["modelVersion"] = model
        return []

    def add(self, choice: int, event: Event) -> Iterator[str]:
        state = self._candidates[choice]
        match event:
            case Reasoning() | Text() if self._stream:
                yield self._frame({"candidates": [_candidate(choice, _Candidate([event]))], **self._head})
            case Reasoning() | Text():
                state.said.append(event)
            case Call():
                state.calls.append(event)
            case End():
                state.end = event

    def whole(self) -> dict[str, Any]:
        spent = [state.end.usage for state in self._candidates if state.end]
        candidates = [_candidate(*numbered) for numbered in enumerate(self._candidates)]
        return {"candidates": candidates, "usageMetadata": _usage(spent), **self._head}

    def keep_alive(self) -> list[str]:
        return ["\n"]  # the SDK takes a comment for an error, and drops a turn that has an empty chunk

    def closing(self, notes: dict[str, object]) -> list[str]:
        return [self._frame(self.whole() | notes), "" if self._sse else "]"]

    def failure(self, error: GatewayError, notes: dict[str, object]) -> list[str]:
        return [self._frame(error_body(error) | notes), "" if self._sse else "]"]

    def _frame(self, chunk: dict[str, Any]) -> str:
        lead, self._lead = self._lead, ",\n"
        return frame(chunk) if self._sse else lead + json.dumps(chunk)


def _candidate(index: int, state: _Candidate) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    for kind, run in groupby(state.said, type):
        parts.append({"text": "".join(event.text for event in run)} | ({"thought": True} if kind is Reasoning else {}))
    parts += ({"functionCall": {"id": c.id, "name": c.name, "args": json.loads(c.arguments)}} for c in state.calls)
    candidate: dict[str, Any] = {"content": {"role": "model", "parts": parts or [{"text": ""}]}, "index": index}
    if scores := [score for event in state.said if isinstance(event, Text) for score in event.logprobs]:
        candidate["logprobsResult"] = _logprobs(scores)
    if state.end:
        candidate["finishReason"] = "MAX_TOKENS" if state.end.reason == "length" else "STOP"
    return candidate


def _logprobs(scores: Sequence[DecodedLogprobs]) -> dict[str, Any]:
    def entry(token: bytes, logprob: float | None) -> dict[str, Any]:
        return {"token": token.decode(errors="replace"), "logProbability": logprob}

    tops = [{"candidates": [entry(*other) for other in score.top]} for score in scores]
    return {"chosenCandidates": [entry(score.token, score.logprob) for score in scores], "topCandidates": tops}


def _usage(spent: Sequence[Usage]) -> dict[str, int]:
    total = Usage.total([spent])
    return {
        "promptTokenCount": total.prompt,
        "cachedContentTokenCount": total.cached,
        "candidatesTokenCount": total.completion - total.reasoning,
        "thoughtsTokenCount": total.reasoning,
        "totalTokenCount": total.prompt + total.completion,
    }


def error_body(error: GatewayError) -> dict[str, Any]:
    reason = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code, "domain": "surecall"}
    status = _STATUSES.get(error.status, "INTERNAL")
    return {"error": {"code": error.status, "message": str(error), "status": status, "details": [reason]}}


def model_card(card: Card) -> dict[str, Any]:
    methods = ["generateContent", "streamGenerateContent", "countTokens"] if "chat" in card.abilities else []
    limits = dict.fromkeys(("inputTokenLimit", "outputTokenLimit"), card.context_length)
    about = {"displayName": card.name, "supportedGenerationMethods": methods, "abilities": card.abilities}
    return {"name": f"models/{card.name}", **about, **limits}
