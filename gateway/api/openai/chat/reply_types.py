"""A Chat Completions reply, as the API reference describes it."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gateway.api.replying.reply_types import CompletionUsage, Logprob, Noted, OpenAIError

Finish = Literal["stop", "length", "tool_calls", "function_call"]


class CalledFunction(TypedDict):
    """`arguments` is JSON text that validates against the tool's schema."""

    name: str
    arguments: str


class CalledCustom(TypedDict):
    name: str
    input: str


class ChatFunctionCall(TypedDict):
    id: str
    type: Literal["function"]
    function: CalledFunction


class ChatCustomCall(TypedDict):
    id: str
    type: Literal["custom"]
    custom: CalledCustom


class ChatMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ChatFunctionCall | ChatCustomCall]]
    function_call: NotRequired[CalledFunction]


class ChatLogprobs(TypedDict):
    content: list[Logprob]
    refusal: None


class ChatChoice(TypedDict):
    index: int
    message: ChatMessage
    logprobs: ChatLogprobs | None
    finish_reason: Finish


class _Head(TypedDict):
    id: str
    created: int
    model: str


class ChatCompletion(_Head):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    usage: CompletionUsage


class FunctionDelta(TypedDict):
    name: NotRequired[str]
    arguments: str


class CallDelta(TypedDict):
    """A whole call, or with streamed arguments a piece of one. Only the first piece has the id and the name."""

    index: int
    id: NotRequired[str]
    type: NotRequired[Literal["function", "custom"]]
    function: NotRequired[FunctionDelta]
    custom: NotRequired[CalledCustom]


class ChatDelta(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: str
    tool_calls: list[CallDelta]
    function_call: FunctionDelta


class ChunkChoice(TypedDict):
    index: int
    delta: ChatDelta
    logprobs: ChatLogprobs | None
    finish_reason: Finish | None


class ChatChunk(_Head, Noted):
    """A stream that succeeds ends with `data: [DONE]`."""

    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]
    usage: NotRequired[CompletionUsage | None]


Event = ChatChunk | OpenAIError
