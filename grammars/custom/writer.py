"""Writes a client's parsed grammar again, over the spelling of a string in the model's notation."""

from graphlib import CycleError, TopologicalSorter

from grammars import lark
from grammars.custom.syntax import Choice, Expression, Pattern, Repeat, Syntax, names
from grammars.schema import SchemaError
from grammars.schema.emit.rules import Rules
from grammars.schema.emit.scalars import patterns
from grammars.schema.notation import Alphabet, Quoting


class Writer:
    """Whatever is not recursive becomes one terminal, which llguidance's greedy lexer cannot cut wrongly."""

    def __init__(self, syntax: Syntax, rules: Rules, quoting: Quoting) -> None:
        self._syntax = syntax
        self._rules = rules
        self._quoting = quoting
        self._terminals: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def write(self) -> str:
        graph = {name: set(names(body)) for name, body in self._syntax.definitions.items()}
        order = TopologicalSorter(graph)
        try:
            order.prepare()
        except CycleError:  # the order still gives every definition that reaches no cycle
            recursive = True
        else:
            recursive = False
        regular: list[str] = []
        while ready := order.get_ready():
            regular += ready
            order.done(*ready)
        if any(name not in regular for item in self._syntax.ignored for name in names(item)):
            raise SchemaError("%ignore takes terminals only")
        for name in sorted(regular, key=lambda name: not _is_terminal(name)):  # ignored text needs its terminals
            body = self._regular(self._syntax.definitions[name], spaced=not _is_terminal(name))
            self._terminals[name] = self._rules.terminal(body)
        if not recursive or "start" in regular:
            return self._rules.enclosed(f"({self._terminals['start']} {self._ignored()})", self._quoting)
        self._names = {name: self._rules.name() for name in graph if not _is_terminal(name) or name not in regular}
        for name, rule in self._names.items():
            self._rules.written[rule] = self._free(self._syntax.definitions[name], spaced=True)
        close = lark.literal(self._quoting.text_close) if self._quoting.text_close else ""
        return f"{self._quoting.open} {self._names['start']} {self._gap()} {close} {self._quoting.close}"

    def _ignored(self) -> str:
        options = [self._regular(item, spaced=False) for item in self._syntax.ignored]
        return f"{lark.either(options)}*" if options else ""

    def _regular(self, expression: Expression, spaced: bool) -> str:
        """`spaced` allows ignored text before each terminal."""
        match expression:
            case Choice(options):
                return lark.either(" ".join(self._regular(i, spaced) for i in option) or '""' for option in options)
            case Repeat(item, least, most):
                return lark.repeat(self._regular(item, spaced), least, most)
            case Pattern(source):
                return f"{self._ignored() if spaced else ''} {_whole(source, self._quoting.alphabet)}"
            case name if name not in self._terminals:
                raise SchemaError(f"a terminal cannot use the rule `{name}`")
            case name:
                return f"{self._ignored() if spaced and _is_terminal(name) else ''} {self._terminals[name]}"

    def _gap(self) -> str:
        options = [self._free(item, spaced=False) for item in self._syntax.ignored]
        return f"{lark.either(options)}*" if options else ""

    def _free(self, expression: Expression, spaced: bool) -> str:
        match expression:
            case Choice(options):
                return lark.either(" ".join(self._free(i, spaced) for i in option) or '""' for option in options)
            case Repeat(item, least, most):
                return lark.repeat(self._free(item, spaced), least, most)
            case str() if expression in self._names:
                return self._names[expression]
            case _:
                return f"{self._gap() if spaced else ''} {self._lexeme(expression)}"

    def _lexeme(self, expression: Pattern | str) -> str:
        """A terminal that may go on with one escape would swallow the backslash of another. Such a one is cut up."""
        body = self._syntax.definitions[expression] if isinstance(expression, str) else expression
        if not any(patterns.holds_escapes(source, self._quoting.alphabet) for source in self._sources(body)):
            return self._rules.terminal(self._regular(expression, spaced=False))
        if isinstance(body, Pattern):
            return self._rules.add(patterns.in_pieces(body.source, self._quoting.alphabet, self._rules.terminal))
        return self._rules.add(self._free(body, spaced=False))

    def _sources(self, expression: Expression) -> set[str]:
        match expression:
            case Choice(options):
                return {source for option in options for item in option for source in self._sources(item)}
            case Repeat(item):
                return self._sources(item)
            case Pattern(source):
                return {source}
            case name:
                return self._sources(self._syntax.definitions[name])


def _is_terminal(name: str) -> bool:
    return name.lstrip("_")[:1].isupper()


def _whole(source: str, alphabet: Alphabet) -> str:
    translation = patterns.translate(f"^{source}$", alphabet, lookaheads=True)
    if not translation.exact:
        raise SchemaError(f"a grammar cannot enforce {source!r:.80}: no lookbehind, backreference, \\b or unusual flag")
    return translation.terminal
