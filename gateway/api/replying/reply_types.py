"""The parts of replies that several APIs share, as the API reference describes them.

Each API has such a module. mypy holds the encoders to these types, which are plain dicts at run time, and
tests/gateway/server/test_reference.py holds the replies to them. A class's name and docstring appear in the reference.
"""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other

from gateway.types import ChangeOutcome, Source


class _OfChoice(TypedDict):
    """The field that names an entry's choice, where the request has several."""

    choice: NotRequired[int]


class ChangedValue(_OfChoice):
    """A value that is sent otherwise than the model first wrote it.

    `call` is the index among its choice's calls, or null for an answer. `field` is a JSON pointer.
    `wrote` or `sent` is null for an absent key.
    """

    call: int | None
    field: str
    wrote: Any
    sent: Any
    outcome: ChangeOutcome


class ScoredField(TypedDict):
    """How sure the model was of one value, from 0 to 1, and where the value came from."""

    score: float
    source: Source


class ScoredJson(_OfChoice):
    """How sure the model was of a call of `tool`, or without one of its answer. `fields` is by JSON pointer.

    `call` is the index among its choice's calls, or null for an answer. For what is too unsure to be sent it is null
    too, and `withheld` is its JSON.
    """

    call: int | None
    tool: str | None
    score: float
    fields: dict[str, ScoredField]
    withheld: NotRequired[str]


class RejectedJson(_OfChoice):
    """An invalid or unsure call of `tool`, or without one an answer. `json` is its text, if that is whole."""

    tool: str | None
    json: str | None
    message: str


class ValidCall(_OfChoice):
    """A valid call beside a rejected one. `json` is its arguments. One that followed it has no id."""

    id: str | None
    tool: str
    json: str


class SpentTokens(TypedDict):
    """The tokens that a rejected request read and wrote."""

    prompt_tokens: int
    completion_tokens: int


class Notes(TypedDict, total=False):
    """What was left out, changed or rejected. `omitted`, `repairs` and `fallback` are the `x-surecall-*` headers.

    `restored_reasoning` is the number of messages whose reasoning the gateway put back into the prompt.
    """

    omitted: str
    repairs: str
    fallback: str
    restored_reasoning: int
    changes: list[ChangedValue]
    confidence: list[ScoredJson]
    rejected: list[RejectedJson]
    calls: list[ValidCall]
    usage: SpentTokens


class Noted(TypedDict):
    """A whole reply, an error, or an event that may end a stream. It has `surecall` if there is anything to report."""

    surecall: NotRequired[Notes]


class OpenAIProblem(Noted):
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
