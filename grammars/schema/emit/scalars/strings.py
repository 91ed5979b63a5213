"""A string shape as a terminal."""

import re
from collections.abc import Iterable

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra.shapes import String
from grammars.schema.emit.scalars import patterns, string_formats
from grammars.schema.emit.scalars.terminals import probe
from grammars.schema.notation import JSON_ALPHABET, Alphabet

_MAX_LENGTH = 2**31 - 1
_MARKER_START = re.compile(r"(<(?=[^\s<>]+>)|\[(?=/?[A-Z_]+\]))")


def content(shape: String, alphabet: Alphabet = JSON_ALPHABET) -> tuple[str | None, list[str]]:
    """Returns what stands between the quotes, or None if no string fits, and the keywords that it does not enforce."""
    if shape.values is not None:
        if sum(map(len, shape.values)) > limits.MAX_LITERAL_CHARACTERS:
            return f"{alphabet.loose_char}*", ["enum"]
        if not alphabet.escapes and any(map(_MARKER_START.search, shape.values)):
            return lark.either(map(_unforced, sorted(shape.values))), ["enum"]
        return _literals(shape.values, alphabet), []
    if not (shape.patterns or shape.formats):
        return _simple(shape, alphabet)
    # Intersections are what costs, so give them up one kind at a time.
    for lengths, lookaheads in ((True, True), (False, True), (True, False), (False, False)):
        written, dropped = _constrained(shape, alphabet, lengths, lookaheads)
        if (verdict := probe(f'"=" {written} "\\u0000"')) != "costly":
            return (written if verdict == "fine" else None), dropped
    bare, dropped = _simple(shape, alphabet)
    return bare, ["pattern or format", *dropped]


def _unforced(value: str) -> str:
    """Returns an expression for a raw string in which no marker is forced (see `notation`).

    A raw string has no escapes, so the second spelling is a wrong character, which the validator refuses.
    """
    pieces = enumerate(_MARKER_START.split(value))
    return " ".join(f'({lark.literal(piece)} | "\\u0001")' if odd % 2 else lark.literal(piece) for odd, piece in pieces)


def _simple(shape: String, alphabet: Alphabet) -> tuple[str | None, list[str]]:
    if shape.least > _MAX_LENGTH or (shape.most == 0 and "" in shape.excluded):
        return None, []
    if not shape.excluded:
        return _length(alphabet.loose_char, shape), []
    if sum(map(len, shape.excluded)) > limits.MAX_LITERAL_CHARACTERS // 10:
        return _length(alphabet.char, shape), ["keys or values that are excluded"]
    return f"({_length(alphabet.char, shape)} & ~{_literals(shape.excluded, alphabet)})", []


def _constrained(shape: String, alphabet: Alphabet, lengths: bool, lookaheads: bool) -> tuple[str, list[str]]:
    tests: list[tuple[str, str | None, bool, bool]]
    tests = [("pattern", pattern, True, holds) for pattern, holds in sorted(shape.patterns)]
    tests += [("format", string_formats.pattern(n), n in string_formats.EXACT, h) for n, h in sorted(shape.formats)]
    parts, dropped = [], []
    for keyword, pattern, exact, holds in tests:
        translation = patterns.translate(pattern, alphabet, lookaheads) if pattern else None
        exact = exact and translation is not None and translation.exact
        # The format patterns bound their digits, so their complements would admit valid strings.
        exact = exact and (holds or keyword == "pattern")
        if translation and (holds or exact):
            parts.append(f"{'' if holds else '~'}({translation.terminal})")
        if not exact:
            dropped.append(keyword)
    if (shape.least or shape.most is not None) and lengths:
        parts.append(f"({_length(alphabet.char, shape)})")
    elif shape.least or shape.most is not None:
        dropped.append("length")
    if all(part.startswith("~") for part in parts):
        parts.append(f"{alphabet.char}*")
    if shape.excluded:
        parts.append(f"~{_literals(shape.excluded, alphabet)}")
    return f"({' & '.join(parts)})", dropped


def _length(char: str, shape: String) -> str:
    return lark.repeat(char, shape.least, shape.most if (shape.most or 0) <= _MAX_LENGTH else None)


def _literals(values: Iterable[str], alphabet: Alphabet) -> str:
    return lark.either(map(alphabet.spell, sorted(values)))
