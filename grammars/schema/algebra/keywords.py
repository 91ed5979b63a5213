"""What one schema's own keywords admit and refuse, as shapes. Combinators are left to `combinators`."""

import json
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from grammars.schema.algebra.shapes import (
    ANYTHING,
    NOTHING,
    Array,
    Contains,
    Keyword,
    Number,
    Object,
    OtherKeys,
    Shape,
    String,
    Term,
)
from grammars.schema.emit.scalars import string_formats
from grammars.schema.normalize import regex
from grammars.schema.normalize.dialect import TYPES, Node

Numbering = Callable[[Node], int]
"""A function that gives a subschema its number in a `Term`."""
Deferral = Callable[[str], frozenset[str]]
"""A function that gives the `deferred` entry for a keyword that no shape can express."""

_ONE = Fraction(1)
_TRUTHS = frozenset({"true", "false"})
_OTHER_KEYS = ("additionalProperties", "patternProperties", "propertyNames", "unevaluatedProperties")


def admitted(node: dict[str, Any], number: Numbering) -> list[Shape]:
    """Returns the shapes of the values that pass every keyword of `node`."""
    types = node.get("type", TYPES)
    words = (_TRUTHS if "boolean" in types else frozenset()) | ({"null"} & set(types))
    numbers = Number(step=None if "number" in types else _ONE)
    shapes = [
        Keyword(values=words) if words else None,
        _number(node).meet(numbers) if "number" in types or "integer" in types else None,
        _string(node).checked() if "string" in types else None,
        _array(node, number).checked() if "array" in types else None,
        _object(node, number).checked() if "object" in types else None,
    ]
    return [shape for shape in shapes if shape]


def refused(node: dict[str, Any], number: Numbering, deferral: Deferral) -> Iterator[Shape]:
    """Yields the shapes of the values that fail at least one keyword of `node`."""
    types = node.get("type", TYPES)
    if words := (frozenset() if "boolean" in types else _TRUTHS) | ({"null"} - set(types)):
        yield Keyword(values=words)
    if "number" not in types and "integer" not in types:
        yield Number()
    else:
        yield from _not_number(_number(node), whole="number" not in types)
    yield from _not_string(_string(node)) if "string" in types else [String()]
    yield from _not_array(node, number, deferral) if "array" in types else [Array()]
    yield from _not_object(node, number, deferral) if "object" in types else [Object()]


def among(values: list[Any], number: Numbering, constant: bool) -> list[Shape]:
    """Returns the shapes of an enum's values, or with `constant` of the one value of a `const`."""
    words, numbers, strings, compound = _by_type(values)
    scalars = [
        words and Keyword(values=words, constant=constant),
        numbers and Number(values=numbers, constant=constant),
        strings and String(values=strings, constant=constant),
    ]
    return [s for s in scalars if s] + [s for value in compound for s in admitted(exactly(value, constant), number)]


def not_among(values: list[Any]) -> tuple[list[Shape], list[Node]]:
    """Returns the values outside an enum, as some shapes and the schemas that their values must also fail."""
    words, numbers, strings, compound = _by_type(values)
    shapes: list[Shape] = [Number(excluded=numbers), String(excluded=strings), Array(), Object()]
    if others := Keyword().values - words:
        shapes.append(Keyword(values=others))
    return shapes, [exactly(value) for value in compound]


def exactly(value: list[Any] | dict[str, Any], constant: bool = False) -> dict[str, Any]:
    """Returns a schema that only the array or object `value` matches."""

    def only(item: Any) -> dict[str, Any]:
        return {"const": item} if constant else {"enum": [item]}

    size = len(value)
    if isinstance(value, list):
        return {"type": ["array"], "prefixItems": list(map(only, value)), "minItems": size, "maxItems": size}
    properties = {key: only(item) for key, item in value.items()}
    return {"type": ["object"], "properties": properties, "required": list(value), "maxProperties": size}


def _by_type(values: list[Any]) -> tuple[frozenset[str], frozenset[Fraction], frozenset[str], list[Any]]:
    return (
        frozenset(json.dumps(value) for value in values if value is None or isinstance(value, bool)),
        frozenset(_exact(value) for value in values if type(value) in (int, float)),
        frozenset(value for value in values if isinstance(value, str)),
        [value for value in values if isinstance(value, list | dict)],
    )


def _exact(value: float) -> Fraction:
    """Returns the decimal that the schema's author wrote, not its nearest binary fraction."""
    return Fraction(repr(value))


def _term(node: dict[str, Any], keyword: str, number: Numbering) -> Term:
    return term_of(number(node[keyword])) if keyword in node else ANYTHING


def term_of(number: int) -> Term:
    """Returns the term that holds just the subschema with this number."""
    return ANYTHING if number == 1 else frozenset({number})


def _number(node: dict[str, Any]) -> Number:
    lows = [(_exact(node[key]), nudge) for key, nudge in (("minimum", 0), ("exclusiveMinimum", 1)) if key in node]
    highs = [(_exact(node[key]), nudge) for key, nudge in (("maximum", 0), ("exclusiveMaximum", -1)) if key in node]
    step = _exact(node["multipleOf"]) if "multipleOf" in node else None
    return Number(low=max(lows, default=None), high=min(highs, default=None), step=step)


def _not_number(shape: Number, whole: bool) -> Iterator[Shape]:
    if shape.low:
        yield Number(high=(shape.low[0], shape.low[1] - 1))
    if shape.high:
        yield Number(low=(shape.high[0], shape.high[1] + 1))
    for step in filter(None, (shape.step, _ONE if whole else None)):
        yield Number(not_steps=frozenset({step}))


def _string(node: dict[str, Any]) -> String:
    return String(
        least=node.get("minLength", 0),
        most=node.get("maxLength"),
        patterns=frozenset({(node["pattern"], True)} if "pattern" in node else ()),
        formats=frozenset({(node["format"], True)} if node.get("format") in string_formats.CHECKED else ()),
    )


def _not_string(shape: String) -> Iterator[Shape]:
    if shape.least:
        yield String(most=shape.least - 1)
    if shape.most is not None:
        yield String(least=shape.most + 1)
    yield from (String(patterns=frozenset({(pattern, False)})) for pattern, _ in shape.patterns)
    yield from (String(formats=frozenset({(name, False)})) for name, _ in shape.formats)


def _array(node: dict[str, Any], number: Numbering) -> Array:
    least, most = node.get("minContains", 1), node.get("maxContains")
    contains = [Contains(number(node["contains"]), least, most)] if "contains" in node else []
    return Array(
        prefix=tuple(term_of(number(item)) for item in node.get("prefixItems", ())),
        items=_term(node, "items", number),
        least=node.get("minItems", 0),
        most=node.get("maxItems"),
        unique="uniqueItems" in node,
        contains=frozenset(contains if least or most is not None else []),
    )


def _not_array(node: dict[str, Any], number: Numbering, deferral: Deferral) -> Iterator[Shape]:
    shape = _array(node, number)
    if shape.least:
        yield Array(most=shape.least - 1)
    if shape.most is not None:
        yield Array(least=shape.most + 1)
    for index, term in enumerate(shape.prefix):
        yield from (Array(prefix=(ANYTHING,) * index + (term_of(-item),), least=index + 1) for item in term)
    if shape.items == NOTHING:
        yield Array(least=len(shape.prefix) + 1)
    elif shape.items and shape.prefix:
        yield Array(least=len(shape.prefix) + 1, deferred=deferral("items"))
    else:
        yield from (Array(contains=frozenset({Contains(-item, 1, None)})) for item in shape.items)
    for wanted in shape.contains:
        if wanted.least:
            yield Array(contains=frozenset({Contains(wanted.subschema, 0, wanted.least - 1)}))
        if wanted.most is not None:
            yield Array(contains=frozenset({Contains(wanted.subschema, wanted.most + 1, None)}))
    if shape.unique:
        yield Array(least=2, deferred=deferral("uniqueItems"))
    if node.get("unevaluatedItems", True) is not True:
        yield Array(least=1, deferred=deferral("unevaluatedItems"))


def _object(node: dict[str, Any], number: Numbering) -> Object:
    patterns = tuple((key, term_of(number(sub))) for key, sub in node.get("patternProperties", {}).items())
    others = OtherKeys(patterns, _term(node, "additionalProperties", number))
    listed = node.get("properties", {})
    properties = {}
    for key in [*listed, *node.get("required", ())]:
        matched = [pattern for pattern, _ in patterns if regex.matcher(pattern)(key)]
        unlisted = others.term(matched) if matched or key not in listed else ANYTHING
        properties[key] = _term(listed, key, number) | unlisted
    return Object(
        properties=tuple(properties.items()),
        others=frozenset({others} - {OtherKeys()}),
        required=frozenset(node.get("required", ())),
        names=_term(node, "propertyNames", number),
        least=node.get("minProperties", 0),
        most=node.get("maxProperties"),
        listed=bool(listed),
        open=any(keyword in node for keyword in _OTHER_KEYS),
    )


def having(key: str, term: Term = ANYTHING) -> Object:
    """Returns the shape of the objects that have `key`, with a value of `term`."""
    return Object(properties=((key, term),), required=frozenset({key}))


def lacking(key: str) -> Object:
    """Returns the shape of the objects without `key`."""
    return Object(properties=((key, NOTHING),))


def _not_object(node: dict[str, Any], number: Numbering, deferral: Deferral) -> Iterator[Shape]:
    if node.get("minProperties"):
        yield Object(most=node["minProperties"] - 1)
    if "maxProperties" in node:
        yield Object(least=node["maxProperties"] + 1)
    yield from map(lacking, node.get("required", ()))
    for key, sub in node.get("properties", {}).items():
        yield from (having(key, term_of(-value)) for value in term_of(number(sub)))
    for keyword in _OTHER_KEYS:
        if node.get(keyword, True) not in (True, {}):
            yield Object(least=1, open=True, deferred=deferral(keyword))
