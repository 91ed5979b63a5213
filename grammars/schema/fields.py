"""Finds what a schema says of one part of a value, so that a repair can ask for that part alone."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jsonschema_rs

from grammars.schema.errors import steps
from grammars.schema.normalize.dialect import Document, Node, normalize
from grammars.schema.validator import distance

POLICY = "x-surecall-repair"
"""The annotation by which a schema says how a value, and all within it, may be repaired."""


@dataclass(frozen=True, kw_only=True)
class Field:
    """One place in a value, with what its schema says of it. The value need not have anything there."""

    pointer: str = ""
    name: str
    """The nearest key on the way to it."""
    schema: dict[str, Any] = field(default_factory=dict)
    """What may stand there. Its references are to the `$defs` of the whole value's `Validator.schema`."""
    is_optional: bool = False
    """Whether it is a key that may be left out."""
    takes_null: bool = False
    has_own_form: bool = False
    """Whether it has an enum, a pattern or a format, so that few texts fit it."""
    description: str = ""
    pattern: str = ""
    default: str | None = None
    """The schema's `const` or `default`, as JSON."""
    policy: str | None = None
    """The nearest `POLICY` annotation at it or above it."""


def find_fields(schema: Any, text: str, pointers: Sequence[str]) -> list[Field]:
    """Returns the fields at `pointers` in the JSON `text`. Of a union, the branch that is closest to the value counts.

    A hostile schema can make this run for long.
    """
    finder, value = _Finder(schema), json.loads(text)
    return [finder.field(value, pointer) for pointer in pointers]


class _Finder:
    """Follows a pointer through a normalized schema, and reads the annotations from the original."""

    def __init__(self, schema: Any) -> None:
        self._original = schema or {}
        self._document: Document = normalize(self._original)
        self._definitions = self._document.as_schema()["$defs"]

    def field(self, value: Any, pointer: str) -> Field:
        nodes, name, is_optional, policy = self._document.definitions[:1], "", False, None
        for step in steps(pointer):
            applying = list(self._applying(nodes, value))
            policy = self._annotation(applying, POLICY) or policy
            if isinstance(value, list) and step.isdecimal():
                nodes = [part for node in applying for part in _item(node, int(step))]
                value, is_optional = value[int(step)] if int(step) < len(value) else None, False
            else:
                nodes = [part for node in applying for part in _member(node, step)]
                is_optional = not any(step in node.get("required", ()) for node in applying)
                value, name = value.get(step) if isinstance(value, dict) else None, step
        possible = list(self._possible(nodes))
        default = self._annotation(possible, "const") or self._annotation(possible, "default")
        schema = {"allOf": nodes or [True]}
        return Field(
            pointer=pointer,
            name=name,
            schema=schema,
            is_optional=is_optional,
            takes_null=not self._errors(schema, None),
            has_own_form=any(key in node for node in possible for key in ("enum", "const", "pattern", "format")),
            description=str(self._annotation(possible, "description") or ""),
            pattern=next((node["pattern"] for node in possible if "pattern" in node), ""),
            default=None if default is None else json.dumps(default),
            policy=self._annotation(possible, POLICY) or policy,
        )

    def _applying(self, nodes: Sequence[Node], value: Any) -> Iterator[dict[str, Any]]:
        """Yields `nodes`, and the subschemas by which they constrain this same `value`."""
        for node in nodes:
            if isinstance(node, bool):
                continue
            yield node
            inner = [*node.get("allOf", ()), *([self._document.target(node)] if "$ref" in node else ())]
            for union in filter(None, (node.get("anyOf"), node.get("oneOf"))):
                inner.append(min(union, key=lambda branch: distance(self._errors(branch, value), depth=0)))
            if "if" in node:
                inner.append(node.get("else" if self._errors(node["if"], value) else "then", True))
            if isinstance(value, dict):
                inner += (part for key, part in node.get("dependentSchemas", {}).items() if key in value)
            yield from self._applying(inner, value)

    def _possible(self, nodes: Sequence[Node]) -> Iterator[dict[str, Any]]:
        """Yields `nodes`, and their subschemas for the same value in every branch."""
        for node in nodes:
            if isinstance(node, dict):
                yield node
                yield from self._possible(list(self._document.in_place(node)))

    def _annotation(self, nodes: Sequence[dict[str, Any]], keyword: str) -> Any:
        for node in nodes:
            try:
                return reduce(_part, steps(self._document.pointers[id(node)]), self._original)[keyword]
            except (LookupError, TypeError, ValueError):  # it has none, or it is part of a meta-schema
                continue
        return None

    def _errors(self, node: Node, value: Any) -> list[jsonschema_rs.ValidationError]:
        schema = {"allOf": [node], "$defs": self._definitions}
        return list(jsonschema_rs.Draft202012Validator(schema, validate_formats=True, offline=True).iter_errors(value))


def _part(value: Any, step: str) -> Any:
    return value[int(step) if isinstance(value, list) else step]


def _item(node: dict[str, Any], index: int) -> list[Node]:
    return node.get("prefixItems", [])[index : index + 1] or [node.get("items", True)]


def _member(node: dict[str, Any], key: str) -> list[Node]:
    listed = [node["properties"][key]] if key in node.get("properties", ()) else []
    listed += (part for pattern, part in node.get("patternProperties", {}).items() if _matches(pattern, key))
    return listed or [node.get("additionalProperties", True)]


def _matches(pattern: str, key: str) -> bool:
    return jsonschema_rs.is_valid({"pattern": pattern}, key)
