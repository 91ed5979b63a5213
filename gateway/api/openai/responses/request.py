"""A Responses request, and its translation to the neutral one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field, model_validator

from gateway import types
from gateway.api import wire
from gateway.api.openai.responses import tools
from gateway.api.openai.responses.items import Conversation, Item
from gateway.api.parsing import hosted_tools
from gateway.api.parsing.builder import build_request
from gateway.api.parsing.options import Alternatives, ChatBody, Verbosity
from gateway.api.parsing.tools import Entries, cannot_force
from gateway.api.wire import WireModel
from gateway.errors import InvalidRequest


class Chosen(WireModel):
    """A tool, a namespace or a kind of tool that `tool_choice` names."""

    type: str = "function"
    name: str = ""
    namespace: str | None = None


class ToolChoice(Chosen):
    """The object form of `tool_choice`: one tool to force, or a subset to allow."""

    mode: Literal["auto", "required"] = "auto"
    tools: list[Chosen] = Field(default_factory=list)


class TextOptions(WireModel):
    """The verbosity in `text`. Its `format` is read with the other response formats."""

    verbosity: Verbosity | None = None


class ResponsesRequest(ChatBody):
    """The body of a Responses request."""

    input: str | list[Item] = ""
    previous_response_id: str | None = None
    tools: Entries = Field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] | ToolChoice = "auto"
    truncation: Literal["auto", "disabled"] = "disabled"
    include: list[str] = Field(default_factory=list)
    top_logprobs: Alternatives = 0
    metadata: dict[str, Any] = Field(default_factory=dict)
    max_tool_calls: int | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None

    @model_validator(mode="after")
    def _take_verbosity(self) -> "ResponsesRequest":
        self.verbosity = wire.validate(TextOptions, self.extra.get("text", {}), "text").verbosity or self.verbosity
        return self

    @property
    def compacts(self) -> bool:
        """Whether the input ends with the item that asks for a summary."""
        return isinstance(self.input, list) and any(item.kind == "compaction_trigger" for item in self.input[-1:])

    def items(self) -> list[Item]:
        """Returns the input as items, without the one that asks for a summary."""
        if isinstance(self.input, list):
            return self.input[:-1] if self.compacts else self.input
        return [Item.model_validate({"content": self.input})] if self.input else []

    def to_request(self, conversation: Conversation) -> types.Request:
        """Returns the neutral request for `conversation`, which holds any stored history and this request's items."""
        offer = tools.read(self.tools, "tools")
        offer.load(conversation.loaded)
        offer.hosted += conversation.hosted
        request = build_request(self, conversation.messages, offer, self._choice(offer.tools))
        logprobs = self.top_logprobs if self.top_logprobs or "message.output_text.logprobs" in self.include else None
        effort, omitted = conversation.effort or request.effort, (*conversation.omitted, *request.omitted)
        return replace(request, fit=self.truncation == "auto", effort=effort, omitted=omitted, logprobs=logprobs)

    def _choice(self, offered: Sequence[types.Tool]) -> types.ToolChoice:
        choice = self.tool_choice
        if isinstance(choice, str):
            return types.ToolChoice(choice)
        if choice.type == "allowed_tools":
            return types.ToolChoice(choice.mode, tuple(name for one in choice.tools for name in _names(one, offered)))
        if choice.type == "namespace" or not (names := _names(choice, offered)):
            raise cannot_force(choice.type)
        if len(names) > 1:
            raise InvalidRequest(f"Several namespaces have a tool {choice.name!r}; give `namespace`.", "tool_choice")
        return types.ToolChoice("named", tuple(names))


def _names(chosen: Chosen, offered: Sequence[types.Tool]) -> list[str]:
    """Returns the qualified names of the tools that `chosen` may mean."""
    if chosen.type == "namespace":
        return [tool.name for tool in offered if tool.namespace == chosen.name]
    if chosen.type in tools.ARGUMENTS:
        return [tool.name for tool in offered if tool.kind == chosen.type]
    if chosen.type not in ("function", "custom"):
        hosted_tools.checked(chosen.type, "tool_choice")
        return []
    exact = types.qualified(chosen.namespace, chosen.name)
    if chosen.namespace or any(tool.name == exact for tool in offered):
        return [exact]
    return [tool.name for tool in offered if tool.short_name == chosen.name] or [exact]
