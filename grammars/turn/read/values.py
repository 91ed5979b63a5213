"""Reads one value, in JSON, Python or a format's own quotes, as JSON text. Numbers keep their spelling."""

import json
import re
from collections.abc import Callable

from grammars.schema.emit.lenient import NUMBER_TAIL
from grammars.schema.notation import PYTHON_WORDS
from grammars.turn.read.partial_json import quoted
from grammars.turn.read.scanner import SPACE, Reading, Scanner, Unreadable

_MAX_DEPTH = 100
_QUOTED = {b'"': re.compile(rb'[^"\\]*'), b"'": re.compile(rb"[^'\\]*")}
_SCALAR = re.compile(f"[0-9{NUMBER_TAIL}]*".encode())
_BARE_KEY = re.compile(rb"[^\n,:}]*")
_GROUP_STARTS = [b",%d" % digit for digit in range(10)]
_ESCAPE = re.compile(r"""(?:\\u[0-9a-fA-F]{4})+|\\x[0-9a-fA-F]{2}|\\U000[0-9a-fA-F]{5}|\\["'\\/bfnrt]""")
_WORDS = {word: word for word in PYTHON_WORDS} | {python: word for word, python in PYTHON_WORDS.items()}

OnString = Callable[[int, Callable[[str], str] | None], None]
"""A callback that gets the offset at which an outermost string starts, and what undoes its escapes."""


class ValueReader:
    """A reader of values. `quote` is the format's own string delimiter, where it has one."""

    def __init__(self, quote: bytes = b"", tolerant: bool = False, on_string: OnString | None = None) -> None:
        self._quote = quote
        self._tolerant = tolerant
        self._on_string = on_string

    def member(self, scanner: Scanner, depth: int = 0) -> Reading[str]:
        """Returns a key's value as JSON. To a `tolerant` reader, `2,500` is one value here."""
        value = yield from self.value(scanner, depth)
        while self._tolerant and value[0] in "+-.0123456789":
            start = scanner.at
            if not (yield from scanner.choose(_GROUP_STARTS)):
                break
            yield from scanner.run(_BARE_KEY if self._quote else _SCALAR)
            if (yield from scanner.peek()) == b":":  # it was the next key
                scanner.at = start
                break
            value += scanner.data[start : scanner.at].decode()
        return value

    def value(self, scanner: Scanner, depth: int = 0) -> Reading[str]:
        """Returns the next value as JSON."""
        if depth > _MAX_DEPTH:
            raise Unreadable
        opener = yield from scanner.choose([b"[", b"{", *([self._quote] if self._quote else _QUOTED)])
        if opener is None:
            word = (yield from scanner.run(_SCALAR)).decode()
            if word not in _WORDS and not word.lstrip("+-.")[:1].isdigit():
                raise Unreadable
            return _WORDS.get(word, word)
        if self._on_string and depth == 0 and opener not in (b"[", b"{"):
            self._on_string(scanner.at, None if self._quote else _unescaped)
        if opener == self._quote:
            return quoted((yield from scanner.text_until([opener]))[0])
        if opener in _QUOTED:
            start = scanner.at
            yield from skip_string(scanner, opener)
            return quoted(_unescaped(scanner.data[start : scanner.at - 1].decode()))
        closer = b"]" if opener == b"[" else b"}"
        items: list[str] = []
        yield from scanner.run(SPACE)
        while not (yield from scanner.choose([closer])):
            if items:
                yield from scanner.expect(b",")
                yield from scanner.run(SPACE)
                if (yield from scanner.choose([closer])):
                    break
            if opener == b"{":
                items.append((yield from self._key(scanner, depth)) + (yield from self.member(scanner, depth + 1)))
            else:
                items.append((yield from self.value(scanner, depth + 1)))
            yield from scanner.run(SPACE)
        return opener.decode() + ", ".join(items) + closer.decode()

    def _key(self, scanner: Scanner, depth: int) -> Reading[str]:
        if self._quote:
            key = quoted((yield from scanner.text_until([b":"]))[0])
        else:
            key = yield from self.value(scanner, depth + 1)
            yield from scanner.expect(b":")
        yield from scanner.run(SPACE)
        return f"{key}: "


def skip_string(scanner: Scanner, quote: bytes) -> Reading[None]:
    """Takes the rest of a string that `quote` has opened."""
    while True:
        yield from scanner.run(_QUOTED[quote])
        if (yield from scanner.expect(quote, b"\\")) == quote:
            return
        yield from scanner.expect((yield from scanner.peek()))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(_unescape, text)


def _unescape(found: re.Match[str]) -> str:
    escape = found[0]
    if escape[1] in "xU":
        return chr(int(escape[2:], 16))
    return "'" if escape[1] == "'" else str(json.loads(f'"{escape}"'))
