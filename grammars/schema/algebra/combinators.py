"""Pass 2: removes the combinators. Each term becomes a union of shapes, whose parts are terms again.

A term is a set of subschemas that all apply to one value, and a shape is a set of values of one
type. For example, the term that holds just

    {"type": ["integer", "null"], "minimum": 0, "not": {"type": "integer", "minimum": 10}}

becomes two shapes, in which the `not` has turned into an upper bound:

    Keyword(values={"null"})  |  Number(low=0, high=just below 10, step=1)

Terms are expanded on demand and remembered, so recursion needs no special case. Exact intersection
and negation can grow exponentially; fuel in proportion to the schema's size bounds them, and what
it does not reach is widened and deferred.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from grammars.schema import limits
from grammars.schema.algebra import keywords, shapes
from grammars.schema.algebra.keywords import term_of
from grammars.schema.algebra.shapes import (
    ANYTHING,
    EVERYTHING,
    Array,
    Keyword,
    Number,
    Object,
    OtherKeys,
    Shape,
    String,
    Term,
)
from grammars.schema.algebra.unevaluated import unevaluated
from grammars.schema.normalize.dialect import Document, Node

Union = Sequence[Shape]

_MAX_PEEK_DEPTH = 3
"""How many required properties deep to look for a contradiction."""


class _Circular(Exception):
    """A look for a contradiction reached a subschema that is still being expanded."""


class Algebra:
    """The terms of one document, each expanded to a union of shapes when it is first asked for."""

    def __init__(self, document: Document, size: int) -> None:
        self._document = document
        self._fuel = 3000 + 6 * size
        self._nodes: list[Node | frozenset[Term]] = [False, True]
        self._numbers: dict[Hashable, int] = {}
        self._unions: dict[Term, Union] = {ANYTHING: EVERYTHING, frozenset({1}): EVERYTHING, shapes.NOTHING: ()}
        self._expanding: list[int] = []
        self._peek_depth = 0
        self.root = term_of(self.number(document.definitions[0]))

    def number(self, node: Node) -> int:
        """Returns the number that stands for `node` in a term. `true` is 1, and `false` is -1."""
        while isinstance(node, dict) and node.keys() == {"$ref"}:
            node = self._document.target(node)
        if isinstance(node, bool) or not node:
            return -1 if node is False else 1
        return self._register(id(node), node)

    def pointer(self, term: Term) -> str:
        """Returns the JSON pointer, in the client's schema, of the first subschema of `term` that has one."""
        pointers = (self._document.pointers.get(id(self._nodes[abs(number)])) for number in sorted(term, key=abs))
        return next((pointer for pointer in pointers if pointer is not None), "")

    def union(self, term: Term) -> Union:
        """Returns shapes that together hold every value of `term`."""
        if term not in self._unions:
            if shapes.contradictory(term):
                return ()
            if len(term) == 1:
                self._unions[term] = self._expand(*term)
            elif self._fuel > 0:
                self._unions[term] = self._all([self.union(frozenset({n})) for n in sorted(term, key=abs)], term)
            else:
                self._unions[term] = self._anything(term)
        return self._unions[term]

    def hull(self, cases: Union, term: Term) -> Shape:
        """Returns one shape that covers `cases`, which are of one type."""
        deferred = self._deferral(term, "a union with too many cases")
        if objects := [case for case in cases if isinstance(case, Object)]:
            values: defaultdict[str, list[Term]] = defaultdict(list)
            for key, value in (pair for case in objects for pair in case.properties):
                values[key].append(value)
            other = shapes.NOTHING if all(map(_closed, objects)) else ANYTHING
            for terms in values.values():
                if len(terms) < len(objects):
                    terms.append(other)
            return Object(
                properties=tuple((k, self._any_of(terms)) for k, terms in values.items()),
                others=frozenset({OtherKeys((), other)}),
                required=frozenset.intersection(*(case.required for case in objects)),
                listed=all(case.listed for case in objects),
                open=any(case.open or case.least > len(case.required) for case in objects),
                deferred=deferred,
            )
        if arrays := [case for case in cases if isinstance(case, Array)]:
            return Array(
                items=self._any_of(t for case in arrays for t in (*case.prefix, case.items)), deferred=deferred
            )
        return type(cases[0])(deferred=deferred)

    def disjoint(self, a: Shape, b: Shape) -> bool:
        """Whether `a` and `b` are proven to share no value."""
        self._fuel -= _cost(a) + _cost(b)
        both = shapes.meet(a, b)
        return both is None or self._empty(both)

    def _register(self, key: Hashable, node: Node | frozenset[Term]) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._nodes)
            self._nodes.append(node)
        return self._numbers[key]

    def _any_of(self, terms: Iterable[Term]) -> Term:
        options = frozenset(term for term in terms if not shapes.contradictory(term))
        if len(options) < 2 or ANYTHING in options:
            return min(options, key=len, default=shapes.NOTHING)
        return term_of(self._register(options, options))

    def _deferral(self, term: Term, what: str) -> frozenset[str]:
        return frozenset({f"#{self.pointer(term)}: {what}"})

    def _anything(self, term: Term) -> Union:
        return [shape.deferring(self._deferral(term, "too many combinations")) for shape in EVERYTHING]

    def _expand(self, number: int) -> Union:
        if self._peek_depth and (number in self._expanding or len(self._expanding) > limits.MAX_COMBINATOR_DEPTH):
            raise _Circular
        node, term = self._nodes[abs(number)], frozenset({number})
        self._expanding.append(number)
        try:
            if isinstance(node, dict):
                return self._holds(node, term) if number > 0 else _simplified(self._fails(node, term))
            assert isinstance(node, frozenset)
            self._fuel -= len(node)
            if self._fuel <= 0:
                return self._anything(term)
            return _simplified(shape for option in sorted(node, key=sorted) for shape in self.union(option))
        finally:
            self._expanding.pop()

    def _matching(self, node: Node) -> Union:
        return self.union(frozenset({self.number(node)}))

    def _failing(self, node: Node) -> Union:
        return self.union(frozenset({-self.number(node)}))

    def _holds(self, node: dict[str, Any], term: Term) -> Union:
        parts: list[Union] = [keywords.admitted(node, self.number)]
        parts += [keywords.among(values, self.number, constant="const" in node) for values in _enums(node)]
        parts += [self._matching(sub) for sub in self._conjuncts(node)]
        if "anyOf" in node:
            parts.append(_simplified(shape for sub in node["anyOf"] for shape in self._matching(sub)))
        if "not" in node:
            parts.append(_unlisted(self._failing(node["not"])))
        for met, unmet, then, otherwise in self._conditions(node):
            if_met = self._meet(met, self._matching(then), term)
            parts.append(_unlisted([*if_met, *self._meet(unmet, self._matching(otherwise), term)]))
        if "unevaluatedProperties" in node or "unevaluatedItems" in node:
            parts.append(unevaluated(node, self._document, self.number, partial(self._deferral, term)))
        union = self._all(parts, term)
        return self._one_of(union, node["oneOf"], term) if "oneOf" in node else union

    def _fails(self, node: dict[str, Any], term: Term) -> Iterator[Shape]:
        yield from keywords.refused(node, self.number, lambda keyword: self._deferral(term, f"failing {keyword}"))
        for values in _enums(node):
            outside, compound = keywords.not_among(values)
            yield from self._all([outside, *map(self._failing, compound)], term)
        for sub in self._conjuncts(node):
            yield from self._failing(sub)
        if "anyOf" in node:
            yield from self._all([self._failing(sub) for sub in node["anyOf"]], term)
        if "not" in node:
            yield from self._matching(node["not"])
        for met, unmet, then, otherwise in self._conditions(node):
            yield from self._meet(met, self._failing(then), term)
            yield from self._meet(unmet, self._failing(otherwise), term)
        if "oneOf" in node:
            yield from self._all([self._failing(sub) for sub in node["oneOf"]], term)
            branches = [self._matching(sub) for sub in node["oneOf"]]
            for index, rivals in enumerate(self._rivals(branches)):
                if rivals is None:
                    yield from (shape.deferring(self._deferral(term, "failing oneOf")) for shape in branches[index])
                for rival in rivals or ():
                    if rival > index:
                        yield from self._meet(branches[index], branches[rival], term)

    def _conjuncts(self, node: dict[str, Any]) -> list[Node]:
        return [*([self._document.target(node)] if "$ref" in node else []), *node.get("allOf", ())]

    def _conditions(self, node: dict[str, Any]) -> Iterator[tuple[Union, Union, Node, Node]]:
        if "if" in node and ("then" in node or "else" in node):
            yield self._matching(node["if"]), self._failing(node["if"]), node.get("then", True), node.get("else", True)
        for key, then in node.get("dependentSchemas", {}).items():
            yield [keywords.having(key)], [*EVERYTHING[:-1], keywords.lacking(key)], then, True

    def _one_of(self, base: Union, subschemas: list[Node], term: Term) -> Union:
        branches = [self._meet(base, self._matching(sub), term) for sub in subschemas]
        cases: list[Shape] = []
        for branch, rivals in zip(branches, self._rivals(branches), strict=True):
            if rivals is None or self._fuel <= 0:
                deferred = () if rivals == [] else self._deferral(term, "oneOf")
                cases += [shape.deferring(deferred) for shape in branch]
                continue
            for rival in rivals:
                branch = self._without(branch, branches[rival], subschemas[rival], term)
            cases += branch
        return _simplified(cases)

    def _without(self, branch: Union, rival: Union, subschema: Node, term: Term) -> Union:
        kept: list[Shape] = []
        for shape in branch:
            clear = all(self.disjoint(shape, other) for other in rival if type(other) is type(shape))
            kept += [shape] if clear else self._meet([shape], _unlisted(self._failing(subschema)), term)
        return kept

    def _rivals(self, branches: Sequence[Union]) -> list[list[int] | None]:
        """Returns, for each branch, the others that may overlap it, or None where they are too many to examine.

        Branches are grouped by their constants, so a discriminated union of any size takes linear time.
        """
        required = Counter(
            key
            for branch in branches
            for shape in branch
            if isinstance(shape, Object)
            for key in sorted(shape.required)
            if self._constants(shape.by_key[key])
        )
        key = max(required, key=required.__getitem__, default=None)
        tags = [{tag for shape in branch for tag in self._tags(shape, key)} for branch in branches]
        holders: defaultdict[Hashable, set[int]] = defaultdict(set)
        for index, (kind, value) in ((index, tag) for index, own in enumerate(tags) for tag in own):
            holders[kind].add(index)
            holders[kind, value].add(index)
        rivals: list[list[int] | None] = []
        for index, own in enumerate(tags):
            keys = {k for kind, value in own for k in ([kind] if value is None else [(kind, value), (kind, None)])}
            crowded = any(len(holders[k]) > limits.MAX_CASES for k in keys)
            rivals.append(None if crowded else sorted({other for k in keys for other in holders[k]} - {index}))
        return rivals

    def _tags(self, shape: Shape, key: str | None) -> list[tuple[type, Hashable]]:
        values: Iterable[Hashable] | None = None
        if isinstance(shape, Keyword | Number | String):
            values = shape.values
        elif isinstance(shape, Object) and key in shape.required:
            values = self._constants(shape.by_key[key])
        return [(type(shape), value) for value in values or [None]]

    def _constants(self, term: Term) -> list[Hashable] | None:
        union = self._peek(term) or ()
        listed = [shape.values for shape in union if isinstance(shape, Keyword | Number | String) and shape.values]
        return [value for values in listed for value in values] if len(listed) == len(union) else None

    def _peek(self, term: Term) -> Union | None:
        """Returns the union of `term`, or None where that lies too deep or is still being expanded."""
        self._peek_depth += 1
        try:
            return self.union(term) if self._peek_depth <= _MAX_PEEK_DEPTH else None
        except _Circular:
            return None
        finally:
            self._peek_depth -= 1

    def _empty(self, shape: Shape, depth: int = _MAX_PEEK_DEPTH) -> bool:
        if isinstance(shape, Object):
            needed = [term for key, term in shape.properties if key in shape.required]
        else:
            needed = list(shape.prefix[: shape.least]) if isinstance(shape, Array) else []
        # Only a term that joins subschemas can have become empty by an intersection.
        unions = (self._peek(term) for term in needed if len(term) > 1 and depth and self._fuel > 0)
        return any(union is not None and all(self._empty(s, depth - 1) for s in union) for union in unions)

    def _all(self, unions: Sequence[Union], term: Term) -> Union:
        """Intersects `unions`. Halving keeps a long `allOf` from copying its growing result at every step."""
        if len(unions) == 1:
            return unions[0]
        half = (len(unions) + 1) // 2
        return self._meet(self._all(unions[:half], term), self._all(unions[half:], term), term)

    def _meet(self, a: Union, b: Union, term: Term) -> Union:
        if b is EVERYTHING or a is EVERYTHING:
            return a if b is EVERYTHING else b
        cases: list[Shape] = []
        for whole in EVERYTHING:
            left, right = ([shape for shape in union if type(shape) is type(whole)] for union in (a, b))
            if not (left and right):
                continue
            if [whole] in (left, right):
                cases += right if left == [whole] else left
                continue
            room = max(len(left), len(right), limits.MAX_CASES)
            cost = sum(map(_cost, left)) * len(right) + sum(map(_cost, right)) * len(left)
            met = self._products(left, right) if cost < self._fuel and len(left) * len(right) <= 8 * room else None
            if met is None or len(met) > room:
                few, many = sorted((left, right), key=len)
                if len(many) > 1 and _cost(few[0]) * len(many) > self._fuel:
                    many = [self.hull(many, term)]
                met = self._products([self.hull(few, term)] if len(few) > 1 else few, many)
            cases += met
        return cases

    def _products(self, left: Union, right: Union) -> Union:
        pairs = list(product(left, right))
        self._fuel -= sum(_cost(a) + _cost(b) for a, b in pairs)
        met = (both for a, b in pairs if (both := shapes.meet(a, b)))
        return _simplified(both for both in met if len(pairs) == 1 or not self._empty(both))


def _enums(node: dict[str, Any]) -> list[list[Any]]:
    return ([node["enum"]] if "enum" in node else []) + ([[node["const"]]] if "const" in node else [])


def _cost(shape: Shape) -> int:
    parts = shape.properties if isinstance(shape, Object) else shape.prefix if isinstance(shape, Array) else ()
    return 1 + len(parts) // 4


def _closed(shape: Object) -> bool:
    return not shape.patterns and shapes.contradictory(shape.other_value([]))


def _unlisted(union: Union) -> Union:
    """Clears `listed`: a condition on an object's keys is no list of them, and must not close a free-form map."""
    return [replace(shape, listed=False) if isinstance(shape, Object) and shape.listed else shape for shape in union]


def _simplified(cases: Iterable[Shape]) -> Union:
    """Returns the same union with no case twice, and one case for each type's constants."""
    listed: defaultdict[type, list[Keyword | Number | String]] = defaultdict(list)
    kept: dict[Shape, None] = {}
    for shape in cases:
        if isinstance(shape, Keyword | Number | String) and shape.values and not shape.deferred:
            listed[type(shape)].append(shape)
        else:
            kept[shape] = None
    whole = {type(shape) for shape in EVERYTHING[:-1] if shape in kept}
    union = [*kept, *map(_joined, listed.values())]
    return [shape for shape in union if type(shape) not in whole or shape in EVERYTHING]


def _joined(cases: list[Any]) -> Shape:
    """Joins the listed values of one type. Several constants, of which one must hold, are an enum."""
    first: Shape = cases[0]
    if all(case == first for case in cases):
        return first
    return type(first)(values=frozenset().union(*(case.values for case in cases)))  # type: ignore[call-arg]
