"""A Messages reply, as the API reference describes it."""

from typing import Any, Literal

from typing_extensions import TypedDict

from gateway.api.replying.reply_types import Noted


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class ToolUseBlock(TypedDict):
    """`input` validates against the tool's schema."""

    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


Block = TextBlock | ThinkingBlock | ToolUseBlock


class MessageUsage(TypedDict):
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int


class Stop(TypedDict):
    stop_reason: Literal["end_turn", "stop_sequence", "tool_use", "max_tokens"] | None
    stop_sequence: str | None


class AnthropicMessage(Stop):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[Block]
    usage: MessageUsage


class InputTokens(TypedDict):
    input_tokens: int


class MessageStart(TypedDict):
    type: Literal["message_start"]
    message: AnthropicMessage


class BlockStart(TypedDict):
    type: Literal["content_block_start"]
    index: int
    content_block: Block


class TextDelta(TypedDict):
    type: Literal["text_delta"]
    text: str


class ThinkingDelta(TypedDict):
    type: Literal["thinking_delta"]
    thinking: str


class SignatureDelta(TypedDict):
    type: Literal["signature_delta"]
    signature: str


class InputDelta(TypedDict):
    type: Literal["input_json_delta"]
    partial_json: str


class BlockDelta(TypedDict):
    type: Literal["content_block_delta"]
    index: int
    delta: TextDelta | ThinkingDelta | SignatureDelta | InputDelta


class BlockStop(TypedDict):
    type: Literal["content_block_stop"]
    index: int


class MessageDelta(TypedDict):
    type: Literal["message_delta"]
    delta: Stop
    usage: MessageUsage


class MessageStop(Noted):
    type: Literal["message_stop"]


class Ping(TypedDict):
    type: Literal["ping"]


class AnthropicProblem(TypedDict):
    type: str
    message: str
    code: str


class AnthropicError(Noted):
    type: Literal["error"]
    error: AnthropicProblem


Event = MessageStart | BlockStart | BlockDelta | BlockStop | MessageDelta | MessageStop | Ping | AnthropicError


class AnthropicModel(TypedDict):
    id: str
    type: Literal["model"]
    lifecycle: Literal["active"]
    display_name: str
    created_at: str
    max_input_tokens: int | None
    abilities: list[str]


class AnthropicModels(TypedDict):
    object: Literal["list"]
    data: list[AnthropicModel]
    has_more: bool
