"""A Responses reply, as the API reference describes it."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gateway.api.parsing.options import Verbosity
from gateway.api.replying.reply_types import CompletionDetails, Logprob, Noted, OpenAIError
from gateway.types import Effort


class OutputText(TypedDict):
    """The text of a message."""

    type: Literal["output_text"]
    text: str
    annotations: list[Any]
    logprobs: list[Logprob]


class ReasoningText(TypedDict):
    """The text of the model's reasoning."""

    type: Literal["reasoning_text"]
    text: str


class ItemHead(TypedDict):
    """The fields that every output item has."""

    id: str
    status: Literal["in_progress", "completed", "incomplete"]


class MessageItem(ItemHead):
    """The assistant's message."""

    type: Literal["message"]
    role: Literal["assistant"]
    content: list[OutputText]


class ReasoningItem(ItemHead):
    """The model's reasoning."""

    type: Literal["reasoning"]
    summary: list[Any]
    content: list[ReasoningText]


class _CallItem(ItemHead):
    """The fields that every call has."""

    call_id: str


class _NamedCallItem(_CallItem):
    """The fields of a call of a tool that the client named."""

    name: str
    namespace: NotRequired[str]


class FunctionCallItem(_NamedCallItem):
    """A function's call. Once completed, its `arguments` are JSON text that validates against the tool's schema."""

    type: Literal["function_call"]
    arguments: str


class CustomCallItem(_NamedCallItem):
    """A call of a custom tool."""

    type: Literal["custom_tool_call"]
    input: str


class ShellCallItem(_CallItem):
    """A call of the client's shell."""

    type: Literal["shell_call", "local_shell_call"]
    action: dict[str, Any]
    environment: NotRequired[None]


class PatchCallItem(_CallItem):
    """A call of the `apply_patch` tool."""

    type: Literal["apply_patch_call"]
    operation: dict[str, Any]


class SearchCallItem(_CallItem):
    """A search for deferred tools, which the client runs."""

    type: Literal["tool_search_call"]
    arguments: dict[str, Any]
    execution: Literal["client"]


class CompactionItem(ItemHead):
    """A summary of the conversation. Send it back as input, in place of what it summarizes."""

    type: Literal["compaction"]
    encrypted_content: str


_Call = FunctionCallItem | CustomCallItem | ShellCallItem | PatchCallItem | SearchCallItem
OutputItem = MessageItem | ReasoningItem | _Call | CompactionItem


class InputDetails(TypedDict):
    """The part of the input that came from the prefix cache."""

    cached_tokens: int
    cache_write_tokens: int


class ResponseUsage(TypedDict):
    """The tokens that a request read and wrote."""

    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: CompletionDetails
    total_tokens: int


class Incomplete(TypedDict):
    """The reason why a response was cut short."""

    reason: Literal["max_output_tokens"]


class Failure(TypedDict):
    """The error that ended a response."""

    code: Literal["server_error"]
    message: str


class TextSettings(TypedDict):
    """The format and verbosity that the request asked for."""

    format: dict[str, Any]
    verbosity: Verbosity


class ReasoningSettings(TypedDict):
    """The reasoning that the request asked for."""

    effort: Effort | None
    summary: Any


class _Outcome(Noted):
    """The fields that a response and a compacted history share."""

    id: str
    created_at: int
    usage: ResponseUsage | None
    incomplete_details: Incomplete | None


class Response(_Outcome):
    """A Responses reply. The fields from `instructions` on repeat the request's settings."""

    object: Literal["response"]
    model: str
    status: Literal["in_progress", "completed", "incomplete", "failed"]
    completed_at: int | None
    error: Failure | None
    output: list[OutputItem]
    instructions: Any
    previous_response_id: str | None
    max_output_tokens: int | None
    max_tool_calls: int | None
    truncation: Literal["auto", "disabled"]
    metadata: dict[str, Any]
    parallel_tool_calls: bool
    store: bool
    safety_identifier: str | None
    prompt_cache_key: str | None
    top_logprobs: int
    tools: list[dict[str, Any]]
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any]
    text: TextSettings
    reasoning: ReasoningSettings
    background: bool
    service_tier: Literal["default"]
    temperature: float
    top_p: float
    presence_penalty: float
    frequency_penalty: float


class InputText(TypedDict):
    """The text of a kept message."""

    type: Literal["input_text"]
    text: str


class InputImage(TypedDict):
    """An image in a kept message."""

    type: Literal["input_image"]
    image_url: str
    detail: Literal["auto"]


class KeptMessage(ItemHead):
    """A message that stays beside the summary, word for word."""

    type: Literal["message"]
    role: Literal["user", "developer"]
    content: list[InputText | InputImage]


class Compacted(_Outcome):
    """A compacted conversation, whose `output` is the whole history to go on from."""

    object: Literal["response.compaction"]
    output: list[KeptMessage | CompactionItem]


class Deleted(TypedDict):
    """The confirmation that a stored response was deleted."""

    id: str
    object: Literal["response"]
    deleted: bool


class _Event(TypedDict):
    """The field that every event has."""

    sequence_number: int


class ResponseEvent(_Event, Noted):
    """An event that holds the whole response so far."""

    type: Literal[
        "response.created", "response.in_progress", "response.completed", "response.incomplete", "response.failed"
    ]
    response: Response


class ItemEvent(_Event):
    """The start or the end of an output item."""

    type: Literal["response.output_item.added", "response.output_item.done"]
    output_index: int
    item: OutputItem


class _WithinItem(_Event):
    """The fields of an event that concerns one item."""

    item_id: str
    output_index: int


class PartEvent(_WithinItem):
    """The start or the end of an item's text."""

    type: Literal["response.content_part.added", "response.content_part.done"]
    content_index: int
    part: OutputText | ReasoningText


class TextDeltaEvent(_WithinItem):
    """The next piece of a message or of reasoning."""

    type: Literal["response.output_text.delta", "response.reasoning_text.delta"]
    content_index: int
    delta: str
    logprobs: list[Logprob]


class TextDoneEvent(_WithinItem):
    """The whole text of a message or of reasoning."""

    type: Literal["response.output_text.done", "response.reasoning_text.done"]
    content_index: int
    text: str
    logprobs: list[Logprob]


class CallDeltaEvent(_WithinItem):
    """The next piece of a call's arguments or input."""

    type: Literal["response.function_call_arguments.delta", "response.custom_tool_call_input.delta"]
    delta: str


class ArgumentsDoneEvent(_WithinItem):
    """The whole arguments of a function's call."""

    type: Literal["response.function_call_arguments.done"]
    name: str
    arguments: str


class InputDoneEvent(_WithinItem):
    """The whole input of a custom tool's call."""

    type: Literal["response.custom_tool_call_input.done"]
    name: str
    input: str


class ErrorEvent(_Event, OpenAIError):
    """The error that ends a stream."""

    type: Literal["error"]
    code: str
    message: str
    param: str | None


_TextEvent = PartEvent | TextDeltaEvent | TextDoneEvent
_CallEvent = CallDeltaEvent | ArgumentsDoneEvent | InputDoneEvent
ResponsesEvent = ResponseEvent | ItemEvent | _TextEvent | _CallEvent | ErrorEvent
