"""Shows a model its tools, with whatever its template would drop of their schemas."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from gateway.types import Tool
from grammars.formats import CallFormat
from grammars.formats.rendering import write_calls

_TEXT = {"type": "string", "description": "about"}
_RECORD = {"type": "object", "description": "about", "properties": {"inner": _TEXT | {"description": "probeneedle"}}}
KEYWORD_PROBES: dict[str, dict[str, Any]] = {
    "description": _TEXT | {"description": "probeneedle"},
    "enum": _TEXT | {"enum": ["probeneedle"]},
    "default": _TEXT | {"default": "probeneedle"},
    "pattern": _TEXT | {"pattern": "probeneedle"},
    "properties": _RECORD,
    "items": {"type": "array", "description": "about", "items": _RECORD},
    "anyOf": {"description": "about", "anyOf": [_RECORD, {"type": "null"}]},
    "$ref": {"description": "about", "$ref": "#/$defs/record"},
}
"""A parameter for each keyword. If the prompt holds `probeneedle`, the template shows that keyword."""
_PLAIN = frozenset({"type", "required", "title", "$schema", "strict"})
"""The keywords that every template shows, or that tell a model nothing."""

EXAMPLE_ARGUMENTS = {"argument": "value"}
"""The arguments of the call that a model is shown if its template shows none."""


def probe_schema(keyword: str) -> dict[str, Any]:
    """Returns a tool's parameters that test whether a template shows `keyword`."""
    definitions = {"$defs": {"record": _RECORD}} if keyword == "$ref" else {}
    return {"type": "object", "properties": {"keyone": KEYWORD_PROBES[keyword]}, **definitions}


def function(tool: Tool, shown: Collection[str] | None) -> dict[str, Any]:
    """Returns a tool's definition, whose description holds what the template would drop of its schema.

    `shown` holds the keywords that the template shows. With None it shows all.
    """
    parameters, about = tool.parameters or {"type": "object", "properties": {}}, tool.description or ""
    if shown is not None and isinstance(parameters, dict) and (dropped := _dropped(parameters, shown)):
        about = f"{about} More on its parameters, as JSON Schema: {json.dumps(dropped, ensure_ascii=False)}".lstrip()
    return {"name": tool.name, "description": about, "parameters": parameters}


def tool_prompt(functions: list[dict[str, Any]], format_: CallFormat) -> str:
    """Returns the system prompt that lists the tools and shows a call, for a template that takes no tools."""
    listing = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    example = write_calls(format_, [("tool_name", EXAMPLE_ARGUMENTS)]).strip()
    return (
        f"You can call these tools:\n{listing}\n\nTo call a tool, write exactly this form:\n{example}\n"
        "The result comes in the next message. If no tool is needed, answer directly."
    )


def _dropped(schema: dict[str, Any], shown: Collection[str]) -> dict[str, Any]:
    """Returns the parameters that the template would not show whole, and all beside them, such as `$defs`."""
    properties = schema.get("properties")
    members = properties if isinstance(properties, dict) else {}
    unseen = {name: member for name, member in members.items() if not _is_shown(member, shown)}
    beside = {key: value for key, value in schema.items() if key != "properties" and not _is_plain(key, value)}
    return ({"properties": unseen} if unseen else {}) | beside


def _is_shown(schema: Any, shown: Collection[str]) -> bool:
    if not isinstance(schema, dict):
        return True
    for key, value in schema.items():
        if _is_plain(key, value) or (key == "items" and value in ({"type": "string"}, {"type": "number"})):
            continue
        if key not in shown or not all(_is_shown(part, shown) for part in _subschemas(key, value)):
            return False
    return True


def _subschemas(key: str, value: Any) -> Iterable[Any]:
    match key, value:
        case "properties", dict():
            return list(value.values())
        case "anyOf" | "items", list():
            return list(value)
        case "items", _:
            return [value]
    return []


def _is_plain(key: str, value: Any) -> bool:
    return key in _PLAIN or (key == "additionalProperties" and value is False)
