"""Tells a Messages request from one of Chat Completions, where no route says which it is."""

from typing import Any

from gateway.api.parsing import hosted_tools

_OWN_FIELDS = {"system", "stop_sequences", "output_config", "mcp_servers", "context_management", "anthropic_version"}
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "document", "search_result")
_SHARED_FIELDS = {"model", "messages", "max_tokens", "stream", "temperature", "top_p", "top_k", "metadata", "thinking"}


def recognises(data: dict[str, Any]) -> bool:
    """Returns whether a body is this API's. It looks only where the APIs differ, and never into a schema or a text."""
    messages, tools = _objects(data.get("messages")), _objects(data.get("tools"))
    if not messages or any("function" in tool for tool in tools) or any(map(_is_openais, messages)):
        return False
    blocks = [block for message in messages for block in _objects(message.get("content"))]
    choice = data.get("tool_choice")
    return (
        any(data.get(name) is not None for name in _OWN_FIELDS)
        or any("input_schema" in tool or _is_dated(tool) for tool in tools)
        or any(block.get("type") in _OWN_BLOCKS or "source" in block for block in blocks)
        or (isinstance(choice, dict) and choice.get("type") in ("auto", "any", "tool", "none"))
        or (_fits_both(data, messages) and (messages[-1].get("role") == "assistant" or _names_claude(data)))
    )


def _objects(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _is_openais(message: dict[str, Any]) -> bool:
    return message.get("role") in ("developer", "tool", "function") or bool(message.get("tool_calls"))


def _is_dated(tool: dict[str, Any]) -> bool:
    kind = str(tool.get("type"))
    return hosted_tools.undated(kind) != kind


def _fits_both(data: dict[str, Any], messages: list[dict[str, Any]]) -> bool:
    """Returns whether Anthropic's own server would take a body that has none of its own fields."""
    is_plain = all(message.keys() <= {"role", "content"} and message.get("role") != "system" for message in messages)
    has_url = any("image_url" in block for message in messages for block in _objects(message.get("content")))
    return "max_tokens" in data and data.keys() <= _SHARED_FIELDS and is_plain and not has_url


def _names_claude(data: dict[str, Any]) -> bool:
    return str(data.get("model")).lower().startswith("claude")
