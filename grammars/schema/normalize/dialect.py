"""Pass 1: any draft or dialect becomes plain draft 2020-12, for the grammar and the validator alike.

The result holds only keywords that constrain a value, each in its proper form, and every `$ref`
names an entry of one flat `$defs`. For example, this mix of OpenAPI, draft 4 and Python:

    {"type": "int", "nullable": true, "minimum": 0, "exclusiveMinimum": true, "title": "Count"}

becomes the one entry of `$defs`:

    {"anyOf": [{"type": ["integer"], "exclusiveMinimum": 0}, {"type": ["null"]}]}
"""

import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from grammars.schema import limits
from grammars.schema.errors import SchemaError, child
from grammars.schema.normalize import regex
from grammars.schema.normalize.references import References, Subschema

Node = dict[str, Any] | bool
"""A normalized subschema."""
_Scope = dict[str, Subschema]
"""The dynamic anchors in force, by name."""

TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_TYPE_NAMES = {name: name for name in TYPES} | {
    **{"none": "null", "bool": "boolean", "int": "integer", "long": "integer", "float": "number", "double": "number"},
    **{"str": "string", "list": "array", "tuple": "array", "dict": "object"},
}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_SINGLE = ("not", "if", "then", "else", "contains", "propertyNames", "additionalProperties")
_UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
_DEFS = "#/$defs/"


@dataclass(frozen=True)
class Document:
    """A normalized schema."""

    definitions: list[Node]
    """The root, then each target of a reference."""
    pointers: dict[int, str]
    """Each node's JSON pointer in the original schema, by the node's `id`."""
    draft: int
    """The JSON Schema version that the original states: a draft's number, or else 2020."""

    def target(self, node: dict[str, Any]) -> Node:
        """Returns the definition that the `$ref` of `node` names."""
        return self.definitions[int(node["$ref"].removeprefix(_DEFS))]

    def in_place(self, node: dict[str, Any]) -> Iterator[Node]:
        """Yields the subschemas that apply to the same value as `node`."""
        if "$ref" in node:
            yield self.target(node)
        for keyword in ("allOf", "anyOf", "oneOf"):
            yield from node.get(keyword, ())
        yield from (node[keyword] for keyword in ("not", "if", "then", "else") if keyword in node)
        yield from node.get("dependentSchemas", {}).values()

    def as_schema(self) -> dict[str, Any]:
        return {"$ref": f"{_DEFS}0", "$defs": {str(index): node for index, node in enumerate(self.definitions)}}


def normalize(schema: Any) -> Document:
    """Returns `schema` as plain draft 2020-12. Raises `SchemaError` for what is not a schema."""
    return _Normalizer(schema).run()


class _Normalizer:
    """One run of `normalize`, which numbers and rewrites each definition as a reference first reaches it."""

    def __init__(self, schema: Any) -> None:
        self._references = References(schema)
        stated = isinstance(schema, dict) and re.search(r"draft-0(\d)", str(schema.get("$schema")))
        self._draft = int(stated[1]) if stated else 2020
        self._numbers: dict[tuple[str, frozenset[str]], int] = {}
        self._pending: deque[tuple[Subschema, _Scope]] = deque()
        self._nodes: list[dict[str, Any]] = []
        self._pointers: dict[int, str] = {}

    def run(self) -> Document:
        self._reference(self._references.root, {})
        definitions = []
        while self._pending:
            definitions.append(self._node(*self._pending.popleft()))
        document = Document(definitions, self._pointers, self._draft)
        self._check_reference_chains(document)
        return document

    def _reference(self, target: Subschema, scope: _Scope) -> str:
        scope = self._references.dynamic_anchors(target.base) | scope
        key = (target.pointer, frozenset(anchor.pointer for anchor in scope.values()))
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._pending.append((target, scope))
        return f"{_DEFS}{self._numbers[key]}"

    def _node(self, subschema: Subschema, scope: _Scope) -> Node:
        if isinstance(subschema.schema, bool):
            return subschema.schema
        if not isinstance(subschema.schema, dict):
            raise SchemaError(f"a schema is an object or a boolean, not {_kind(subschema.schema)}", subschema.pointer)
        if len(self._nodes) > limits.MAX_VALUES:
            raise SchemaError(f"references expand to more than {limits.MAX_VALUES:,} subschemas", subschema.pointer)
        scope = self._references.dynamic_anchors(subschema.base) | scope
        source = _Keywords(subschema)
        node: dict[str, Any] = {}
        if "$ref" not in source or self._draft > 7:  # older drafts ignore what stands beside a $ref
            node = _assertions(source)
            self._add_subschemas(node, source, scope)
        for keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
            if keyword in source:
                reference = {"$ref": self._reference(self._target(source, keyword, scope), scope)}
                if "$ref" in node:
                    node.setdefault("allOf", []).append(self._register(reference, subschema))
                else:
                    node |= reference
        if subschema.schema.get("nullable") is True or subschema.schema.get("x-nullable") is True:
            node = {"anyOf": [self._register(node, subschema), self._register({"type": ["null"]}, subschema)]}
        return self._register(node, subschema)

    def _register(self, node: dict[str, Any], subschema: Subschema) -> dict[str, Any]:
        self._nodes.append(node)
        self._pointers[id(node)] = subschema.pointer
        return node

    def _target(self, source: "_Keywords", keyword: str, scope: _Scope) -> Subschema:
        reference = source.get(keyword, str)
        target = self._references.resolve(reference, source.subschema, source.pointer(keyword))
        name = reference.partition("#")[2]
        anchor = self._references.dynamic_anchors(target.base).get(name)
        is_dynamic = keyword != "$ref" and anchor and anchor.schema is target.schema
        return scope.get(name, target) if is_dynamic else target

    def _add_subschemas(self, node: dict[str, Any], source: "_Keywords", scope: _Scope) -> None:
        def sub(*steps: str | int) -> Node:
            return self._node(source.subschema.at(*steps), scope)

        def each(keyword: str) -> list[Node]:
            return [sub(keyword, index) for index in range(len(source.get(keyword, list)))]

        node |= {keyword: sub(keyword) for keyword in (*_SINGLE, *_UNEVALUATED) if keyword in source}
        for keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
            if keyword in source and (branches := each(keyword)):
                node[keyword] = branches
        if isinstance(source.raw.get("items"), list):
            if prefix := each("items"):
                node["prefixItems"] = prefix
            if "additionalItems" in source:
                node["items"] = sub("additionalItems")
        elif "items" in source:
            node["items"] = sub("items")
        if "properties" in source:
            properties = source.get("properties", dict)
            node["properties"] = {name: sub("properties", name) for name in properties}
            flagged = [name for name, s in properties.items() if isinstance(s, dict) and s.get("required") is True]
            if flagged:
                node["required"] = list(dict.fromkeys(node.get("required", []) + flagged))
        if "patternProperties" in source:
            where = source.pointer("patternProperties")
            node["patternProperties"] = {
                _pattern(pattern, child(where, pattern)): sub("patternProperties", pattern)
                for pattern in source.get("patternProperties", dict)
            }
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needed in source.get(keyword, dict).items() if keyword in source else ():
                if isinstance(needed, list | str):
                    required = _names(needed, source.subschema.at(keyword, name))
                    then: Node = self._register({"required": required}, source.subschema)
                else:
                    then = sub(keyword, name)
                dependents = node.setdefault("dependentSchemas", {})
                if name in dependents:
                    then = self._register({"allOf": [dependents[name], then]}, source.subschema)
                dependents[name] = then

    def _check_reference_chains(self, document: Document) -> None:
        """Refuses too long a chain of references, and a cycle that consumes no property or item and so never ends."""
        graph = {id(n): [id(sub) for sub in document.in_place(n) if isinstance(sub, dict)] for n in self._nodes}
        depth: dict[int, int] = {}
        try:
            for node in TopologicalSorter(graph).static_order():
                depth[node] = 1 + max((depth[sub] for sub in graph[node]), default=0)
                if depth[node] > limits.MAX_COMBINATOR_DEPTH:
                    problem = f"more than {limits.MAX_COMBINATOR_DEPTH} references and combinators apply in a row"
                    raise SchemaError(problem, self._pointers[node])
        except CycleError as cycle:
            problem = "its $ref leads back to itself without passing through a property or an item"
            raise SchemaError(problem, self._pointers[cycle.args[1][0]]) from None


class _Keywords:
    """One schema's keywords. A null one counts as absent, as serializers write unset fields."""

    def __init__(self, subschema: Subschema) -> None:
        self.subschema = subschema
        self.raw: dict[str, Any] = subschema.schema

    def __contains__(self, keyword: str) -> bool:
        return self.raw.get(keyword) is not None

    def get(self, keyword: str, kind: type) -> Any:
        value = self.raw[keyword]
        if kind is dict and value == []:  # PHP and Lua write an empty map so
            return {}
        if not isinstance(value, kind):
            raise self.error(keyword, f"must be {_kind(kind())}, not {_kind(value)}")
        return value

    def number(self, keyword: str) -> int | float:
        value = self.raw[keyword]
        if isinstance(value, str):  # protobuf's JSON quotes 64-bit integers
            with suppress(ValueError):
                value = int(value) if value.lstrip("-").isdecimal() else float(value)
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 2**1024:
            raise self.error(keyword, f"must be a finite number, not {value!r:.40}")
        return value

    def count(self, keyword: str) -> int:
        value = self.number(keyword)
        if value < 0 or value != int(value):
            raise self.error(keyword, "must be a whole number, 0 or more")
        return min(int(value), 2**53)

    def pointer(self, keyword: str) -> str:
        return child(self.subschema.pointer, keyword)

    def error(self, keyword: str, problem: str) -> SchemaError:
        return SchemaError(f"`{keyword}` {problem}", self.pointer(keyword))


def _assertions(source: _Keywords) -> dict[str, Any]:
    """Returns the keywords that hold no subschema, in their proper form."""
    node: dict[str, Any] = {key: source.count(key) for key in (*_COUNTS, "minContains", "maxContains") if key in source}
    if "type" in source and (types := _types(source)):
        node["type"] = types
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        flag = source.raw.get(exclusive)
        if bound in source:
            node[exclusive if flag is True else bound] = source.number(bound)
        if exclusive in source and not isinstance(flag, bool):
            node[exclusive] = source.number(exclusive)
    if "multipleOf" in source:
        node["multipleOf"] = source.number("multipleOf")
        if node["multipleOf"] <= 0:
            raise source.error("multipleOf", "must be above 0")
    if "pattern" in source:
        node["pattern"] = _pattern(source.get("pattern", str), source.pointer("pattern"))
    if isinstance(source.raw.get("format"), str):
        node["format"] = source.raw["format"]
    if "uniqueItems" in source and source.get("uniqueItems", bool):
        node["uniqueItems"] = True
    if "required" in source and not isinstance(source.raw["required"], bool):
        node["required"] = _names(source.raw["required"], source.subschema.at("required"))
    if "enum" in source:
        node["enum"] = source.get("enum", list)
    if "const" in source.raw:
        node["const"] = source.raw["const"]
    for keyword in ("enum", "const"):
        if not _finite(node.get(keyword)):
            raise source.error(keyword, "holds a number that JSON cannot write")
    return node


def _types(source: _Keywords) -> list[str]:
    stated = source.raw["type"]
    names = [str(name).lower() for name in (stated if isinstance(stated, list) else [stated])]
    if "any" in names or "type_unspecified" in names:
        return []
    if unknown := [name for name in names if name not in _TYPE_NAMES]:
        raise source.error("type", f"cannot be {unknown[0]!r:.40}; the types are {', '.join(TYPES)}")
    return list(dict.fromkeys(_TYPE_NAMES[name] for name in names))


def _names(value: Any, subschema: Subschema) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise SchemaError("must be an array of property names", subschema.pointer)
    return list(dict.fromkeys(names))


def _pattern(source: str, pointer: str) -> str:
    try:
        return regex.standardize(source)
    except regex.PatternError as error:
        raise SchemaError(f"not a usable regular expression: {error}", pointer) from None


def _finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _kind(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}
    return kinds.get(type(value), "a number")
