"""The Lark rules of one schema as they are collected, and the contract of what writes them."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Protocol

from grammars import lark
from grammars.schema.algebra.shapes import String, Term
from grammars.schema.emit.scalars import strings
from grammars.schema.limits import MAX_INDENT
from grammars.schema.notation import Notation, Quoting

_SPACE = rf"( |\r?\n[ \t]{{0,{MAX_INDENT}}})?"
PUNCTUATION = {
    "OPEN_OBJECT": rf"/\{{{_SPACE}/",
    "CLOSE_OBJECT": rf"/{_SPACE}\}}/",
    "OPEN_ARRAY": rf"/\[{_SPACE}/",
    "CLOSE_ARRAY": rf"/{_SPACE}\]/",
    "COMMA": f"/,{_SPACE}/",
    "COLON": "/: ?/",
}

NEVER_VALID = r'"\u0001"?'
"""An optional character that no valid value holds.

llguidance panics where only a control token can follow a terminal that it does not know to have ended, which
is so with an intersection. This gives it a second way to go on, which the validator refuses.
"""

StringWriter = Callable[["Rules", Quoting], str]
"""A function that writes the strings that the schema leaves unconstrained."""


class Rules:
    """The Lark rules of one schema, collected in `written`.

    Rule names start with `prefix` and terminals are named by content, so the rules of many schemas can be joined.
    """

    def __init__(self, prefix: str, notation: Notation, value: Callable[[Term], str], live: Set[Term]) -> None:
        self.written = dict(PUNCTUATION)
        self.notation = notation
        self.free_strings: StringWriter | None = None
        self.value = value
        """A function that gives the symbol for a term, which must be among `live`: those that some value satisfies."""
        self.live = live
        self._prefix = prefix
        self._count = 0

    def name(self) -> str:
        """Returns an unused rule name."""
        self._count += 1
        return f"{self._prefix}_{self._count}"

    def add(self, body: str) -> str:
        """Adds a rule, and returns its name."""
        name = self.name()
        self.written[name] = body
        return name

    def define_with_state(self, name: str, options: Iterable[tuple[str, str | None]]) -> None:
        """Adds a rule that takes a 64-bit parameter, `_`. Each option has its condition, if any."""
        self.written[f"{name}::_"] = "\n    | ".join(f"{body} %if {test}" if test else body for body, test in options)

    def terminal(self, body: str) -> str:
        """Adds a terminal, and returns its name."""
        if body.startswith(("%json", '"-" %json')):  # Lark takes this only as a rule
            return self.add(body)
        name = "T_" + hashlib.sha256(body.encode()).hexdigest()[:20].upper()
        self.written[name] = body
        return name

    def shortest(self, body: str) -> str:
        """Adds a terminal that ends at its first match, and returns its name.

        Excluding later matches by intersection is too costly under a count.
        """
        terminal = self.terminal(body)
        self.written[f"{terminal.lower()}[lazy]"] = terminal
        return terminal.lower()

    def string(self, shape: String, quotings: Iterable[Quoting], deferred: list[str]) -> str:
        """Returns an expression for the strings of `shape`, which has some. Adds what it leaves out to `deferred`."""
        options = []
        for quoting in quotings:
            if self.free_strings and shape == String():
                options.append(self.free_strings(self, quoting))
                continue
            body, dropped = strings.content(shape, quoting.alphabet)
            deferred += dropped
            if body is None:
                continue
            if quoting.within and shape.values is None:
                body = f"({body} & {quoting.within})"
            if _may_panic(body, quoting):
                deferred.append("the end of a string")
            options.append(self.enclosed(body, quoting))
        return options[0] if len(options) == 1 else lark.either(options)

    def enclosed(self, body: str, quoting: Quoting) -> str:
        """Returns an expression for the string content `body` between the quotes of `quoting`."""
        # The lexer never backtracks, so a closing text must be part of the terminal that it ends.
        close = lark.literal(quoting.text_close) if quoting.text_close else ""
        if quoting.alphabet.escapes:
            return self.terminal(f"{quoting.open} {body} {close}")
        if close and not quoting.close:
            body = f"({body} & {lark.without([quoting.text_close])})"
        guard = NEVER_VALID if _may_panic(body, quoting) else ""
        return " ".join(filter(None, (quoting.open, self.terminal(f"{body} {close}"), guard, quoting.close)))

    def pair(self, key: String, term: Term, deferred: list[str]) -> str:
        """Returns an expression for a key, its colon and its value."""
        return f"{self.string(key, self.notation.keys, deferred)} COLON {self.value(term)}"

    def braces(self) -> "Braces":
        """Returns the punctuation of a JSON object."""
        return Braces("OPEN_OBJECT", "COMMA", "CLOSE_OBJECT", "OPEN_OBJECT CLOSE_OBJECT", self.pair)


def _may_panic(body: str, quoting: Quoting) -> bool:
    return bool(quoting.close) and not quoting.text_close and " & " in body


@dataclass(frozen=True)
class Braces:
    """The punctuation of an object, and what writes one of its members."""

    open: str
    comma: str
    close: str
    empty: str
    pair: Callable[[String, Term, list[str]], str]


def depth(root: str, rules: Mapping[str, str], prefix: str) -> int:
    """Returns the depth of a walk that visits each rule once, in the order of its mentions."""
    mentions = re.compile(rf"{prefix}_\d+").findall
    seen, deepest, path = set(), 0, [iter([root])]
    while path:
        if (name := next(path[-1], None)) is None:
            path.pop()
        elif name not in seen:
            seen.add(name)
            path.append(iter(mentions(rules.get(name) or rules.get(f"{name}::_", ""))))
            deepest = max(deepest, len(path))
    return deepest


class Layout(Protocol):
    """A way to write one shape as rules."""

    deferred: list[str]
    """The constraints that the layout leaves to the validator. `write` may add to them."""

    @property
    def parts(self) -> Iterable[Term]:
        """Every term that `write` may use."""

    def viable(self, live: Set[Term]) -> bool:
        """Whether a whole value can be written from the `live` terms alone."""

    def write(self, rules: Rules) -> str:
        """Adds the rules that the shape needs, and returns an expression for its values."""
