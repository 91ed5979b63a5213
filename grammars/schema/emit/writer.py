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

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from grammars.schema.algebra.shapes import Shape, Term
from grammars.schema.emit.layouts import Layouts
from grammars.schema.emit.listing import ListingWriter
from grammars.schema.emit.rules import Rules, StringWriter
from grammars.schema.notation import Notation
from grammars.schema.outline import Outline, outline


@dataclass(frozen=True, kw_only=True)
class SchemaRules:
    """The result of pass 3: one schema's rules, and what was learned in writing them."""

    root: str
    rules: dict[str, str]
    deferred: tuple[str, ...]
    types: dict[str | None, frozenset[type[Shape]]]
    """Under a listing, the kinds of value that each argument can have. None stands for the unlisted ones."""
    outline: Outline


class Writer:
    """A writer of one schema's exact rules, from the root down through each term that a rule mentions."""

    def __init__(self, layouts: Layouts, prefix: str, notation: Notation) -> None:
        self._layouts = layouts
        self._symbols: dict[Term, str] = {}
        self._unwritten: deque[Term] = deque()
        self._rules = Rules(prefix, notation, self._symbol, layouts.live)
        self._deferred: set[str] = set()

    def write(self, free_strings: StringWriter | None) -> SchemaRules:
        """Returns the rules. `free_strings`, if given, writes the strings that the schema leaves unconstrained."""
        layouts, rules = self._layouts, self._rules
        rules.free_strings = free_strings
        if listing := rules.notation.listing:
            listed = ListingWriter(layouts, rules, listing, self._deferred)
            start, types = rules.add(" | ".join(listed.options())), listed.types
        else:
            start, types = rules.add(" | ".join(self._options(layouts.root))), {}
        while self._unwritten:
            term = self._unwritten.popleft()
            rules.written[self._symbols[term]] = " | ".join(self._options(term))
        deferred = tuple(sorted(self._deferred))
        return SchemaRules(root=start, rules=rules.written, deferred=deferred, types=types, outline=outline(layouts))

    def _symbol(self, term: Term) -> str:
        if term not in self._symbols:
            if self._layouts.is_scalar(term):
                (self._symbols[term],) = self._options(term)
            else:
                self._symbols[term] = self._rules.name()
                self._unwritten.append(term)
        return self._symbols[term]

    def _options(self, term: Term) -> Iterator[str]:
        for shape, layout in self._layouts.viable(term):
            yield layout.write(self._rules)
            self._deferred |= self._layouts.deferred(term, shape, layout)
