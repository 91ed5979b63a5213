"""Writes a tool's arguments for a format that lists them one by one, without JSON's braces."""

from collections import defaultdict
from collections.abc import Iterator

from grammars.schema.algebra.shapes import Object, Shape, String, Term
from grammars.schema.emit import lenient
from grammars.schema.emit.layouts import Layouts
from grammars.schema.emit.objects import ObjectLayout
from grammars.schema.emit.rules import NEVER_VALID, Braces, Rules
from grammars.schema.emit.tags import ArgumentValue, TagWriter
from grammars.schema.notation import BARE, Listing

_CONTROL = "<["
"""How Lark starts a control token."""


class ListingWriter:
    """A writer of a tool's arguments as a `Listing`. It adds what it leaves to the validator to `deferred`."""

    def __init__(self, layouts: Layouts, rules: Rules, listing: Listing, deferred: set[str]) -> None:
        self._layouts = layouts
        self._rules = rules
        self._listing = listing
        self._deferred = deferred
        types: defaultdict[str | None, frozenset[type[Shape]]] = defaultdict(frozenset)
        for named, others in layouts.keys(layouts.root):
            for key, term in [*named.items(), *((None, term) for _, term in others)]:
                types[key] |= set(map(type, layouts.shapes(term)))
        self.types = dict(types)

    def options(self) -> Iterator[str]:
        """Yields an expression for each object shape of the root."""
        rules, listing, root = self._rules, self._listing, self._layouts.root
        close = listing.close if listing.after_value else rules.closing(listing.comma, listing.close)
        for shape, layout in self._layouts.viable(root):
            assert isinstance(shape, Object)
            assert isinstance(layout, ObjectLayout)
            if listing.tags and rules.is_lenient:
                tagged = TagWriter(rules, listing, self.types, self._value)
                yield tagged.write(*layout.entries(rules), len(shape.required), layout.deferred)
            else:
                yield layout.write(rules, Braces(listing.open, listing.comma, close, listing.empty, self._pair))
            self._deferred |= self._layouts.deferred(root, shape, layout)

    def _value(self, term: Term) -> ArgumentValue:
        rules, quoting = self._rules, self._listing.raw
        raw, others = [], []
        for shape, layout in self._layouts.viable(term):
            if quoting and isinstance(shape, String):
                raw.append(shape)
                if rules.is_lenient:
                    layout.deferred += lenient.content(shape, quoting.alphabet, rules.mode)[1]
            else:
                others.append(layout.write(rules))
            self._deferred |= self._layouts.deferred(term, shape, layout)
        return ArgumentValue(raw, rules.member(term, rules.add(" | ".join(others))) if others else None)

    def _pair(self, key: String, term: Term, deferred: list[str]) -> str:
        rules, listing, value = self._rules, self._listing, self._value(term)
        options = []
        if listing.raw:
            for shape, layout in self._layouts.viable(term):
                if isinstance(shape, String):
                    options.append(f"{listing.before_raw} {rules.string(shape, [listing.raw], layout.deferred)}")
                    self._deferred |= self._layouts.deferred(term, shape, layout)
        if value.other:
            # The space is a second way to go on after a number: see `NEVER_VALID`.
            space = '" "?' if listing.after_value.startswith(_CONTROL) else ""
            options.append(f"{listing.before_value} {value.other} {space} {listing.after_value}")
        name = rules.string(key, [BARE], deferred, key=True)
        if listing.before_value.startswith(_CONTROL) and (key.patterns or key.formats or key.most is not None):
            name += f" {NEVER_VALID}"
            deferred.append("the end of a key")
        return f"{name} {rules.add(' | '.join(options))}"
