"""Reads free text, with the code in it, by the rules that `grammars.turn.write.text` writes its grammar by."""

import re
from collections.abc import Callable, Collection

from grammars.turn.code_spans import CODES, OPENINGS
from grammars.turn.read.scanner import Reading, Scanner
from grammars.turn.syntax import ModelSyntax
from grammars.vocabulary import CONTROL

_CODES = {code.opener.encode(): code for code in CODES}
_OPENINGS = [opening.encode() for opening in OPENINGS]
_ONLY_A_LANGUAGE = re.compile(rb"\w*\s*")
"""Code that starts with markup was opened to quote it, unless its opener may be the closer of a nested fence."""


class TextReader:
    """A reader of prose that skips the markup in code.

    With `holds`, markup in code waits until the code is closed, since it may yet prove to be a call.
    """

    def __init__(self, scanner: Scanner, syntax: ModelSyntax, emit: Callable[[bytes], None], holds: bool) -> None:
        self.held: int | None = None
        """The offset of the text that has not been emitted."""
        self._scanner = scanner
        self._syntax = syntax
        self._emit = emit
        self._holds = holds
        self._has_fenced = False

    def read(self, stops: Collection[bytes]) -> Reading[bytes | None]:
        """Takes the first of `stops` that is not code, or everything if none comes."""
        scanner = self._scanner
        while (stop := (yield from scanner.until([*stops, *_OPENINGS], self._emit))) in _OPENINGS:
            scanner.at -= len(stop or b"")
            self._emit(opener := (yield from scanner.expect(*_CODES)))
            yield from self._code(opener)
            self._has_fenced = self._has_fenced or not _CODES[opener].is_span
        return stop

    def _code(self, opener: bytes) -> Reading[None]:
        scanner, syntax, code = self._scanner, self._syntax, _CODES[opener]
        spell = syntax.vocabulary.spell
        closers = [closer.encode() for closer in code.closers]
        end = [spell(syntax.text_end)] if spell(syntax.text_end).startswith(CONTROL) else []
        line_end = [b"\n"] if code.is_span else []
        markup = [CONTROL, *map(spell, syntax.markers)]
        opened = scanner.at
        stop = yield from scanner.until([*closers, *line_end, *markup, *end], self._emit)
        if stop and stop not in (*closers, *line_end, *end):
            start = scanner.at = scanner.at - len(stop)
            holds = self._holds and (self._has_fenced or not _ONLY_A_LANGUAGE.fullmatch(scanner.data, opened, start))
            self.held = start if holds else None
            stop = yield from scanner.until([*closers, *end], len if holds else self._emit)
            if holds and stop:
                self.held = None
                self._emit(bytes(scanner.data[start : scanner.at - len(stop)]))
        if stop in end:
            scanner.at -= len(stop or b"")
        elif stop:
            self._emit(stop)
