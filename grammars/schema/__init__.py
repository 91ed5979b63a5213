"""Compiles a JSON Schema to a grammar and a validator, in three passes: `normalize`, `algebra`, `emit`."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra.combinators import Algebra
from grammars.schema.algebra.keywords import term_of
from grammars.schema.algebra.shapes import Shape
from grammars.schema.emit.layouts import Layouts
from grammars.schema.emit.lenient import Mode
from grammars.schema.emit.lenient_writer import LenientWriter
from grammars.schema.emit.rules import StringWriter, depth
from grammars.schema.emit.writer import Writer
from grammars.schema.errors import SchemaError, Unsatisfiable
from grammars.schema.normalize import dialect
from grammars.schema.notation import JSON, Notation
from grammars.schema.outline import Outline
from grammars.schema.validator import Validator

__all__ = ["CompiledSchema", "SchemaError", "Unsatisfiable", "Validator", "compile_arguments", "compile_schema"]


@dataclass(frozen=True, eq=False)
class CompiledSchema:
    """A schema as a grammar, which masks what a model writes, and a validator, which checks the result."""

    root: str
    rules: Mapping[str, str]
    deferred: tuple[str, ...]
    """The constraints that only the validator checks, each as `#/pointer: what`."""
    validator: Validator
    types: Mapping[str | None, frozenset[type[Shape]]]
    """Where a notation writes strings raw: the kinds of value that each argument can have."""
    outline: Outline
    mode: Mode
    reader_grammar: "CompiledSchema | None" = None
    """A cheap grammar that allows more, for a reader to follow in this one's place. The validator has the rest."""

    @property
    def lark(self) -> str:
        """llguidance Lark for one JSON value."""
        return lark.program(self.root, self.rules)


def compile_schema(schema: Any, mode: Mode = "exact") -> CompiledSchema:
    """Returns the grammar and the validator of a JSON value.

    It raises `SchemaError` for what is not a schema, and `Unsatisfiable` for one that no value matches.
    The `lenient` grammar fixes only markup and constants, and leaves the rest to the validator.
    """
    return _compile(schema, JSON, mode, arguments=False)


def compile_arguments(
    schema: Any, notation: Notation = JSON, strings: tuple[str, StringWriter] | None = None, mode: Mode = "exact"
) -> CompiledSchema:
    """As `compile_schema`, for a tool: the value is an object, and takes no keys that the schema does not mention.

    None, `{}` and an object with empty `properties` all mean that the tool takes no arguments.
    `strings` is for custom tools: a name for the grammar of their input, and what writes it.
    """
    return _compile(
        {"properties": {}} if schema in (None, {}, []) else schema, notation, mode, arguments=True, strings=strings
    )


def _compile(
    schema: Any, notation: Notation, mode: Mode, arguments: bool, strings: tuple[str, StringWriter] | None = None
) -> CompiledSchema:
    size = limits.measure(schema)
    document = dialect.normalize(schema)
    text = json.dumps(document.as_schema() | ({"type": "object"} if arguments else {}), ensure_ascii=False)
    identity = f"{document.draft}{mode}{arguments}{strings and strings[0]}{text}"
    try:
        prefix = "s" + hashlib.sha256(identity.encode()).hexdigest()[:16]
    except UnicodeEncodeError:
        raise SchemaError("the schema holds half of a surrogate pair") from None
    algebra = Algebra(document, size)
    root = algebra.root
    if arguments:
        closed = {"additionalProperties": False} if _takes_no_arguments(document.definitions[0]) else {}
        root |= term_of(algebra.number({"type": ["object"], **closed}))
    whole_floats = mode == "lenient" or (not arguments and document.draft > 4)
    for room in (math.inf, limits.MAX_RULE_DEPTH // 4, 2):
        layouts = Layouts(algebra, root, notation, arguments, whole_floats, room)
        if mode == "exact":
            grammar = Writer(layouts, prefix, notation).write(strings[1] if strings else None)
        else:
            grammar = LenientWriter(layouts, prefix, notation).write(arguments)
        if depth(grammar.root, grammar.rules, prefix) < limits.MAX_RULE_DEPTH:
            break
    check = Validator(text)
    return CompiledSchema(grammar.root, grammar.rules, grammar.deferred, check, grammar.types, grammar.outline, mode)


def _takes_no_arguments(root: dialect.Node) -> bool:
    if not isinstance(root, dict) or root.get("required"):
        return False
    return root.get("properties") == {} and root.keys() <= {"type", "properties", "required"}
