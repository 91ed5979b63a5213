"""A Messages request, and its translation to the neutral one."""

import re
from collections.abc import Container
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, field_validator

from gateway import exact_json, types
from gateway.api import wire
from gateway.api.parsing import builtin_tools, hosted_tools, tools
from gateway.api.parsing.builder import build_request, can_continue
from gateway.api.parsing.content import Content
from gateway.api.parsing.options import ChatBody
from gateway.api.parsing.tools import Described, Entries, Offer
from gateway.api.wire import WireModel
from gateway.errors import InvalidRequest

_BILLING_LINE = re.compile(r"\A\s*x-anthropic-billing-header:[^\n]*\n*", re.IGNORECASE)
"""The line that starts Claude Code's system prompt. It differs in each request, so it would defeat the prefix cache."""


class ToolUse(WireModel):
    """A block that holds a call that the model made earlier."""

    id: str = ""
    name: str = ""
    input: Any = None


class ToolResult(WireModel):
    """A block that holds the result of a call."""

    tool_use_id: str | None = None
    is_error: bool = False
    content: Any = None


class Message(WireModel):
    """An entry of `messages`. Its blocks may hold calls and results beside its content."""

    role: Literal["user", "assistant", "system"]
    content: str | list[dict[str, Any] | str] = ""

    def to_messages(self, param: str, offer: Offer) -> list[types.Message]:
        """Returns the results, then a message for the rest. A block that finds or changes tools edits `offer`."""
        content, calls, messages = Content(), [], []
        found: list[str] = []
        for index, block in enumerate([self.content] if isinstance(self.content, str) else self.content):
            where = f"{param}.content[{index}]"
            match block:
                case {"type": "tool_use"}:
                    use = wire.validate(ToolUse, block, where)
                    calls.append(types.Call(use.id, use.name, exact_json.for_model(use.input or {})))
                case {"type": "tool_result"}:
                    messages.append(_result(wire.validate(ToolResult, block, where), where, offer))
                case {"type": "tool_search_tool_result", "content": {"tool_references": list(references)}}:
                    offer.reveal(Content().add(references, where).found_tools)
                case {"type": "tool_addition", "tool": {"definition": dict(definition)}}:
                    entry = exact_json.rounded(definition)
                    added = _add_tool(Offer(hosted=offer.hosted), entry, f"{where}.tool.definition").tools
                    offer.load(added)
                    found += (tool.name for tool in added)
                case {"type": "tool_addition", "tool": {"type": "tool_reference", "name": str(name)}}:
                    offer.reveal([name])
                    found.append(name)
                case {"type": "tool_removal", "tool": {"type": "tool_reference", "name": str(name)}}:
                    offer.removed.add(name)
                case _:
                    content.add(block, where)
        if calls and self.role != "assistant":
            raise InvalidRequest(f"{param}: only an assistant's message can hold calls.", f"{param}.content")
        if calls or content != Content() or not messages:
            messages.append(content.to_message(self.role, tuple(calls)))
        if found:
            offer.removed.difference_update(found)
            messages[-1] = replace(messages[-1], found_tools=(*messages[-1].found_tools, *found))
        return messages


def _result(block: ToolResult, param: str, offer: Offer) -> types.Message:
    content = Content().add_result(block.content, f"{param}.content")
    offer.reveal(content.found_tools)
    if block.is_error:
        content.texts = [f"Error: {content.text}"]
    return content.to_message("tool", call_id=block.tool_use_id)


def _without(request: types.Request, removed: Container[str]) -> types.Request:
    """Returns the request in which these tools cannot be called. Unless one is forced, a prompt may still show them."""
    left = tuple(tool for tool in request.tools if tool.name not in removed)
    if any(name in removed for name in request.choice.names or ()):
        return replace(request, tools=left)
    return replace(request, choice=replace(request.choice, names=request.choice.names or tuple(t.name for t in left)))


def _add_tool(offer: Offer, entry: dict[str, Any], param: str) -> Offer:
    kind = str(entry.get("type") or "custom")
    if kind in ("custom", "function"):
        offer.tools.append(tools.function(entry, param))
    elif builtin := builtin_tools.anthropic(kind):
        description, schema = builtin
        described = {"description": description} | {key: value for key, value in entry.items() if value}
        offer.tools.append(wire.validate(Described, described, param).to_tool(schema, param))
    else:
        offer.hosted.append(hosted_tools.checked(kind, param, own="custom"))
    return offer


class ToolChoice(WireModel):
    """The setting that says whether a tool must be called, and which."""

    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class OutputConfig(WireModel):
    """The effort in `output_config`. Its `format` is read with the other response formats."""

    effort: types.Effort = "high"


class MessagesRequest(ChatBody):
    """The body of a Messages request."""

    messages: list[Message] = Field(min_length=1)
    tools: Entries = Field(default_factory=list)
    tool_choice: ToolChoice = Field(default_factory=ToolChoice)

    @field_validator("system")
    @classmethod
    def _without_billing_line(cls, system: Any) -> Any:
        match system:
            case str():
                return _BILLING_LINE.sub("", system)
            case [{"text": str(text)} as first, *others]:
                return [first | {"text": _BILLING_LINE.sub("", text)}, *others]
        return system

    def to_request(self) -> types.Request:
        """Returns the neutral request. A last message that is the assistant's text is the start of the reply."""
        offer = Offer()
        for index, entry in enumerate(self.tools):
            _add_tool(offer, entry, f"tools[{index}]")
        messages: list[types.Message] = []
        for index, message in enumerate(self.messages):
            messages += message.to_messages(f"messages[{index}]", offer)
        request = build_request(self, messages, offer, self._choice(offer), prefilled=can_continue(messages[-1]))
        request = _without(request, offer.removed) if offer.removed else request
        parallel = request.parallel and not self.tool_choice.disable_parallel_tool_use
        return replace(request, parallel=parallel, effort=request.effort or self._effort(request))

    def _effort(self, request: types.Request) -> types.Effort:
        """Returns the effort of a request that names no other. In this API a model thinks only if it is asked to."""
        effort = wire.validate(OutputConfig, self.extra.get("output_config", {}), "output_config").effort
        return effort if self.thinks() or request.template_variables.get("enable_thinking") else "none"

    def _choice(self, offer: Offer) -> types.ToolChoice:
        kind, name = self.tool_choice.type, self.tool_choice.name
        if kind != "tool":
            return types.ToolChoice("required" if kind == "any" else kind)
        is_declared = any(entry.get("name") == name for entry in self.tools)
        if offer.hosted and is_declared and all(tool.name != name for tool in offer.tools):
            raise tools.cannot_force(name)
        return types.ToolChoice("named", (name,))
