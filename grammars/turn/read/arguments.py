"""Reads a call's arguments, in whatever notation, as JSON text. Numbers keep their spelling, even a wrong one."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice, product

from grammars.formats.writing import CDATA
from grammars.schema import CompiledSchema
from grammars.schema.algebra.shapes import Array, Keyword, Number, Object, Shape, String
from grammars.turn.pieces import Doubt
from grammars.turn.read.partial_json import OpenString, Progress, quoted
from grammars.turn.read.scanner import Reading, Scanner, Unreadable
from grammars.turn.read.tags import TagReader
from grammars.turn.read.values import ValueReader, raw, skip_string
from grammars.turn.syntax import ModelSyntax

_MAX_READINGS = 16
_UNQUOTED = re.compile(rb'[^"{}]*')
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


def json_object(scanner: Scanner) -> Reading[str]:
    """One JSON object, exactly as written. Strings are skipped, so a marker inside one ends nothing."""
    start, depth = scanner.at, 0
    while True:
        yield from scanner.run(_UNQUOTED)
        char = yield from scanner.expect(b'"', b"{", b"}")
        if char == b'"':
            yield from skip_string(scanner, char)
        elif (depth := depth + (1 if char == b"{" else -1)) == 0:
            return scanner.data[start : scanner.at].decode()


class KeyedReader:
    """For one call. After `read`, `doubt` says whether its text can also be cut into other values."""

    def __init__(self, syntax: ModelSyntax, schema: CompiledSchema) -> None:
        keyed, listing, spell = syntax.format.keyed, syntax.notation.listing, syntax.vocabulary.spell
        assert keyed
        assert listing
        self.doubt: Doubt | None = None
        self._keyed = keyed
        self._types = schema.types
        self._spell = spell
        self._close = syntax.format.close[0]
        self._quote = spell(keyed.quote)
        self._tags = listing.tags
        self._tolerant = schema.mode != "exact"
        self._members: list[list[str]] = []
        self._progress = Progress()
        self._key_at_hand = ""
        self._values = ValueReader(
            self._quote, self._tolerant, self._open_string if keyed.before_string is None else None
        )

    def news(self, scanner: Scanner) -> str:
        """While `read` waits: the JSON that has become sure since this was last asked."""
        return self._progress.news(self._members, scanner.data, scanner.at)

    def read(self, scanner: Scanner) -> Reading[tuple[str, ...]]:
        """The arguments and the call's closing markup. Raw text can be read in several ways, the likeliest first."""
        keyed, spell, members = self._keyed, self._spell, self._members
        if (yield from scanner.expect(spell(keyed.open), spell(keyed.empty + self._close))) == spell(keyed.open):
            if self._tags and self._tolerant:
                yield from self._tagged(scanner, TagReader(self._tags, spell(self._close), self._types))
            else:
                yield from self._listed(scanner)
        readings = [*islice(product(*members), _MAX_READINGS), tuple(options[-1] for options in members)]
        return tuple("{" + ", ".join(reading) + "}" for reading in dict.fromkeys(readings))

    def _listed(self, scanner: Scanner) -> Reading[None]:
        keyed, spell, more = self._keyed, self._spell, True
        openers = {spell(markup): markup for markup in (keyed.before_value, keyed.before_string or keyed.before_value)}
        while more:
            key, opener = yield from raw(scanner, *openers)
            self._key_at_hand = key
            if self._is_raw(key, openers[opener]):
                self._open_raw(scanner, key)
                text, _ = yield from raw(scanner, spell(keyed.after_value))
                self._add_raw(key, text)
                if self._tags and len(self._types) > 1 and self._tags.separator.strip() in text:
                    self.doubt = Doubt(f"it is not clear where {key!r} ends")
            else:
                self._add(key, [(yield from self._values.member(scanner))])
                if keyed.after_value:
                    yield from scanner.expect(spell(keyed.after_value), b" " + spell(keyed.after_value))
            more = yield from self._more(scanner)

    def _tagged(self, scanner: Scanner, tags: TagReader) -> Reading[None]:
        written, more = set(), True
        while more:
            key, opener = yield from tags.key(scanner)
            written.add(key)
            self._key_at_hand = key
            if self._is_raw(key, opener):
                self._open_raw(scanner, key)
                text, more = yield from tags.text(scanner, key, written)
                self._add_raw(key, text)
            else:
                self._add(key, [(yield from self._values.member(scanner))])
                yield from tags.closer(scanner)
                more = yield from self._more(scanner)
        self.doubt = tags.doubt

    def _more(self, scanner: Scanner) -> Reading[bool]:
        separator, close = self._spell(self._keyed.separator), self._spell(self._close)
        return (yield from scanner.expect(separator, close, separator + close)) == separator

    def _kinds(self, key: str) -> frozenset[type[Shape]]:
        return self._types.get(key, self._types.get(None, frozenset()))

    def _is_raw(self, key: str, opener: str) -> bool:
        return String in self._kinds(key) and opener == self._keyed.before_string

    def _open_string(self, at: int, unescape: Callable[[str], str] | None) -> None:
        self._progress.open = OpenString(self._key_at_hand, at, 0, unescape)

    def _open_raw(self, scanner: Scanner, key: str) -> None:
        """Text that may also be a number or an object has no JSON until it is whole."""
        keyed = self._keyed
        if not keyed.cdata and (self._kinds(key) == {String} or keyed.before_string != keyed.before_value):
            markup = keyed.after_value + keyed.separator + keyed.before_value + self._close
            longest_key = max(len(name or "") for name in self._types) if self._types else 0
            margin = len(self._spell(markup)) + 4 * longest_key if self._tags else 0
            self._progress.open = OpenString(key, scanner.at, margin)

    def _add(self, key: str, values: list[str]) -> None:
        self._progress.open = None
        self._members.append([f"{quoted(key)}: {value}" for value in values])

    def _add_raw(self, key: str, text: str) -> None:
        if self._keyed.cdata and text.startswith(CDATA[0]) and text.endswith(CDATA[1]):
            text = text.removeprefix(CDATA[0]).removesuffix(CDATA[1])
        marked_as_string = self._keyed.before_string != self._keyed.before_value
        self._add(key, [quoted(text)] if marked_as_string else self._typed(text, self._kinds(key)))

    def _typed(self, text: str, types: frozenset[type[Shape]]) -> list[str]:
        """Where the schema allows `7` as a number and as a string, the validator chooses."""
        values = []
        with suppress(Unreadable, ValueError):
            scanner = Scanner(text.encode(), ended=True)
            try:
                next(ValueReader(self._quote).value(scanner))
            except StopIteration as read:
                kinds = {"{": Object, "[": Array, '"': None, "t": Keyword, "f": Keyword, "n": Keyword}
                kind = kinds.get(read.value[0], Number)
                if (
                    scanner.at == len(scanner.data)
                    and kind in types
                    and (kind is not Number or _NUMBER.fullmatch(text))
                ):
                    values.append(read.value)
        return [*values, quoted(text)]
