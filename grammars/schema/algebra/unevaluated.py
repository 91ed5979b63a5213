"""`unevaluatedProperties` and `unevaluatedItems`, as constraints on the keys and items that no subschema names."""

from collections.abc import Callable
from typing import Any

from grammars.schema.algebra.keywords import Numbering, term_of
from grammars.schema.algebra.shapes import ANYTHING, Array, Keyword, Number, Object, OtherKeys, Shape, String
from grammars.schema.normalize.dialect import Document


def unevaluated(
    node: dict[str, Any], document: Document, number: Numbering, note: Callable[[str], frozenset[str]]
) -> list[Shape]:
    """What only some branches evaluate counts as evaluated here, and is left to the validator."""
    sure, possible = _applied(node, document, certain=True), _applied(node, document, certain=False)
    array, obj = Array(), Object()
    if "unevaluatedProperties" in node:
        keys = _keys(node, possible)
        if keys is not None:
            others = OtherKeys(tuple((p, ANYTHING) for p in keys[1]), term_of(number(node["unevaluatedProperties"])))
            obj = Object(properties=tuple((key, ANYTHING) for key in keys[0]), others=frozenset({others}))
        if keys != _keys(node, sure):
            obj = obj.deferring(note("unevaluatedProperties"))
    if "unevaluatedItems" in node:
        length = _length(node, possible)
        contains = any("contains" in sub for sub in possible)
        if length is not None and not contains:
            array = Array(prefix=(ANYTHING,) * length, items=term_of(number(node["unevaluatedItems"])))
        if length != _length(node, sure) or contains:
            array = array.deferring(note("unevaluatedItems"))
    return [Keyword(), Number(), String(), array, obj]


def _applied(node: dict[str, Any], document: Document, certain: bool) -> list[dict[str, Any]]:
    found, pending = {id(node): node}, [node]
    while pending:
        current = pending.pop()
        reader_grammar = {
            key: value for key, value in current.items() if (key in ("$ref", "allOf") if certain else key != "not")
        }
        for sub in document.in_place(reader_grammar):
            if isinstance(sub, dict) and id(sub) not in found:
                found[id(sub)] = sub
                pending.append(sub)
    return list(found.values())


def _keys(top: dict[str, Any], applied: list[dict[str, Any]]) -> tuple[list[str], list[str]] | None:
    """The keys and patterns that `applied` evaluate; None for all keys."""
    if any("additionalProperties" in sub or ("unevaluatedProperties" in sub and sub is not top) for sub in applied):
        return None
    keys, patterns = (
        sorted({k for sub in applied for k in sub.get(kind, ())}) for kind in ("properties", "patternProperties")
    )
    return keys, patterns


def _length(top: dict[str, Any], applied: list[dict[str, Any]]) -> int | None:
    """How many leading items `applied` evaluate; None for all items."""
    if any("items" in sub or ("unevaluatedItems" in sub and sub is not top) for sub in applied):
        return None
    return max(len(sub.get("prefixItems", ())) for sub in applied)
