"""Writes the exact grammar of a tool's arguments for a format that lists them one by one, without JSON's braces."""

from collections import defaultdict
from collections.abc import Iterator

from grammars.schema.algebra.shapes import Shape, String, Term
from grammars.schema.emit.layouts import Layouts
from grammars.schema.emit.objects import ObjectLayout
from grammars.schema.emit.rules import NEVER_VALID, Braces, Rules
from grammars.schema.notation import BARE, Listing

_CONTROL = "<["
"""How Lark starts a control token."""


def marked_up(value: str, listing: Listing) -> str:
    """Returns `value`, which is not raw text, between the markup of an argument's value."""
    # The space is a second way to go on after a number: see `NEVER_VALID`.
    space = '" "?' if listing.after_value.startswith(_CONTROL) else ""
    return f"{listing.before_value} {value} {space} {listing.after_value}"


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
        for shape, layout in self._layouts.viable(root):
            assert isinstance(layout, ObjectLayout)
            yield layout.write(rules, Braces(listing.open, listing.comma, listing.close, listing.empty, self._pair))
            self._deferred |= self._layouts.deferred(root, shape, layout)

    def _pair(self, key: String, term: Term, deferred: list[str]) -> str:
        rules, listing = self._rules, self._listing
        options, others = [], []
        for shape, layout in self._layouts.viable(term):
            if listing.raw and isinstance(shape, String):
                options.append(f"{listing.before_raw} {rules.string(shape, [listing.raw], layout.deferred)}")
            else:
                others.append(layout.write(rules))
            self._deferred |= self._layouts.deferred(term, shape, layout)
        if others:
            options.append(marked_up(rules.add(" | ".join(others)), listing))
        name = rules.string(key, [BARE], deferred)
        if listing.before_value.startswith(_CONTROL) and (key.patterns or key.formats or key.most is not None):
            name += f" {NEVER_VALID}"
            deferred.append("the end of a key")
        return f"{name} {rules.add(' | '.join(options))}"
