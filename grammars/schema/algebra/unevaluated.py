"""`unevaluatedProperties` and `unevaluatedItems`, as constraints on the keys and items that no subschema names."""

from typing import Any

from grammars.schema.algebra.keywords import Deferral, Numbering, term_of
from grammars.schema.algebra.shapes import ANYTHING, Array, Keyword, Number, Object, OtherKeys, Shape, String
from grammars.schema.normalize.dialect import Document


def unevaluated(node: dict[str, Any], document: Document, number: Numbering, deferral: Deferral) -> list[Shape]:
    """Returns the shapes that the two keywords of `node` admit.

    What only some branches evaluate counts as evaluated here, and is left to the validator.
    """
    sure, possible = _applied(node, document, certain=True), _applied(node, document, certain=False)
    array, obj = Array(), Object()
    if "unevaluatedProperties" in node:
        keys = _keys(node, possible)
        if keys is not None:
            others = OtherKeys(tuple((p, ANYTHING) for p in keys[1]), term_of(number(node["unevaluatedProperties"])))
            obj = Object(properties=tuple((key, ANYTHING) for key in keys[0]), others=frozenset({others}))
        if keys != _keys(node, sure):
            obj = obj.deferring(deferral("unevaluatedProperties"))
    if "unevaluatedItems" in node:
        length = _length(node, possible)
        contains = any("contains" in sub for sub in possible)
        if length is not None and not contains:
            array = Array(prefix=(ANYTHING,) * length, items=term_of(number(node["unevaluatedItems"])))
        if length != _length(node, sure) or contains:
            array = array.deferring(deferral("unevaluatedItems"))
    return [Keyword(), Number(), String(), array, obj]


def _applied(node: dict[str, Any], document: Document, certain: bool) -> list[dict[str, Any]]:
    """Returns `node` and the subschemas that may apply to its value, or with `certain` those that always do."""
    found, pending = {id(node): node}, [node]
    while pending:
        current = pending.pop()
        followed = current.keys() & {"$ref", "allOf"} if certain else current.keys() - {"not"}
        for sub in document.in_place({key: current[key] for key in followed}):
            if isinstance(sub, dict) and id(sub) not in found:
                found[id(sub)] = sub
                pending.append(sub)
    return list(found.values())


def _keys(top: dict[str, Any], applied: list[dict[str, Any]]) -> tuple[list[str], list[str]] | None:
    """Returns the keys and patterns that `applied` evaluate, or None for all keys."""
    if any("additionalProperties" in sub or ("unevaluatedProperties" in sub and sub is not top) for sub in applied):
        return None
    keys = {key for sub in applied for key in sub.get("properties", ())}
    patterns = {pattern for sub in applied for pattern in sub.get("patternProperties", ())}
    return sorted(keys), sorted(patterns)


def _length(top: dict[str, Any], applied: list[dict[str, Any]]) -> int | None:
    """Returns how many leading items `applied` evaluate, or None for all items."""
    if any("items" in sub or ("unevaluatedItems" in sub and sub is not top) for sub in applied):
        return None
    return max(len(sub.get("prefixItems", ())) for sub in applied)
