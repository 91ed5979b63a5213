"""The parts of replies that several APIs share, as the API reference describes them.

Each API has such a module. mypy holds the encoders to these types, which are plain dicts at run time, and
tests/gateway/server/test_reference.py holds the replies to them. A class's name and docstring appear in the reference.
"""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other


class Notes(TypedDict, total=False):
    """The `x-surecall-*` headers of a stream, in full. The headers themselves left before the turn had ended."""

    omitted: str
    repairs: str


class Noted(TypedDict):
    """An event that may end a stream, and then holds what was omitted or repaired."""

    surecall: NotRequired[Notes]


class OpenAIProblem(TypedDict):
    """The cause of a failure, and the field of the request that it concerns."""

    message: str
    type: str
    param: str | None
    code: str


class OpenAIError(Noted):
    """An error, in OpenAI's format."""

    error: OpenAIProblem


class OpenAIModel(TypedDict):
    """A model, in OpenAI's format."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: Literal["surecall"]
    context_length: int | None
    abilities: list[str]


class OpenAIModels(TypedDict):
    """The list of models, in OpenAI's format."""

    object: Literal["list"]
    data: list[OpenAIModel]
    has_more: bool


class Alternative(TypedDict):
    """A token and its log probability."""

    token: str
    logprob: float | None
    bytes: list[int]


class Logprob(Alternative):
    """A generated token, with the likeliest tokens in its place."""

    top_logprobs: list[Alternative]


class PromptDetails(TypedDict):
    """The part of the prompt that came from the prefix cache."""

    cached_tokens: int


class CompletionDetails(TypedDict):
    """The part of the output that was reasoning."""

    reasoning_tokens: int


class CompletionUsage(TypedDict):
    """The tokens that a request read and wrote."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails
