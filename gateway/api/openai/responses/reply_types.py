"""A Responses reply, as the API reference describes it."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gateway.api.parsing.options import Verbosity
from gateway.api.replying.reply_types import CompletionDetails, Logprob, Noted, OpenAIError
from gateway.types import Effort


class OutputText(TypedDict):
    type: Literal["output_text"]
    text: str
    annotations: list[Any]
    logprobs: list[Logprob]


class ReasoningText(TypedDict):
    type: Literal["reasoning_text"]
    text: str


class _Item(TypedDict):
    id: str
    status: Literal["in_progress", "completed", "incomplete"]


class MessageItem(_Item):
    type: Literal["message"]
    role: Literal["assistant"]
    content: list[OutputText]


class ReasoningItem(_Item):
    type: Literal["reasoning"]
    summary: list[Any]
    content: list[ReasoningText]


class _CallItem(_Item):
    call_id: str


class _NamedCallItem(_CallItem):
    name: str
    namespace: NotRequired[str]


class FunctionCallItem(_NamedCallItem):
    """Once the item is completed, `arguments` is JSON text that validates against the tool's schema."""

    type: Literal["function_call"]
    arguments: str


class CustomCallItem(_NamedCallItem):
    type: Literal["custom_tool_call"]
    input: str


class ShellCallItem(_CallItem):
    type: Literal["shell_call", "local_shell_call"]
    action: dict[str, Any]
    environment: NotRequired[None]


class PatchCallItem(_CallItem):
    type: Literal["apply_patch_call"]
    operation: dict[str, Any]


class SearchCallItem(_CallItem):
    type: Literal["tool_search_call"]
    arguments: dict[str, Any]
    execution: Literal["client"]


class CompactionItem(_Item):
    """A summary of the conversation. Send it back as input, in place of what it summarizes."""

    type: Literal["compaction"]
    encrypted_content: str


_Call = FunctionCallItem | CustomCallItem | ShellCallItem | PatchCallItem | SearchCallItem
OutputItem = MessageItem | ReasoningItem | _Call | CompactionItem


class InputDetails(TypedDict):
    cached_tokens: int
    cache_write_tokens: int


class ResponseUsage(TypedDict):
    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: CompletionDetails
    total_tokens: int


class Incomplete(TypedDict):
    reason: Literal["max_output_tokens"]


class Failure(TypedDict):
    code: Literal["server_error"]
    message: str


class TextSettings(TypedDict):
    format: dict[str, Any]
    verbosity: Verbosity


class ReasoningSettings(TypedDict):
    effort: Effort | None
    summary: Any


class _Outcome(TypedDict):
    id: str
    created_at: int
    usage: ResponseUsage | None
    incomplete_details: Incomplete | None


class Response(_Outcome):
    """The fields from `instructions` on repeat the request's settings."""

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
    type: Literal["input_text"]
    text: str


class InputImage(TypedDict):
    type: Literal["input_image"]
    image_url: str
    detail: Literal["auto"]


class KeptMessage(_Item):
    type: Literal["message"]
    role: Literal["user", "developer"]
    content: list[InputText | InputImage]


class Compacted(_Outcome):
    """`output` is the whole history to go on from."""

    object: Literal["response.compaction"]
    output: list[KeptMessage | CompactionItem]


class Deleted(TypedDict):
    id: str
    object: Literal["response"]
    deleted: bool


class _Event(TypedDict):
    sequence_number: int


class ResponseEvent(_Event, Noted):
    type: Literal[
        "response.created", "response.in_progress", "response.completed", "response.incomplete", "response.failed"
    ]
    response: Response


class ItemEvent(_Event):
    type: Literal["response.output_item.added", "response.output_item.done"]
    output_index: int
    item: OutputItem


class _WithinItem(_Event):
    item_id: str
    output_index: int


class PartEvent(_WithinItem):
    type: Literal["response.content_part.added", "response.content_part.done"]
    content_index: int
    part: OutputText | ReasoningText


class TextDeltaEvent(_WithinItem):
    type: Literal["response.output_text.delta", "response.reasoning_text.delta"]
    content_index: int
    delta: str
    logprobs: list[Logprob]


class TextDoneEvent(_WithinItem):
    type: Literal["response.output_text.done", "response.reasoning_text.done"]
    content_index: int
    text: str
    logprobs: list[Logprob]


class CallDeltaEvent(_WithinItem):
    type: Literal["response.function_call_arguments.delta", "response.custom_tool_call_input.delta"]
    delta: str


class ArgumentsDoneEvent(_WithinItem):
    type: Literal["response.function_call_arguments.done"]
    name: str
    arguments: str


class InputDoneEvent(_WithinItem):
    type: Literal["response.custom_tool_call_input.done"]
    name: str
    input: str


class ErrorEvent(_Event, OpenAIError):
    type: Literal["error"]
    code: str
    message: str
    param: str | None


_CallEvent = CallDeltaEvent | ArgumentsDoneEvent | InputDoneEvent
Event = ResponseEvent | ItemEvent | PartEvent | TextDeltaEvent | TextDoneEvent | _CallEvent | ErrorEvent
