"""Responses' input and output items, as a conversation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from gateway.api import wire
from gateway.api.openai_types import as_text, custom_arguments
from gateway.api.wire import Content, Part, Wire
from gateway.errors import Unsupported
from gateway.types import Call, Message, qualified

_HOSTED = (
    "_call",
    "_call_output",
    "tool_search_output",
    "mcp_list_tools",
    "mcp_approval_request",
    "mcp_approval_response",
)


class Item(Wire):
    type: str = ""
    id: str = ""
    role: Literal["user", "assistant", "system", "developer"] | None = None
    content: Content = ""
    summary: list[Part] = Field(default_factory=list)
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: Any = ""
    input: Any = ""
    output: Any = ""
    tools: list[dict[str, Any]] = Field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.type or ("item_reference" if self.id and not self.role else "message")

    def neutral(self, param: str) -> Message | None:
        match self.kind:
            case "message":
                role = "system" if self.role == "developer" else self.role or "user"
                return Message(role, wire.text_of(self.content, f"{param}.content", result=False))
            case "reasoning":
                parts = (
                    [self.content] if self.content and isinstance(self.content, str) else self.content or self.summary
                )
                return Message("assistant", "", reasoning="\n".join(p if isinstance(p, str) else p.text for p in parts))
            case "function_call" | "custom_tool_call":
                text = (
                    as_text(self.arguments) if self.kind == "function_call" else custom_arguments(as_text(self.input))
                )
                return Message("assistant", "", (Call(self.call_id, qualified(self.namespace, self.name), text),))
            case "function_call_output" | "custom_tool_call_output":
                output = self.output if isinstance(self.output, list) else as_text(self.output)
                content = wire.validate(Item, {"content": output}, param).content
                return Message("tool", wire.text_of(content, f"{param}.output", result=True), call_id=self.call_id)
            case kind if kind == "additional_tools" or kind.endswith(_HOSTED):
                return None
            case kind:
                raise Unsupported(f"{param}: this server does not support {kind!r:.40} items.", param)


def conversation(items: Sequence[Item]) -> tuple[Message, ...]:
    """Reasoning, text and calls that follow each other are one assistant turn."""
    messages: list[Message] = []
    for new in filter(None, (item.neutral(f"input[{index}]") for index, item in enumerate(items))):
        last = messages[-1] if messages else None
        if last and last.role == new.role == "assistant" and not (last.text and new.text):
            reasoning = "\n".join(filter(None, (last.reasoning, new.reasoning)))
            messages[-1] = replace(last, text=last.text + new.text, calls=last.calls + new.calls, reasoning=reasoning)
        else:
            messages.append(new)
    return tuple(message for message in messages if message.role != "assistant" or message.text or message.calls)
