"""A Gemini reply, as the API reference describes it."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gateway.api.replying.reply_types import Noted


class TextPart(TypedDict):
    """A part that holds text, or with `thought` the model's reasoning."""

    text: str
    thought: NotRequired[bool]


class GeminiCall(TypedDict):
    """A call, whose `args` validate against the function's schema."""

    id: str
    name: str
    args: dict[str, Any]


class CallPart(TypedDict):
    """A part that holds a call."""

    functionCall: GeminiCall


class ModelContent(TypedDict):
    """The model's message."""

    role: Literal["model"]
    parts: list[TextPart | CallPart]


class ScoredToken(TypedDict):
    """A token and its log probability."""

    token: str
    logProbability: float | None


class TopTokens(TypedDict):
    """The likeliest tokens in one place."""

    candidates: list[ScoredToken]


class LogprobsResult(TypedDict):
    """The log probabilities of a candidate's text."""

    chosenCandidates: list[ScoredToken]
    topCandidates: list[TopTokens]


class Candidate(TypedDict):
    """One of the candidates of a reply, or in a stream its next piece. A rejected one has a `finishMessage`."""

    index: int
    content: ModelContent
    logprobsResult: NotRequired[LogprobsResult]
    finishReason: NotRequired[Literal["STOP", "MAX_TOKENS", "MALFORMED_FUNCTION_CALL", "OTHER"]]
    finishMessage: NotRequired[str]


class UsageMetadata(TypedDict):
    """The tokens that a request read and wrote."""

    promptTokenCount: int
    cachedContentTokenCount: int
    candidatesTokenCount: int
    thoughtsTokenCount: int
    totalTokenCount: int


class Candidates(TypedDict):
    """The fields that a whole reply and a chunk share."""

    responseId: str
    modelVersion: str
    candidates: list[Candidate]


class GeminiResponse(Candidates, Noted):
    """A whole Gemini reply."""

    usageMetadata: UsageMetadata


class GeminiChunk(Candidates, Noted):
    """One chunk of a Gemini stream. The last has the turn's calls and its usage."""

    usageMetadata: NotRequired[UsageMetadata]


class TotalTokens(TypedDict):
    """The number of tokens in a request's prompt."""

    totalTokens: int


ErrorInfo = TypedDict("ErrorInfo", {"@type": str, "reason": str, "domain": Literal["surecall"]})


class GeminiProblem(TypedDict):
    """The cause of a failure."""

    code: int
    message: str
    status: str
    details: list[ErrorInfo]


class GeminiError(Noted):
    """An error, in Gemini's format."""

    error: GeminiProblem


GeminiEvent = GeminiChunk | GeminiError


class GeminiModel(TypedDict):
    """A model, in Gemini's format."""

    name: str
    displayName: str
    supportedGenerationMethods: list[str]
    abilities: list[str]
    inputTokenLimit: int | None
    outputTokenLimit: int | None


class GeminiModels(TypedDict):
    """The list of models, in Gemini's format."""

    models: list[GeminiModel]
