"""Writes the Lark for free text: plain stretches that hold no markup, and between them code that may."""

from collections.abc import Sequence

from grammars import lark
from grammars.turn.code_spans import CODES, OPENINGS, Code
from grammars.turn.syntax import ModelSyntax
from grammars.turn.write.lexemes import Lexemes

_SOME = "/(?s:.+)/"
_LINE = r"/[^\n]*/"


class ProseWriter:
    """The Lark rules for prose, which may not start with any of `starts`, which are Lark."""

    def __init__(self, lexemes: Lexemes, syntax: ModelSyntax, starts: Sequence[str]) -> None:
        self._lexemes = lexemes
        self._vocabulary = syntax.vocabulary
        self._plain = self._first = lexemes.terminal(f"{_SOME} & {lark.without([*syntax.markers, *OPENINGS])}")
        if starts:
            self._first = lexemes.terminal(rf"{self._plain} & ~(/[ \t\r\n]*/ {lark.either(starts)} {lark.ANY_TEXT})")
        some = lexemes.terminal(_SOME)
        self._markers = sorted(marker for marker in syntax.markers if not self._vocabulary.split_text(marker)[1])
        self._control = lark.tokens(syntax.quotable) if syntax.quotable else None
        self._tokens = lexemes.rule(f"({some}? {self._control})*") if self._control else ""
        self.anything = f"{self._tokens} {some}?"
        """The Lark for text and markup, in any order."""
        opened = {code: lexemes.rule(self.before(code.opener)) for code in CODES}
        lexemes.rules["quoting"] = " | ".join(f"{opened[code]} {self._closed(code)}" for code in CODES)
        self._unclosed = " | ".join(f"{opened[code]} {self._open(code)}" for code in CODES)

    def before(self, markup: str) -> str:
        """Returns the Lark for any text that leaves no code open, then `markup`."""
        until = self._lexemes.until
        return f"({until(self._first, markup)} | quoting {until(self._plain, markup)})"

    def whole(self, blank: bool = True) -> str:
        """Returns the rule for text that may end anywhere. It may be empty or all spaces only with `blank`."""
        first = f"{self._first}?" if blank else self._lexemes.terminal(rf"{self._first} & /\s*\S(?s:.*)/")
        return self._lexemes.rule(f"{first} | quoting {self._plain}? | {self._unclosed}")

    def _closed(self, code: Code) -> str:
        shortest, closers = self._lexemes.shortest, lark.either(map(lark.literal, code.closers))
        rest = f"{self._tokens} {shortest(f'{lark.ANY_TEXT} {closers}')}"
        if not code.is_span:
            return rest
        line_end = shortest(rf'{_LINE} ({closers} | "\n")')
        return lark.either([line_end, *(f"{markup} {rest}" for markup in self._up_to_markup())])

    def _open(self, code: Code) -> str:
        if not code.is_span:
            return self.anything
        return lark.either([self._line(), *(f"{markup} {self.anything}" for markup in self._up_to_markup())])

    def _up_to_markup(self) -> list[str]:
        ways = [f"{self._line()} {self._control}"] if self._control else []
        if self._markers:
            ways.append(self._lexemes.shortest(f"{_LINE} {lark.either(map(lark.literal, self._markers))}"))
        return ways

    def _line(self) -> str:
        return self._lexemes.terminal(r"/[^\n]+/") + "?"
