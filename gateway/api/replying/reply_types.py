"""The parts of replies that several APIs share, as the API reference describes them.

Each API has such a module. The encoders write plain dicts, which cost a stream least, and
tests/gateway/server/test_reference.py holds what they write to these shapes.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other


class Notes(TypedDict, total=False):
    """The `x-surecall-*` headers of a stream, in full. The headers themselves left before the turn had ended."""

    omitted: str
    repairs: str


class Noted(TypedDict):
    surecall: NotRequired[Notes]


class OpenAIProblem(TypedDict):
    message: str
    type: str
    param: str | None
    code: str


class OpenAIError(Noted):
    error: OpenAIProblem


class OpenAIModel(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: Literal["surecall"]
    context_length: int | None
    abilities: list[str]


class OpenAIModels(TypedDict):
    object: Literal["list"]
    data: list[OpenAIModel]
    has_more: bool


class Alternative(TypedDict):
    token: str
    logprob: float | None
    bytes: list[int]


class Logprob(Alternative):
    top_logprobs: list[Alternative]


class PromptDetails(TypedDict):
    cached_tokens: int


class CompletionDetails(TypedDict):
    reasoning_tokens: int


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails
