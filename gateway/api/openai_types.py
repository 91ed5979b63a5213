"""What Chat Completions and Responses have in common."""

import json
from typing import Any, Literal

from pydantic import Field

from gateway import types
from gateway.api.base import KeyHeader
from gateway.api.errors import KINDS
from gateway.api.wire import Wire
from gateway.errors import GatewayError
from grammars import custom

KEY_HEADER = KeyHeader("Authorization", "Bearer")
Verbosity = Literal["low", "medium", "high"]


def error_body(error: GatewayError) -> dict[str, Any]:
    kind = KINDS.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def model_card(name: str, created: int) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": created, "owned_by": "surecall"}


class Named(Wire):
    name: str = Field(min_length=1, max_length=256)


class Function(Named):
    description: str | None = None
    parameters: Any = None

    def neutral(self, param: str) -> types.Tool:
        return types.Tool(self.name, self.description, self.parameters, f"{param}.parameters")


class Grammar(Wire):
    syntax: Literal["lark", "regex"] = "lark"
    definition: str | None = None


class InputFormat(Grammar):
    """Chat Completions nests the grammar's fields; Responses does not."""

    type: Literal["text", "grammar"] = "text"
    grammar: Grammar | None = None


class Custom(Named):
    description: str | None = None
    format: InputFormat = InputFormat()

    def neutral(self, param: str) -> types.Tool:
        """To the model, a custom tool is a function of one string."""
        given = self.format.grammar or self.format
        grammar = (given.syntax, given.definition or "") if self.format.type == "grammar" else None
        about = f"Text that matches this {grammar[0]} grammar:\n{grammar[1]}" if grammar else "Free text."
        schema = custom.SCHEMA | {"properties": {"input": {"type": "string", "description": about}}}
        return types.Tool(self.name, self.description, schema, f"{param}.format", custom=True, grammar=grammar)


def custom_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


def custom_input(call: types.Call) -> str:
    return str(json.loads(call.arguments)["input"])


def as_text(arguments: Any) -> str:
    """Some clients put an object where the protocol has its JSON text."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


class JsonSchema(Wire):
    description: str | None = None
    schema_: Any = Field(default={"type": "object"}, alias="schema")

    def answer(self, param: str) -> types.AnswerFormat:
        return types.AnswerFormat(self.schema_, f"{param}.schema", self.description)
