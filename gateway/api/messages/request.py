"""A Messages request, and its translation to the neutral one."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import Field

from gateway import types
from gateway.api import wire
from gateway.api.wire import Stops, Wire
from gateway.errors import InvalidRequest

_BILLING_LINE = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\n*", re.IGNORECASE)
"""Claude Code starts its system prompt with this, different in each request, which would defeat the prefix cache."""


class Block(Wire):
    type: str = "text"
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    is_error: bool = False
    content: Any = ""
    tool_name: str = ""


class _Blocks(Wire):
    content: str | list[Block] = ""

    def blocks(self, param: str) -> list[tuple[Block, str]]:
        listed = [Block(text=self.content)] if isinstance(self.content, str) else self.content
        return [(block, f"{param}.content[{index}]") for index, block in enumerate(listed)]


class Message(_Blocks):
    role: Literal["user", "assistant", "system"]

    def neutral(self, param: str) -> Iterator[types.Message]:
        texts, thoughts, calls, results = [], [], [], []
        for block, where in self.blocks(param):
            if block.type == "thinking":
                thoughts.append(block.thinking)
            elif block.type == "tool_use":
                calls.append(types.Call(block.id, block.name, json.dumps(block.input or {}, ensure_ascii=False)))
            elif block.type == "tool_result":
                text = _nested_text(block, where, result=True)
                if block.is_error:
                    text = f"Error: {text}"
                results.append(types.Message("tool", text, call_id=block.tool_use_id))
            elif block.type == "text" or self.role != "assistant":  # an assistant's other blocks are hosted tools' work
                texts.append(_text(block, where, result=False))
        yield from results
        if texts or not results:
            yield types.Message(self.role, "\n".join(filter(None, texts)), tuple(calls), reasoning="\n".join(thoughts))


def _text(block: Block, param: str, result: bool) -> str:
    if block.type == "search_result":
        return f"{block.extra.get('title')} ({block.extra.get('source')})\n{_nested_text(block, param, result)}"
    if block.type == "tool_reference":
        return f"[tool: {block.tool_name}]"
    return block.text if block.type == "text" else wire.not_text(block.type, param, result)


def _nested_text(block: Block, param: str, result: bool) -> str:
    inner = wire.validate(_Blocks, {"content": block.content}, param)
    return "\n".join(filter(None, (_text(*entry, result) for entry in inner.blocks(param))))


class Tool(Wire):
    type: str = "custom"
    name: str = Field(default="", max_length=256)
    description: str | None = None
    input_schema: Any = None


class ToolChoice(Wire):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Wire):
    type: str = "disabled"
    budget_tokens: int | None = Field(default=None, ge=0)


class OutputFormat(Wire):
    type: Literal["json_schema"] = "json_schema"
    schema_: Any = Field(alias="schema")


class OutputConfig(Wire):
    effort: types.Effort = "high"
    format: OutputFormat | None = None


class MessagesRequest(Wire):
    model: str
    messages: list[Message] = Field(min_length=1)
    system: str | list[Block] = ""
    tools: list[Tool] = Field(default_factory=list)
    tool_choice: ToolChoice = Field(default_factory=ToolChoice)
    thinking: Thinking = Field(default_factory=Thinking)
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None
    stop_sequences: Stops = Field(default_factory=list)
    max_tokens: int | None = Field(default=None, ge=1)
    stream: bool = False

    def neutral(self) -> types.Request:
        system = "".join(message.text for message in Message(role="system", content=self.system).neutral("system"))
        rules = _BILLING_LINE.sub("", system)
        messages = [types.Message("system", rules)] if rules else []
        messages += (m for index, message in enumerate(self.messages) for m in message.neutral(f"messages[{index}]"))
        prefill = messages.pop().text if messages[-1].role == "assistant" and not messages[-1].calls else ""
        answer = self.output_config.format or self.output_format
        return types.Request(
            messages=tuple(messages),
            tools=tuple(self._tools()),
            choice=self._choice(),
            parallel=not self.tool_choice.disable_parallel_tool_use,
            answer=types.AnswerFormat(answer.schema_, "output_config.format.schema") if answer else None,
            stop=tuple(filter(None, self.stop_sequences)),
            max_tokens=self.max_tokens,
            sampling=self.sampling(),
            effort="none" if self.thinking.type == "disabled" else self.output_config.effort,
            thinking_budget=self.thinking.budget_tokens,
            prefill=prefill,
        )

    def _tools(self) -> Iterator[types.Tool]:
        for index, tool in enumerate(self.tools):
            if tool.type != "custom":
                wire.leave_out(tool.type)
            elif not tool.name:
                raise InvalidRequest(f"tools[{index}].name: Field required", f"tools[{index}].name")
            else:
                yield types.Tool(tool.name, tool.description, tool.input_schema, f"tools[{index}].input_schema")
        if self.extra.get("mcp_servers"):
            wire.leave_out("mcp_servers")

    def _choice(self) -> types.ToolChoice:
        match self.tool_choice:
            case ToolChoice(type="tool", name=name):
                if any(tool.name == name and tool.type != "custom" for tool in self.tools):
                    raise wire.cannot_force(name)
                return types.ToolChoice("named", (name,))
            case ToolChoice(type="any"):
                return types.ToolChoice("required")
            case choice:
                return types.ToolChoice("none" if choice.type == "none" else "auto")
