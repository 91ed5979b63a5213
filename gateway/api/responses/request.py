"""A Responses request, and its translation to the neutral one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from gateway import types
from gateway.api import wire
from gateway.api.openai_types import Custom, Function, JsonSchema, Named, Verbosity
from gateway.api.responses.items import Item
from gateway.api.wire import Wire
from gateway.errors import InvalidRequest, Unsupported

_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "background": (False,),
    "conversation": (),
    "prompt": (),
    "top_logprobs": (0,),
}


class Namespace(Named):
    description: str = ""
    tools: list[dict[str, Any]]


class Chosen(Wire):
    type: str = "function"
    name: str = ""
    namespace: str | None = None


class ToolChoice(Chosen):
    mode: Literal["auto", "required"] = "auto"
    tools: list[Chosen] = Field(default_factory=list)


class Format(JsonSchema):
    type: Literal["text", "json_object", "json_schema"] = "text"


class TextOptions(Wire):
    format: Format = Format()
    verbosity: Verbosity = "medium"


class ReasoningOptions(Wire):
    effort: types.Effort | None = None


class ResponsesRequest(Wire):
    model: str
    input: str | list[Item] = ""
    instructions: str = ""
    previous_response_id: str | None = None
    tools: list[dict[str, Any]] = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    max_output_tokens: int | None = Field(default=None, ge=1)
    truncation: Literal["auto", "disabled"] | None = None
    include: list[str] = Field(default_factory=list)
    store: bool = True
    stream: bool = False

    def items(self) -> list[Item]:
        if isinstance(self.input, list):
            return self.input
        return [Item(content=self.input)] if self.input else []

    def neutral(self, history: tuple[types.Message, ...]) -> types.Request:
        self.refuse(_UNSUPPORTED)
        if "message.output_text.logprobs" in self.include:
            raise Unsupported("This server does not support logprobs.", "include")
        if not (history or self.instructions):
            raise InvalidRequest("input: at least one message is required.", "input")
        tools = list(_tools(self.tools, "tools"))
        for index, item in enumerate(self.items()):
            if item.type == "additional_tools":  # a later definition replaces an earlier one
                added = list(_tools(item.tools, f"input[{index}].tools"))
                tools = [tool for tool in tools if all(tool.name != new.name for new in added)] + added
        rules = (types.Message("system", self.instructions),) if self.instructions else ()
        return types.Request(
            messages=wire.verbosity_rule(self.text.verbosity) + rules + history,
            tools=tuple(tools),
            choice=self._choice(tools),
            parallel=self.parallel_tool_calls,
            answer=None if self.text.format.type == "text" else self.text.format.answer("text.format"),
            max_tokens=self.max_output_tokens,
            sampling=self.sampling(),
            effort=self.reasoning.effort,
            fit=self.truncation == "auto",
        )

    def _choice(self, tools: Sequence[types.Tool]) -> types.ToolChoice:
        choice = self.tool_choice
        if isinstance(choice, str):
            return types.ToolChoice(choice)
        if choice.type == "allowed_tools":
            return types.ToolChoice(choice.mode, tuple(name for one in choice.tools for name in _names(one, tools)))
        if choice.type not in ("function", "custom"):
            raise wire.cannot_force(choice.type)
        if len(names := _names(choice, tools)) > 1:
            raise InvalidRequest(f"Several namespaces have a tool {choice.name!r}; give `namespace`.", "tool_choice")
        return types.ToolChoice("named", tuple(names))


def _names(chosen: Chosen, tools: Sequence[types.Tool]) -> list[str]:
    if chosen.type == "namespace":
        return [tool.name for tool in tools if tool.namespace == chosen.name]
    if chosen.type not in ("function", "custom"):
        return []
    exact = types.qualified(chosen.namespace, chosen.name)
    if chosen.namespace or any(tool.name == exact for tool in tools):
        return [exact]
    return [tool.name for tool in tools if tool.short_name == chosen.name] or [exact]


def _tools(entries: Sequence[dict[str, Any]], within: str) -> Iterator[types.Tool]:
    for index, entry in enumerate(entries):
        param = f"{within}[{index}]"
        match entry.get("type") or "function":
            case "function":
                yield wire.validate(Function, entry, param).neutral(param)
            case "custom":
                yield wire.validate(Custom, entry, param).neutral(param)
            case "namespace":
                group = wire.validate(Namespace, entry, param)
                for position, tool in enumerate(_tools(group.tools, f"{param}.tools")):
                    lead = group.description if position == 0 else ""
                    about = "\n".join(filter(None, (lead, tool.description)))
                    name = types.qualified(group.name, tool.name)
                    yield replace(tool, name=name, namespace=group.name, description=about)
            case hosted:
                wire.leave_out(hosted)
