"""A Gemini reply, as the API reference describes it."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gateway.api.replying.reply_types import Noted


class TextPart(TypedDict):
    text: str
    thought: NotRequired[bool]


class GeminiCall(TypedDict):
    """`args` validates against the function's schema."""

    id: str
    name: str
    args: dict[str, Any]


class CallPart(TypedDict):
    functionCall: GeminiCall


class ModelContent(TypedDict):
    role: Literal["model"]
    parts: list[TextPart | CallPart]


class ScoredToken(TypedDict):
    token: str
    logProbability: float | None


class TopTokens(TypedDict):
    candidates: list[ScoredToken]


class LogprobsResult(TypedDict):
    chosenCandidates: list[ScoredToken]
    topCandidates: list[TopTokens]


class Candidate(TypedDict):
    index: int
    content: ModelContent
    logprobsResult: NotRequired[LogprobsResult]
    finishReason: NotRequired[Literal["STOP", "MAX_TOKENS"]]


class UsageMetadata(TypedDict):
    promptTokenCount: int
    cachedContentTokenCount: int
    candidatesTokenCount: int
    thoughtsTokenCount: int
    totalTokenCount: int


class _Candidates(TypedDict):
    responseId: str
    modelVersion: str
    candidates: list[Candidate]


class GeminiResponse(_Candidates):
    usageMetadata: UsageMetadata


class GeminiChunk(_Candidates, Noted):
    """The last chunk has the turn's calls and its usage."""

    usageMetadata: NotRequired[UsageMetadata]


class TotalTokens(TypedDict):
    totalTokens: int


ErrorInfo = TypedDict("ErrorInfo", {"@type": str, "reason": str, "domain": Literal["surecall"]})


class GeminiProblem(TypedDict):
    code: int
    message: str
    status: str
    details: list[ErrorInfo]


class GeminiError(Noted):
    error: GeminiProblem


Event = GeminiChunk | GeminiError


class GeminiModel(TypedDict):
    name: str
    displayName: str
    supportedGenerationMethods: list[str]
    abilities: list[str]
    inputTokenLimit: int | None
    outputTokenLimit: int | None


class GeminiModels(TypedDict):
    models: list[GeminiModel]
