"""Pass 3: writes the shapes as Lark, leaving out every part that no value can complete.

Each shape gets a layout, which knows how to write it. A term is live if one of its layouts can be
written from live terms alone. For example, in

    {"properties": {"on": {"type": "boolean"}, "never": false}, "required": ["on"], ...}

the term of `never` is not live, so its key is left out. With readable names, the object's rules are:

    object:    OPEN_OBJECT member::0
    member::_: "\\"on\\"" COLON ("false" | "true") more::set_bit(0)  %if bit_clear(0)
    more::_:   CLOSE_OBJECT  %if is_ones([0:1])
             | COMMA member::_  %if not(is_ones([0:1]))
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from functools import partial

from grammars import lark
from grammars.schema import lenient, limits, numbers, shapes, strings
from grammars.schema.algebra import Algebra, Union
from grammars.schema.arrays import ContainsLayout, LenientLayout, ListLayout, SetLayout
from grammars.schema.errors import Unsatisfiable
from grammars.schema.lenient import Mode
from grammars.schema.notation import BARE, PYTHON_WORDS, Listing, Notation
from grammars.schema.objects import Entry, ObjectLayout, share_keys
from grammars.schema.outline import Outline, Slot
from grammars.schema.rules import NEVER_VALID, Braces, Layout, Rules, StringWriter
from grammars.schema.shapes import ANYTHING, Array, Keyword, Number, Object, Shape, String, Term
from grammars.schema.tags import TagWriter, Value

_MAX_SHARING = 8


@dataclass
class _Scalar:
    terminal: str | None
    deferred: list[str]
    parts: list[Term] = field(default_factory=list)

    def viable(self, live: Set[Term]) -> bool:
        return self.terminal is not None

    def write(self, rules: Rules) -> str:
        assert self.terminal
        return rules.terminal(self.terminal)


@dataclass
class _Text:
    shape: String
    deferred: list[str] = field(default_factory=list)
    parts: list[Term] = field(default_factory=list)

    def viable(self, live: Set[Term]) -> bool:
        return self.shape.values is not None or strings.content(self.shape)[0] is not None

    def write(self, rules: Rules) -> str:
        return rules.string(self.shape, rules.notation.strings, self.deferred)


@dataclass(frozen=True)
class Grammar:
    root: str
    rules: dict[str, str]
    deferred: tuple[str, ...]
    types: dict[str | None, frozenset[type[Shape]]]
    """Under a listing, the kinds of value that each argument can have. None stands for the unlisted ones."""
    outline: Outline


class Writer:
    """`arguments` writes a tool's arguments: an object, with no keys that the schema does not mention.

    After `room` arrays and objects, breadth first, the rest are written as any JSON.
    """

    def __init__(
        self,
        algebra: Algebra,
        prefix: str,
        notation: Notation,
        mode: Mode,
        arguments: bool,
        whole_floats: bool,
        room: float,
    ) -> None:
        self._mode = mode
        self._algebra = algebra
        self._notation = notation
        self._arguments = arguments
        self._whole_floats = whole_floats
        self._room = room
        self._layouts: dict[Term, list[tuple[Shape, Layout]]] = {}
        self._live: set[Term] = set()
        self._viable_cases: dict[Term, list[tuple[Shape, Layout]]] = {}
        self._symbols: dict[Term, str] = {}
        self._unwritten: deque[Term] = deque()
        self._rules = Rules(prefix, notation, self._symbol, self._live, mode)
        self._deferred: set[str] = set()

    def write(self, root: Term, free_strings: StringWriter | None) -> Grammar:
        self._rules.free_strings = free_strings
        self._explore(root)
        self._settle()
        if root not in self._live:
            raise Unsatisfiable(f"no {'object' if self._arguments else 'value'} can match", self._blame(root))
        if self._mode != "exact":
            self._rules.free_numbers = {term for term in self._live if any(map(_free_number, self._shapes(term)))}
        listing = self._notation.listing
        types = self._types(root) if listing else {}
        if listing and listing.tags and self._mode != "exact":
            options = self._tagged(root, TagWriter(self._rules, listing, types, partial(self._value, listing)))
        else:
            options = self._options(root, self._listed(listing) if listing else None)
        start = self._rules.add(" | ".join(options))
        while self._unwritten:
            term = self._unwritten.popleft()
            self._rules.written[self._symbols[term]] = " | ".join(self._options(term))
        return Grammar(start, self._rules.written, tuple(sorted(self._deferred)), types, self._outline(root))

    def _viable(self, term: Term) -> list[tuple[Shape, Layout]]:
        if term not in self._viable_cases:
            self._viable_cases[term] = [case for case in self._layouts[term] if case[1].viable(self._live)]
        return self._viable_cases[term]

    def _shapes(self, term: Term) -> list[Shape]:
        return [shape for shape, _ in self._viable(term)]

    def _keys(self, term: Term) -> list[tuple[dict[str, Term], list[Entry]]]:
        return [layout.keys(self._live) for _, layout in self._viable(term) if isinstance(layout, ObjectLayout)]

    def _types(self, root: Term) -> dict[str | None, frozenset[type[Shape]]]:
        types: defaultdict[str | None, frozenset[type[Shape]]] = defaultdict(frozenset)
        for named, others in self._keys(root):
            for key, term in [*named.items(), *((None, term) for _, term in others)]:
                types[key] |= set(map(type, self._shapes(term)))
        return dict(types)

    def _outline(self, root: Term) -> Outline:
        indexes = {term: index for index, term in enumerate(dict.fromkeys([root, *self._live]))}
        slots = []
        for term in indexes:
            cases = self._shapes(term)
            whole = [numbers.only_integers(shape) for shape in cases if isinstance(shape, Number)]
            texts = [shape for shape in cases if isinstance(shape, String)]
            arrays = [(*shape.prefix, shape.items) for shape in cases if isinstance(shape, Array)]
            slot = Slot(
                integers=any(whole),
                fractions=not all(whole),
                choices=frozenset().union(*(shape.values or () for shape in texts)),
                other_strings=any(shape.values is None for shape in texts),
                bounded_strings=any(shape != String() for shape in texts),
                formats=frozenset(min((n for n, holds in shape.formats if holds), default=None) for shape in texts),
                objects=tuple(
                    ({key: indexes[part] for key, part in named.items()}, tuple(indexes[part] for _, part in others))
                    for named, others in self._keys(term)
                ),
                arrays=tuple(tuple(indexes.get(part, indexes[ANYTHING]) for part in items) for items in arrays),
            )
            slots.append(slot)
        return tuple(slots)

    def _value(self, listing: Listing, term: Term) -> Value:
        """An argument of a listing, whose strings may be raw."""
        raw, others = [], []
        for shape, layout in self._viable(term):
            if listing.raw and isinstance(shape, String):
                raw.append(shape)
                if self._mode != "exact":
                    layout.deferred += lenient.content(shape, listing.raw.alphabet, self._mode)[1]
            else:
                others.append(layout.write(self._rules))
            self._defer(term, shape, layout)
        return Value(raw, self._rules.member(term, self._rules.add(" | ".join(others))) if others else None)

    def _tagged(self, root: Term, writer: TagWriter) -> Iterator[str]:
        for shape, layout in self._viable(root):
            assert isinstance(shape, Object)
            assert isinstance(layout, ObjectLayout)
            yield writer.write(*layout.entries(self._rules), len(shape.required), layout.deferred)
            self._defer(root, shape, layout)

    def _listed(self, listing: Listing) -> Braces:
        rules = self._rules

        def pair(key: String, term: Term, deferred: list[str]) -> str:
            value, dropped = self._value(listing, term), list[str]()
            options = []
            if listing.raw:
                options += [f"{listing.before_raw} {rules.string(s, [listing.raw], dropped)}" for s in value.strings]
            if value.other:
                # The space is a second way to go on after a number: see `NEVER_VALID`.
                end = f'" "? {listing.after_value}' if listing.after_value.startswith("<[") else listing.after_value
                options.append(f"{listing.before_value} {value.other} {end}")
            self._deferred |= {f"#{self._algebra.pointer(term)}: {what}" for what in dropped}
            name = rules.string(key, [BARE], deferred, key=True)
            if listing.before_value.startswith("<[") and (key.patterns or key.formats or key.most is not None):
                name += f" {NEVER_VALID}"
                deferred.append("the end of a key")
            return f"{name} {rules.add(' | '.join(options))}"

        close = listing.close if listing.after_value else rules.closing(listing.comma, listing.close)
        return Braces(listing.open, listing.comma, close, listing.empty, pair)

    def _explore(self, root: Term) -> None:
        pending = deque([root, ANYTHING])
        while pending:
            term = pending.popleft()
            if term not in self._layouts:
                self._layouts[term] = [(shape, self._layout(shape)) for shape in self._cases(term)]
                pending += (part for _, layout in self._layouts[term] for part in layout.parts)

    def _settle(self) -> None:
        """Finds the terms that have a finite value, as the least fixed point."""
        users = defaultdict(set)
        for term, layouts in self._layouts.items():
            for part in (part for _, layout in layouts for part in layout.parts):
                users[part].add(term)
        candidates = list(reversed(self._layouts))
        while candidates:
            found = []
            for term in candidates:
                if term not in self._live and any(layout.viable(self._live) for _, layout in self._layouts[term]):
                    self._live.add(term)
                    found.append(term)
            candidates = list({user for term in found for user in users[term]} - self._live)

    def _blame(self, term: Term) -> str:
        """The pointer of the deepest required part that nothing satisfies."""
        seen = set()
        while term not in seen and len(self._layouts[term]) == 1:
            seen.add(term)
            shape = self._layouts[term][0][0]
            needed = (
                [part for key, part in shape.properties if key in shape.required] if isinstance(shape, Object) else []
            )
            dead = (part for part in needed if part in self._layouts and part not in self._live)
            term = next((part for part in dead if self._algebra.pointer(part)), term)
        return self._algebra.pointer(term)

    def _symbol(self, term: Term) -> str:
        if term not in self._symbols:
            if len(self._layouts[term]) == 1 and isinstance(self._layouts[term][0][1], _Scalar | _Text):
                (self._symbols[term],) = self._options(term)
            else:
                self._symbols[term] = self._rules.name()
                self._unwritten.append(term)
        return self._symbols[term]

    def _options(self, term: Term, braces: Braces | None = None) -> Iterator[str]:
        for shape, layout in self._viable(term):
            yield layout.write(self._rules, braces) if isinstance(layout, ObjectLayout) else layout.write(self._rules)
            self._defer(term, shape, layout)

    def _defer(self, term: Term, shape: Shape, layout: Layout) -> None:
        self._deferred |= shape.deferred | {f"#{self._algebra.pointer(term)}: {what}" for what in layout.deferred}

    def _cases(self, term: Term) -> Union:
        cases: list[Shape] = []
        for whole in shapes.EVERYTHING:
            alike = [shape for shape in self._algebra.union(term) if type(shape) is type(whole)]
            if alike and isinstance(whole, Array | Object) and term != ANYTHING:
                self._room -= 1
                if self._room < 0:
                    alike = [whole.deferring([f"#{self._algebra.pointer(term)}: too long a chain of references"])]
            if len(alike) > 1 and self._breadth(alike, 3) > limits.MAX_OPEN_KEYS:
                alike = [self._algebra.hull(alike, term)]
            objects = [shape for shape in alike if isinstance(shape, Object)]
            cases += (
                share_keys(objects, self._algebra) if self._arguments and 1 < len(objects) <= _MAX_SHARING else alike
            )
        return cases

    def _breadth(self, cases: Union, depth: int) -> int:
        """The most keys or values that the parser may have to expect at once, inside any of `cases`."""
        inner: defaultdict[str | None, set[Term]] = defaultdict(set)
        own = 0
        for shape in cases:
            own += 2 + (min(len(shape.properties), limits.MAX_TRACKED) if isinstance(shape, Object) else 0)
            for key, part in shape.properties if isinstance(shape, Object) else ():
                inner[key].add(part)
            if isinstance(shape, Array):
                inner[None].update((*shape.prefix, shape.items))
        if own > limits.MAX_OPEN_KEYS or depth == 0:
            return own
        rivals = (
            [s for part in parts for s in self._algebra.union(part)] for parts in inner.values() if len(parts) > 1
        )
        return max([own, *(self._breadth(union, depth - 1) for union in rivals)])

    def _layout(self, shape: Shape) -> Layout:
        match shape:
            case Keyword():
                words = {*shape.values, *(PYTHON_WORDS[word] for word in shape.values if self._notation.python_words)}
                return _Scalar(lark.either(map(lark.literal, sorted(words))), [])
            case Number():
                exact, dropped = numbers.terminal(shape, self._whole_floats or self._mode != "exact")
                if exact and self._mode != "exact" and _free_number(shape):
                    return _Scalar(lenient.NUMBER, [] if shape == Number() else ["the bounds or kind of a number"])
                return _Scalar(exact, dropped)
            case String():
                return _Text(shape)
            case Object():
                closed = self._arguments and shape.listed and not shape.open
                return ObjectLayout(shape, self._algebra, closed, self._mode)
            case Array():
                layout: Layout
                if constants := self._constants(shape.items) if shape.unique and not shape.prefix else None:
                    layout = SetLayout(shape, constants)
                else:
                    layout = ContainsLayout(shape) if ContainsLayout.fits(shape) else ListLayout(shape)
                if self._mode == "exact":
                    return layout
                return LenientLayout(shape, layout, len(constants) if constants else None)

    def _constants(self, term: Term) -> list[Layout] | None:
        """A layout for each value of `term`, if they are scalars and few."""
        singles: dict[Shape, None] = {}
        for shape in self._algebra.union(term):
            if isinstance(shape, Number) and not shape.deferred:
                shape = replace(shape, values=shape.values or numbers.members(shape, limits.MAX_TRACKED))
            if not isinstance(shape, Keyword | Number | String) or not shape.values or shape.deferred:
                return None
            singles |= {type(shape)(values=frozenset({value})): None for value in sorted(shape.values)}  # type: ignore[arg-type]
        return [self._layout(single) for single in singles] if len(singles) <= limits.MAX_TRACKED else None


def _free_number(shape: Shape) -> bool:
    return isinstance(shape, Number) and not shape.constant
