"""What Chat Completions and Responses have in common."""

import json
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from gateway import types
from gateway.api import tools, wire
from gateway.api.base import KeyHeader
from gateway.api.errors import KINDS
from gateway.api.placing import schema_in
from gateway.api.tools import Described
from gateway.api.wire import Wire
from gateway.errors import GatewayError
from grammars import custom

KEY_HEADER = KeyHeader("Authorization", "Bearer")


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = KINDS.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def model_card(name: str, created: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created, "owned_by": "surecall"}


class Grammar(Wire):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str | None = None


class InputFormat(Grammar):
    """Chat Completions nests the grammar's fields; Responses does not."""

    type: Literal["text", "grammar"] = "text"
    grammar: Grammar | None = None


class Custom(Described):
    format: InputFormat = Field(default_factory=InputFormat)


def custom_tool(entry: dict[str, Any], param: str) -> types.Tool:
    """To the model, a custom tool is a function of one string. Anthropic calls a plain function `custom`."""
    fields, param = tools.flattened(entry, "custom", param)
    if schema_in(fields, param):
        return tools.function(fields, param)
    spec = wire.validate(Custom, fields, param)
    given = spec.format.grammar or spec.format
    grammar = (given.syntax, given.definition or "") if spec.format.type == "grammar" else None
    about = f"Text that matches this {grammar[0]} grammar:\n{grammar[1]}" if grammar else "Free text."
    schema = custom.SCHEMA | {"properties": {"input": {"type": "string", "description": about}}}
    return replace(spec.tool(schema, f"{param}.format"), kind="custom", grammar=grammar)


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(call: types.Call) -> str:
    return str(json.loads(call.arguments)["input"])


def as_text(arguments: Any) -> str:
    """Some clients put an object where the protocol has its JSON text."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
