"""Reads a call's arguments, in whatever notation, as JSON text. Numbers keep their spelling."""

import json
import re
from contextlib import suppress
from itertools import islice, product

from grammars.formats import Keyed
from grammars.schema import CompiledSchema
from grammars.schema.notation import PYTHON_WORDS
from grammars.schema.shapes import Array, Keyword, Number, Object, Shape, String
from grammars.turn.scanner import Reading, Scanner, Unreadable
from grammars.vocabulary import Vocabulary

SPACE = re.compile(rb"\s*")
_MAX_READINGS = 16
_MAX_DEPTH = 100
_UNQUOTED = re.compile(rb'[^"{}]*')
_QUOTED = {b'"': re.compile(rb'[^"\\]*'), b"'": re.compile(rb"[^'\\]*")}
_SCALAR = re.compile(rb"[\w.+-]*")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\x..|\\U.{8}|\\.", re.DOTALL)
_WORDS = {word: word for word in PYTHON_WORDS} | {python: word for word, python in PYTHON_WORDS.items()}


def json_object(scanner: Scanner) -> Reading[str]:
    """One JSON object, exactly as written. Strings are skipped, so a marker inside one ends nothing."""
    start, depth = scanner.at, 0
    while True:
        yield from scanner.run(_UNQUOTED)
        char = yield from scanner.expect(b'"', b"{", b"}")
        if char == b'"':
            yield from _skip_string(scanner, char)
        elif (depth := depth + (1 if char == b"{" else -1)) == 0:
            return scanner.data[start : scanner.at].decode()


def _skip_string(scanner: Scanner, quote: bytes) -> Reading[None]:
    while True:
        yield from scanner.run(_QUOTED[quote])
        if (yield from scanner.expect(quote, b"\\")) == quote:
            return
        yield from scanner.expect((yield from scanner.peek()))


class KeyedReader:
    def __init__(self, keyed: Keyed, close: str, vocabulary: Vocabulary) -> None:
        self._keyed = keyed
        self._spell = vocabulary.spell
        self._close = close
        self._quote = vocabulary.spell(keyed.quote)

    def read(self, scanner: Scanner, schema: CompiledSchema) -> Reading[tuple[str, ...]]:
        """The arguments and the call's closing markup. Raw text can be read in several ways, the likeliest first."""
        keyed, spell = self._keyed, self._spell
        members: list[list[str]] = []
        more = (yield from scanner.expect(spell(keyed.open), spell(keyed.empty + self._close))) == spell(keyed.open)
        before = {spell(keyed.before_value), spell(keyed.before_string or keyed.before_value)}
        while more:
            key, opener = yield from _raw(scanner, *before)
            types = schema.types.get(key, schema.types.get(None, frozenset()))
            if String not in types or keyed.before_string is None or opener != spell(keyed.before_string):
                values = [(yield from self._value(scanner, 0))]
                yield from scanner.expect(spell(keyed.after_value))
            else:
                text, _ = yield from _raw(scanner, spell(keyed.after_value))
                values = self._typed(text, types) if len(before) == 1 else [_quoted(text)]
            members.append([f"{_quoted(key)}: {value}" for value in values])
            more = (yield from scanner.expect(spell(keyed.separator), spell(self._close))) != spell(self._close)
        readings = [*islice(product(*members), _MAX_READINGS), tuple(options[-1] for options in members)]
        return tuple("{" + ", ".join(reading) + "}" for reading in dict.fromkeys(readings))

    def _typed(self, text: str, types: frozenset[type[Shape]]) -> list[str]:
        """Where the schema allows `7` as a number and as a string, the validator chooses."""
        values = []
        with suppress(Unreadable, ValueError):
            scanner = Scanner(text.encode(), ended=True)
            try:
                next(self._value(scanner, 0))
            except StopIteration as read:
                kinds = {"{": Object, "[": Array, '"': None, "t": Keyword, "f": Keyword, "n": Keyword}
                if scanner.at == len(scanner.data) and kinds.get(read.value[0], Number) in types:
                    values.append(read.value)
        return [*values, _quoted(text)]

    def _value(self, scanner: Scanner, depth: int) -> Reading[str]:
        if depth > _MAX_DEPTH:
            raise Unreadable
        opener = yield from scanner.choose([b"[", b"{", *([self._quote] if self._quote else _QUOTED)])
        if opener is None:
            word = (yield from scanner.run(_SCALAR)).decode()
            if word not in _WORDS and not _NUMBER.fullmatch(word):
                raise Unreadable
            return _WORDS.get(word, word)
        if opener == self._quote:
            return _quoted((yield from _raw(scanner, opener))[0])
        if opener in _QUOTED:
            start = scanner.at
            yield from _skip_string(scanner, opener)
            return _quoted(_ESCAPE.sub(_unescape, scanner.data[start : scanner.at - 1].decode()))
        closer = b"]" if opener == b"[" else b"}"
        items: list[str] = []
        yield from scanner.run(SPACE)
        while not (yield from scanner.choose([closer])):
            if items:
                yield from scanner.expect(b",")
                yield from scanner.run(SPACE)
            key = (yield from self._key(scanner, depth)) if opener == b"{" else ""
            items.append(key + (yield from self._value(scanner, depth + 1)))
            yield from scanner.run(SPACE)
        return opener.decode() + ", ".join(items) + closer.decode()

    def _key(self, scanner: Scanner, depth: int) -> Reading[str]:
        if self._quote:
            key = _quoted((yield from _raw(scanner, b":"))[0])
        else:
            key = yield from self._value(scanner, depth + 1)
            yield from scanner.expect(b":")
        yield from scanner.run(SPACE)
        return f"{key}: "


def _raw(scanner: Scanner, *stops: bytes) -> Reading[tuple[str, bytes]]:
    text = bytearray()
    if (stop := (yield from scanner.until(stops, text.extend))) is None:
        raise Unreadable
    return text.decode(), stop


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unescape(found: re.Match[str]) -> str:
    escape = found[0]
    return (
        chr(int(escape[2:], 16)) if escape[1] in "xU" else "'" if escape[1] == "'" else str(json.loads(f'"{escape}"'))
    )
