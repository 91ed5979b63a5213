"""Reads a request's tools, and works out which of them the model is offered."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import Field

from gateway.api import wire
from gateway.api.parsing.find_schema import schema_in
from gateway.api.wire import WireModel
from gateway.errors import Unsupported
from gateway.types import Message, Omission, Tool, ToolChoice

_ABOUT_ENTRIES = (
    "Each function has a `name`, a `description` and a JSON Schema, in the form of any of the chat APIs or of MCP. "
    "Every call that is sent validates against that schema."
)
Entries = Annotated[list[dict[str, Any]], Field(description=_ABOUT_ENTRIES)]


class Named(WireModel):
    """An object that names a tool."""

    name: str = Field(min_length=1, max_length=256)


class Described(Named):
    """The fields that any kind of tool may have."""

    description: str | None = None
    defer_loading: bool = False
    eager_input_streaming: bool | None = None
    input_examples: Any = None
    output_schema: Any = None

    def to_tool(self, schema: Any, param: str) -> Tool:
        """Returns the neutral tool. Its examples and output schema join its description, which templates show."""
        about = self.description
        for label, value in (("Examples of arguments", self.input_examples), ("It returns", self.output_schema)):
            if value:
                about = f"{about or ''}\n{label}: {json.dumps(value, ensure_ascii=False)}".lstrip()
        return Tool(self.name, about, schema, param, deferred=self.defer_loading, eager=self.eager_input_streaming)


def flattened(entry: dict[str, Any], kind: str, param: str) -> tuple[dict[str, Any], str]:
    """Returns a tool's fields at one level, and where the request holds them.

    Chat Completions nests a tool's fields under its kind, and the other APIs do not. Clients mix these up.
    """
    if not isinstance(inner := entry.get(kind), dict):
        return entry, param
    return entry | {key: value for key, value in inner.items() if value is not None}, f"{param}.{kind}"


def function(entry: dict[str, Any], param: str) -> Tool:
    """Returns the function tool that an entry describes, in any API's spelling."""
    fields, param = flattened(entry, "function", param)
    described = wire.validate(Described, fields, param)
    schema, where = schema_in(fields, param) or (None, f"{param}.parameters")
    return described.to_tool(schema, where)


@dataclass
class Offer:
    """The tools that a request offers, as its conversation adds to them and reveals them."""

    tools: list[Tool] = field(default_factory=list)
    hosted: list[str] = field(default_factory=list)
    """The kinds of the tools that only a vendor's servers can run."""
    removed: set[str] = field(default_factory=set)
    """The names of the tools that the conversation has taken back."""

    def load(self, tools: Iterable[Tool]) -> None:
        """Adds tools that the conversation brings in. A later definition replaces an earlier one."""
        known = {tool.name for tool in self.tools if not (tool.deferred or tool.is_found)}
        loaded = {tool.name: replace(tool, deferred=False, is_found=tool.name not in known) for tool in tools}
        self.tools = [tool for tool in self.tools if tool.name not in loaded] + list(loaded.values())

    def reveal(self, names: Sequence[str]) -> None:
        """Stops deferring the tools that a search has found."""
        if found := set(names):
            self.tools = [
                replace(tool, deferred=False, is_found=True) if tool.deferred and tool.name in found else tool
                for tool in self.tools
            ]

    def resolve(self, choice: ToolChoice, messages: Sequence[Message]) -> tuple[tuple[Tool, ...], list[Omission]]:
        """Returns the tools that the model may know of, and an omission for each of the others."""
        if self.hosted and not self.tools and choice.mode != "none":
            raise Unsupported(
                f"This server runs no tools, and the request has only hosted ones, such as {self.hosted[0]!r:.40}. "
                "The model would make up their results.",
                "tools",
            )
        hidden = self._hidden(choice, messages)
        omitted = [Omission("hosted_tools", kind) for kind in self.hosted]
        omitted += (Omission("deferred_tools") for _ in hidden)
        return tuple(tool for tool in self.tools if tool.name not in hidden), omitted

    def _hidden(self, choice: ToolChoice, messages: Sequence[Message]) -> set[str]:
        """Returns the names of the deferred tools that stay hidden.

        Where no search of the client's can bring them in, all count as offered, and tool selection may choose.
        """
        deferred = {tool.name for tool in self.tools if tool.deferred}
        if not deferred or len(deferred) == len(self.tools) or any("tool_search" in kind for kind in self.hosted):
            return set()
        return deferred.difference(choice.names or (), (call.name for message in messages for call in message.calls))


def cannot_force(hosted: str) -> Unsupported:
    """Returns the error for a `tool_choice` that names a hosted tool."""
    message = f"tool_choice forces the hosted tool {hosted!r:.40}, but this server runs no tools."
    return Unsupported(message, "tool_choice")
