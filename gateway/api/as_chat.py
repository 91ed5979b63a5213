"""Writes a neutral request as a Chat Completions body, the form in which a case holds one."""

import re
from typing import Any

from gateway.types import ANY_OBJECT, AnswerFormat, Call, Message, Request, Tool, ToolChoice


def request(model: str, given: Request) -> dict[str, Any]:
    """Returns the Chat Completions body for a neutral request."""
    prefill = [{"role": "assistant", "content": given.prefill, "prefix": True}] if given.prefill else []
    optional = {
        "tools": list(map(tool, given.tools)),
        "stop": list(given.stop),
        "max_tokens": given.max_tokens,
        "reasoning_effort": given.effort,
        "chat_template_kwargs": given.template_variables,
    }
    return {
        "model": model,
        "messages": [*map(_message, given.messages), *prefill],
        "tool_choice": _choice(given.choice),
        "parallel_tool_calls": given.parallel,
        **{name: value for name, value in optional.items() if value},
        **({} if given.thinking_budget is None else {"thinking_budget": given.thinking_budget}),
        **({} if given.store else {"store": False}),
        **(_answer(given.answer) if given.answer else {}),
        **given.sampling.model_dump(exclude_unset=True),
    }


def tool(given: Tool) -> dict[str, Any]:
    """Returns the entry of Chat Completions' `tools` for a neutral tool."""
    fields: dict[str, Any] = {"name": given.name} | ({"description": given.description} if given.description else {})
    if given.kind != "custom":
        schema = {} if given.parameters is None else {"parameters": given.parameters}
        return {"type": "function", "function": fields | schema}
    if given.grammar:
        syntax, definition = given.grammar
        fields["format"] = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return {"type": "custom", "custom": fields}


def _message(given: Message) -> dict[str, Any]:
    optional = {"tool_calls": list(map(_call, given.calls)), "tool_call_id": given.call_id, "name": given.name}
    optional["reasoning_content"] = given.reasoning
    return {"role": given.role, "content": _content(given)} | {name: v for name, v in optional.items() if v}


def _call(given: Call) -> dict[str, Any]:
    return {"id": given.id, "type": "function", "function": {"name": given.name, "arguments": given.arguments}}


def _content(given: Message) -> str | list[dict[str, Any]]:
    images = {image.mark: {"type": "image_url", "image_url": {"url": image.source}} for image in given.pictures}
    if not images:
        return given.text
    pieces = filter(None, re.split(f"({'|'.join(map(re.escape, images))})", given.text))
    return [images.get(piece) or {"type": "text", "text": piece} for piece in pieces]


def _choice(given: ToolChoice) -> str | dict[str, Any]:
    if given.names is None:
        return given.mode
    named = [{"type": "function", "function": {"name": name}} for name in given.names]
    if given.mode == "named":
        return named[0]
    return {"type": "allowed_tools", "allowed_tools": {"mode": given.mode, "tools": named}}


def _answer(given: AnswerFormat) -> dict[str, Any]:
    if given.grammar:
        syntax, definition = given.grammar
        return {"structured_outputs": {"regex" if syntax == "regex" else "grammar": definition}}
    if given.schema == ANY_OBJECT:
        return {"response_format": {"type": "json_object"}}
    about = {"description": given.description} if given.description else {}
    named = {"name": given.name or "answer", "schema": given.schema, **about}
    return {"response_format": {"type": "json_schema", "json_schema": named}}
