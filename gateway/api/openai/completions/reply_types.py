"""A Completions reply, as the API reference describes it."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gateway.api.replying.reply_types import CompletionUsage, OpenAIError


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(TypedDict):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: Literal["stop", "length"] | None


class _Choices(TypedDict):
    id: str
    object: Literal["text_completion"]
    created: int
    model: str
    choices: list[TextChoice]


class TextCompletion(_Choices):
    usage: CompletionUsage


class TextChunk(_Choices):
    """A stream that succeeds ends with `data: [DONE]`."""

    usage: NotRequired[CompletionUsage]


Event = TextChunk | OpenAIError
