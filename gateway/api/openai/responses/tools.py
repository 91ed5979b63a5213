"""The kinds of tool in a Responses request, and the item by which each is called."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gateway.api import exact_json, wire
from gateway.api.openai.common import custom_tool
from gateway.api.parsing import builtin_tools, tools
from gateway.api.parsing.tools import Named, Offer
from gateway.types import Call, Tool, qualified

ARGUMENTS = {"shell": "action", "local_shell": "action", "apply_patch": "operation", "tool_search": "arguments"}
"""The field of a call's item that holds its arguments as an object, for each tool that is named for its kind."""

_FIXED: dict[str, dict[str, Any]] = {"shell": {"environment": None}, "tool_search": {"execution": "client"}}


class Namespace(Named):
    """A named group of tools."""

    description: str = ""
    tools: list[dict[str, Any]]


def read(entries: Sequence[dict[str, Any]], within: str) -> Offer:
    """Returns the offer that a list of tools makes. `within` is where the request holds that list."""
    offer = Offer()
    for index, entry in enumerate(entries):
        param, kind = f"{within}[{index}]", str(entry.get("type") or "function")
        if kind == "function":
            offer.tools.append(tools.function(entry, param))
        elif kind == "custom":
            offer.tools.append(custom_tool(entry, param))
        elif kind == "namespace":
            group = wire.validate(Namespace, entry, param)
            inner = read(group.tools, f"{param}.tools")
            offer.tools += _within(group, inner.tools)
            offer.hosted += inner.hosted
        elif kind == "tool_search" and entry.get("execution") == "client":
            offer.tools.append(replace(tools.function(entry | {"name": kind}, param), kind=kind))
        elif kind in builtin_tools.OPENAI and not _runs_in_container(entry):
            description, schema = builtin_tools.OPENAI[kind]
            offer.tools.append(Tool(kind, description + _skills(entry), schema, param, kind=kind))
        else:
            offer.hosted.append(kind)
    return offer


def _within(group: Namespace, members: list[Tool]) -> Iterator[Tool]:
    """Yields a namespace's tools under qualified names. The first that is not deferred carries its description."""
    first = min(members, key=lambda tool: tool.deferred, default=None)
    for tool in members:
        about = "\n".join(filter(None, (group.description if tool is first else "", tool.description)))
        yield replace(tool, name=qualified(group.name, tool.name), namespace=group.name, description=about)


def _runs_in_container(entry: dict[str, Any]) -> bool:
    environment = entry.get("environment")
    return isinstance(environment, dict) and environment.get("type") != "local"


def _skills(entry: dict[str, Any]) -> str:
    match entry:
        case {"environment": {"skills": [_, *_] as skills}}:
            return f" Each of these skills has its instructions in SKILL.md: {json.dumps(skills, ensure_ascii=False)}"
    return ""


def names(tool: Tool) -> dict[str, str]:
    """Returns the fields by which a call's item names its tool."""
    return {"name": tool.short_name} | ({"namespace": tool.namespace} if tool.namespace else {})


def own_item(tool: Tool, call: Call) -> dict[str, Any]:
    """Returns the fields of the item that calls a tool that is named for its kind."""
    arguments = exact_json.loads(call.arguments)
    if tool.kind == "local_shell":
        arguments = {"type": "exec", "env": {}} | arguments
    item = {"type": f"{tool.kind}_call", "call_id": call.id, ARGUMENTS[tool.kind]: arguments}
    return item | _FIXED.get(tool.kind, {})
