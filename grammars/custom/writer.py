"""Writes a client's parsed grammar again, over the spelling of a string in the model's notation."""

from collections.abc import Callable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from grammars import lark
from grammars.custom.syntax import Choice, Expression, ParsedGrammar, Pattern, Repetition, leaves, names
from grammars.schema import SchemaError
from grammars.schema.emit.rules import Rules
from grammars.schema.emit.scalars import patterns
from grammars.schema.notation import Alphabet, Quoting

_LeafWriter = Callable[[Pattern | str, bool], str]


class CustomGrammarWriter:
    """A writer of a client's grammar as the content of one string.

    Whatever is not recursive becomes one terminal, which llguidance's greedy lexer cannot cut wrongly.
    """

    def __init__(self, parsed: ParsedGrammar, rules: Rules, quoting: Quoting) -> None:
        self._parsed = parsed
        self._rules = rules
        self._quoting = quoting
        self._terminals: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def write(self) -> str:
        """Adds the rules, and returns an expression for the whole string with its quotes."""
        definitions, quoting = self._parsed.definitions, self._quoting
        order = TopologicalSorter({name: names(body) for name, body in definitions.items()})
        with suppress(CycleError):  # the order still gives every definition that reaches no cycle
            order.prepare()
        regular: list[str] = []
        while ready := order.get_ready():
            regular += ready
            order.done(*ready)
        if not names(*self._parsed.ignored).issubset(regular):
            raise SchemaError("%ignore takes terminals only")
        for name in sorted(regular, key=lambda name: not _is_terminal(name)):  # ignored text needs its terminals
            body = _write(definitions[name], self._in_terminal, spaced=not _is_terminal(name))
            self._terminals[name] = self._rules.terminal(body)
        if "start" in regular:
            return self._rules.enclosed(f"({self._terminals['start']} {self._ignored(self._in_terminal)})", quoting)
        self._names = {n: self._rules.name() for n in definitions if not _is_terminal(n) or n not in regular}
        for name, rule in self._names.items():
            self._rules.written[rule] = _write(definitions[name], self._in_rule, spaced=True)
        close = lark.literal(quoting.text_close) if quoting.text_close else ""
        return f"{quoting.open} {self._names['start']} {self._ignored(self._in_rule)} {close} {quoting.close}"

    def _ignored(self, write_leaf: _LeafWriter) -> str:
        """Returns an expression for any amount of the text that `%ignore` allows."""
        options = [_write(item, write_leaf, spaced=False) for item in self._parsed.ignored]
        return f"{lark.either(options)}*" if options else ""

    def _in_terminal(self, leaf: Pattern | str, spaced: bool) -> str:
        """Writes a leaf of a definition that is not recursive."""
        if isinstance(leaf, Pattern):
            return f"{self._ignored(self._in_terminal) if spaced else ''} {_whole(leaf.source, self._quoting.alphabet)}"
        if leaf not in self._terminals:
            raise SchemaError(f"a terminal cannot use the rule `{leaf}`")
        return f"{self._ignored(self._in_terminal) if spaced and _is_terminal(leaf) else ''} {self._terminals[leaf]}"

    def _in_rule(self, leaf: Pattern | str, spaced: bool) -> str:
        """Writes a leaf of a recursive grammar's rule."""
        if isinstance(leaf, str) and leaf in self._names:
            return self._names[leaf]
        return f"{self._ignored(self._in_rule) if spaced else ''} {self._lexeme(leaf)}"

    def _lexeme(self, leaf: Pattern | str) -> str:
        """Writes a leaf as one terminal, or as a rule of small ones if it can hold an escape.

        A terminal that may go on with one escape would swallow the backslash of another.
        """
        body = self._parsed.definitions[leaf] if isinstance(leaf, str) else leaf
        if not self._holds_escapes(body):
            return self._rules.terminal(self._in_terminal(leaf, spaced=False))
        if isinstance(body, Pattern):
            return self._rules.add(patterns.in_pieces(body.source, self._quoting.alphabet, self._rules.terminal))
        return self._rules.add(_write(body, self._in_rule, spaced=False))

    def _holds_escapes(self, expression: Expression) -> bool:
        if isinstance(expression, Pattern):
            return patterns.holds_escapes(expression.source, self._quoting.alphabet)
        parts = [self._parsed.definitions[expression]] if isinstance(expression, str) else leaves(expression)
        return any(map(self._holds_escapes, parts))


def _write(expression: Expression, write_leaf: _LeafWriter, spaced: bool) -> str:
    """Returns `expression` in llguidance's Lark. `spaced` allows ignored text before each terminal."""
    match expression:
        case Choice(options):
            return lark.either(" ".join(_write(i, write_leaf, spaced) for i in option) or '""' for option in options)
        case Repetition(item, least, most):
            return lark.repeat(_write(item, write_leaf, spaced), least, most)
        case _:
            return write_leaf(expression, spaced)


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


def _whole(source: str, alphabet: Alphabet) -> str:
    translation = patterns.translate(f"^{source}$", alphabet, lookaheads=True)
    if not translation.exact:
        raise SchemaError(f"a grammar cannot enforce {source!r:.80}: no lookbehind, backreference, \\b or unusual flag")
    return translation.terminal
