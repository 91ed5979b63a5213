"""Reads a call's arguments, in whatever notation, as JSON text. Numbers keep their spelling, even a wrong one."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice, product

from grammars.formats.rendering import CDATA
from grammars.schema import CompiledSchema
from grammars.schema.algebra.shapes import EVERYTHING, Array, Keyword, Number, Object, Shape, String
from grammars.schema.emit import lenient
from grammars.turn.pieces import Doubt
from grammars.turn.read.partial_json import OpenString, PartialJson, quoted
from grammars.turn.read.scanner import Reading, Scanner, Unreadable
from grammars.turn.read.tags import TagReader
from grammars.turn.read.values import ValueReader, skip_string
from grammars.turn.syntax import ModelSyntax

_MAX_READINGS = 16
_KINDS = {"{": Object, "[": Array, '"': None, "t": Keyword, "f": Keyword, "n": Keyword}
"""The kind of value that each first character of JSON starts, other than a number. A string stays raw text."""
_UNQUOTED = re.compile(rb'[^"{}]*')
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_LENIENT_NUMBER = re.compile(rf"{lenient.NUMBER[1:-1]}(,{lenient.DIGIT_GROUP[1:-1]})*")
_ALL_KINDS = frozenset(map(type, EVERYTHING))


def json_object(scanner: Scanner) -> Reading[str]:
    """Returns one JSON object, exactly as written. Strings are skipped, so a marker inside one ends nothing."""
    start, depth = scanner.at, 0
    while True:
        yield from scanner.run(_UNQUOTED)
        char = yield from scanner.expect(b'"', b"{", b"}")
        if char == b'"':
            yield from skip_string(scanner, char)
        elif (depth := depth + (1 if char == b"{" else -1)) == 0:
            return scanner.data[start : scanner.at].decode()


class KeyedReader:
    """A reader of one call's arguments, in a format that marks up each key and value.

    After `read`, `doubt` says whether their text can also be cut into other values.
    """

    def __init__(self, scanner: Scanner, syntax: ModelSyntax, schema: CompiledSchema) -> None:
        keyed, listing, spell = syntax.format.keyed, syntax.notation.listing, syntax.vocabulary.spell
        assert keyed
        assert listing
        self.doubt: Doubt | None = None
        self._scanner = scanner
        self._keyed = keyed
        self._types = schema.types
        self._spell = spell
        self._close = syntax.format.close[0]
        self._quote = spell(keyed.quote)
        self._tags = listing.tags
        self._tolerant = schema.mode != "exact"
        self._members: list[list[str]] = []
        self._partial = PartialJson()

    def take_delta(self) -> str:
        """Returns the JSON that has become stable since it was last called, while `read` waits."""
        return self._partial.take_delta(self._members, self._scanner.data, self._scanner.at)

    def read(self) -> Reading[tuple[str, ...]]:
        """Takes the arguments and the call's close, and returns each way to read them as JSON, the likeliest first."""
        scanner, keyed, spell, members = self._scanner, self._keyed, self._spell, self._members
        if (yield from scanner.expect(spell(keyed.open), spell(keyed.empty + self._close))) == spell(keyed.open):
            if self._tags and self._tolerant:
                yield from self._tagged(TagReader(self._tags, spell(self._close), self._types))
            else:
                yield from self._listed()
        readings = [*islice(product(*members), _MAX_READINGS), tuple(options[-1] for options in members)]
        return tuple("{" + ", ".join(reading) + "}" for reading in dict.fromkeys(readings))

    def _listed(self) -> Reading[None]:
        keyed, spell, more = self._keyed, self._spell, True
        openers = {spell(markup): markup for markup in (keyed.before_value, keyed.before_string or keyed.before_value)}
        while more:
            key, opener = yield from self._scanner.text_until(openers)
            if self._is_raw(key, openers[opener]):
                self._open_raw(key)
                text, _ = yield from self._scanner.text_until([spell(keyed.after_value)])
                self._add_raw(key, text)
                if self._tags and len(self._types) > 1 and self._tags.separator.strip() in text:
                    self.doubt = Doubt(f"it is not clear where {key!r} ends")
            else:
                self._add(key, [(yield from self._value(key))])
                if keyed.after_value:
                    yield from self._scanner.expect(spell(keyed.after_value), b" " + spell(keyed.after_value))
            more = yield from self._more()

    def _tagged(self, tags: TagReader) -> Reading[None]:
        written, more = set(), True
        while more:
            key, opener = yield from tags.key(self._scanner)
            written.add(key)
            if self._is_raw(key, opener):
                self._open_raw(key)
                text, more = yield from tags.text(self._scanner, key, written, String in self._kinds(key))
                self._add_raw(key, text)
            else:
                self._add(key, [(yield from self._value(key))])
                yield from tags.closer(self._scanner)
                more = yield from self._more()
        self.doubt = tags.doubt

    def _value(self, key: str) -> Reading[str]:
        on_string = partial(self._open_string, key) if self._keyed.before_string is None else None
        return ValueReader(self._quote, self._tolerant, on_string).member(self._scanner)

    def _more(self) -> Reading[bool]:
        separator, close = self._spell(self._keyed.separator), self._spell(self._close)
        return (yield from self._scanner.expect(separator, close, separator + close)) == separator

    def _kinds(self, key: str) -> frozenset[type[Shape]]:
        return self._types.get(key, self._types.get(None, _ALL_KINDS))

    def _is_raw(self, key: str, opener: str) -> bool:
        keyed, kinds = self._keyed, self._kinds(key)
        if opener != keyed.before_string:
            return False
        if not self._tolerant:
            return String in kinds
        return keyed.before_string != keyed.before_value or not lenient.is_bracketed(kinds)

    def _open_string(self, key: str, at: int, unescape: Callable[[str], str] | None) -> None:
        self._partial.open = OpenString(key, at, 0, unescape)

    def _open_raw(self, key: str) -> None:
        """Starts to stream a raw value, unless it may also be a number or an object: that has no JSON until whole."""
        keyed = self._keyed
        if not keyed.cdata and (self._kinds(key) == {String} or keyed.before_string != keyed.before_value):
            markup = keyed.after_value + keyed.separator + keyed.before_value + self._close
            longest_key = max(len(name or "") for name in self._types) if self._types else 0
            margin = len(self._spell(markup)) + 4 * longest_key if self._tags else 0
            self._partial.open = OpenString(key, self._scanner.at, margin)

    def _add(self, key: str, values: list[str]) -> None:
        self._partial.open = None
        self._members.append([f"{quoted(key)}: {value}" for value in values])

    def _add_raw(self, key: str, text: str) -> None:
        if self._keyed.cdata and text.startswith(CDATA[0]) and text.endswith(CDATA[1]):
            text = text.removeprefix(CDATA[0]).removesuffix(CDATA[1])
        marked_as_string = self._keyed.before_string != self._keyed.before_value
        self._add(key, [quoted(text)] if marked_as_string else self._typed(text, self._kinds(key)))

    def _typed(self, text: str, types: frozenset[type[Shape]]) -> list[str]:
        """Returns the readings of raw text. Where `7` may be a number or a string, the validator chooses."""
        if String not in types:
            return [self._whole_value(text.strip(), _LENIENT_NUMBER) or quoted(text)]
        value = self._whole_value(text, _NUMBER)
        if value and _KINDS.get(value[0], Number) in types:
            return [value, quoted(text)]
        may_be_respelled = self._tolerant and (value or "").startswith(("null", "["))
        return [quoted(text), value] if value and may_be_respelled else [quoted(text)]

    def _whole_value(self, text: str, number: re.Pattern[str]) -> str | None:
        """Returns the JSON of the value that all of `text` spells, if it spells one."""
        if number.fullmatch(text):
            return text
        scanner = Scanner(text.encode(), ended=True)
        try:
            with suppress(Unreadable, ValueError):
                next(ValueReader(self._quote).value(scanner))
        except StopIteration as read:
            if read.value[0] in _KINDS and scanner.at == len(scanner.data):
                return str(read.value)
        return None
