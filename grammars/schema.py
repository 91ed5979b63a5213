"""A JSON Schema as a grammar and a validator."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jsonschema_rs
from llguidance import LLMatcher

from grammars.lark import program


class SchemaError(ValueError):
    """The schema cannot be used."""


@dataclass(frozen=True, eq=False)
class CompiledSchema:
    root: str
    rules: Mapping[str, str]
    validator: jsonschema_rs.Validator

    @property
    def lark(self) -> str:
        return program(self.root, self.rules)

    def violation(self, text: str) -> str | None:
        """Why `text` is not a valid instance, or None if it is one."""
        try:
            self.validator.validate(json.loads(text))
        except ValueError as error:
            return str(error).partition("\n")[0]
        return None


def compile_schema(schema: Any) -> CompiledSchema:
    try:
        validator = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)
    except ValueError as error:
        raise SchemaError(str(error).partition("\n")[0]) from None
    options = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
    body = "%json " + json.dumps({**schema, "x-guidance": options})
    root = "json_" + hashlib.sha256(body.encode()).hexdigest()[:16]
    compiled = CompiledSchema(root, {root: body}, validator)
    if problem := LLMatcher.validate_grammar(compiled.lark):
        raise SchemaError(problem.partition("\n")[0])
    return compiled


def compile_arguments(schema: Any) -> CompiledSchema:
    closed = {"additionalProperties": False} if not schema or "properties" in schema else {}
    return compile_schema({"type": "object", **closed, **(schema or {})})
