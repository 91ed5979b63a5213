"""Chooses how each shape of a schema is written, and finds those that some value can complete."""

from collections import defaultdict, deque
from collections.abc import Set
from dataclasses import dataclass, field, replace

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra import shapes
from grammars.schema.algebra.combinators import Algebra, Union
from grammars.schema.algebra.shapes import ANYTHING, Array, Keyword, Number, Object, Shape, String, Term
from grammars.schema.emit.arrays import ContainsLayout, ListLayout, SetLayout
from grammars.schema.emit.objects import Entry, ObjectLayout, share_keys
from grammars.schema.emit.rules import Layout, Rules
from grammars.schema.emit.scalars import numbers, strings
from grammars.schema.errors import Unsatisfiable
from grammars.schema.notation import PYTHON_WORDS, Notation

_MAX_SHARING = 8


@dataclass
class _TerminalLayout:
    """The layout of keywords or numbers, as one terminal. That is None if no value fits."""

    terminal: str | None
    deferred: list[str]
    parts: list[Term] = field(default_factory=list)

    def viable(self, live: Set[Term]) -> bool:
        return self.terminal is not None

    def write(self, rules: Rules) -> str:
        assert self.terminal
        return rules.terminal(self.terminal)


@dataclass
class _StringLayout:
    """The layout of strings, in each of the notation's quotings."""

    shape: String
    deferred: list[str] = field(default_factory=list)
    parts: list[Term] = field(default_factory=list)

    def viable(self, live: Set[Term]) -> bool:
        return self.shape.values is not None or strings.content(self.shape)[0] is not None

    def write(self, rules: Rules) -> str:
        return rules.string(self.shape, rules.notation.strings, self.deferred)


class Layouts:
    """The layouts of every term under `root`. Raises `Unsatisfiable` if no value can match `root`.

    For `arguments`, an object gets no keys that the schema does not mention. After `room` arrays and objects, breadth
    first, the rest are laid out as any JSON.
    """

    def __init__(
        self,
        algebra: Algebra,
        root: Term,
        notation: Notation,
        arguments: bool,
        whole_floats: bool,
        room: float,
    ) -> None:
        self.root = root
        self.live: set[Term] = set()
        """The terms that some finite value satisfies."""
        self._algebra = algebra
        self._notation = notation
        self._arguments = arguments
        self._whole_floats = whole_floats
        self._room = room
        self._layouts: dict[Term, list[tuple[Shape, Layout]]] = {}
        self._viable_cases: dict[Term, list[tuple[Shape, Layout]]] = {}
        self._explore(root)
        self._find_live_terms()
        if root not in self.live:
            raise Unsatisfiable(f"no {'object' if arguments else 'value'} can match", self._unsatisfiable_pointer(root))

    def viable(self, term: Term) -> list[tuple[Shape, Layout]]:
        """Returns the shapes of `term` that some value can complete, each with its layout."""
        if term not in self._viable_cases:
            self._viable_cases[term] = [case for case in self._layouts[term] if case[1].viable(self.live)]
        return self._viable_cases[term]

    def shapes(self, term: Term) -> list[Shape]:
        return [shape for shape, _ in self.viable(term)]

    def keys(self, term: Term) -> list[tuple[dict[str, Term], list[Entry]]]:
        """Returns `ObjectLayout.keys` for each viable object shape of `term`."""
        return [layout.keys(self.live) for _, layout in self.viable(term) if isinstance(layout, ObjectLayout)]

    def is_scalar(self, term: Term) -> bool:
        return len(self._layouts[term]) == 1 and isinstance(self._layouts[term][0][1], _TerminalLayout | _StringLayout)

    def deferred(self, term: Term, shape: Shape, layout: Layout) -> frozenset[str]:
        """Returns what a case that has been written leaves to the validator."""
        return shape.deferred | {f"#{self._algebra.pointer(term)}: {what}" for what in layout.deferred}

    def _explore(self, root: Term) -> None:
        pending = deque([root, ANYTHING])
        while pending:
            term = pending.popleft()
            if term not in self._layouts:
                self._layouts[term] = [(shape, self._layout(shape)) for shape in self._cases(term)]
                pending += (part for _, layout in self._layouts[term] for part in layout.parts)
                # A set's layout has no parts, but the outline describes its items too.
                pending += (shape.items for shape, _ in self._layouts[term] if isinstance(shape, Array))

    def _find_live_terms(self) -> None:
        """Finds the terms that have a finite value, as the least fixed point."""
        users = defaultdict(set)
        for term, layouts in self._layouts.items():
            for part in (part for _, layout in layouts for part in layout.parts):
                users[part].add(term)
        candidates = list(reversed(self._layouts))
        while candidates:
            found = []
            for term in candidates:
                if term not in self.live and any(layout.viable(self.live) for _, layout in self._layouts[term]):
                    self.live.add(term)
                    found.append(term)
            candidates = list({user for term in found for user in users[term]} - self.live)

    def _unsatisfiable_pointer(self, term: Term) -> str:
        """Returns the pointer of the deepest required part that nothing satisfies."""
        seen = set()
        while term not in seen and len(self._layouts[term]) == 1:
            seen.add(term)
            shape = self._layouts[term][0][0]
            if not isinstance(shape, Object):
                break
            needed = (part for key, part in shape.properties if key in shape.required)
            dead = (part for part in needed if part in self._layouts and part not in self.live)
            term = next((part for part in dead if self._algebra.pointer(part)), term)
        return self._algebra.pointer(term)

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
            shares_keys = self._arguments and 1 < len(objects) <= _MAX_SHARING
            cases += share_keys(objects, self._algebra) if shares_keys else alike
        return cases

    def _breadth(self, cases: Union, depth: int) -> int:
        """Returns the most keys or values that the parser may have to expect at once, inside any of `cases`."""
        inner: defaultdict[str | None, set[Term]] = defaultdict(set)
        own = 2 * len(cases)
        for shape in cases:
            if isinstance(shape, Object):
                own += min(len(shape.properties), limits.MAX_TRACKED)
                for key, part in shape.properties:
                    inner[key].add(part)
            elif isinstance(shape, Array):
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
                return _TerminalLayout(lark.one_of(words), [])
            case Number():
                return _TerminalLayout(*numbers.terminal(shape, self._whole_floats))
            case String():
                return _StringLayout(shape)
            case Object():
                closed = self._arguments and shape.listed and not shape.open
                return ObjectLayout(shape, self._algebra, closed)
            case Array():
                if constants := self._constants(shape.items) if shape.unique and not shape.prefix else None:
                    return SetLayout(shape, constants)
                return ContainsLayout(shape) if ContainsLayout.fits(shape) else ListLayout(shape)

    def _constants(self, term: Term) -> list[Layout] | None:
        """Returns a layout for each value of `term`, if they are scalars and few."""
        singles: dict[Shape, None] = {}
        for shape in self._algebra.union(term):
            if isinstance(shape, Number) and not shape.deferred:
                shape = replace(shape, values=shape.values or numbers.members(shape, limits.MAX_TRACKED))
            if not isinstance(shape, Keyword | Number | String) or not shape.values or shape.deferred:
                return None
            singles |= {type(shape)(values=frozenset({value})): None for value in sorted(shape.values)}  # type: ignore[arg-type]
        return [self._layout(single) for single in singles] if len(singles) <= limits.MAX_TRACKED else None
