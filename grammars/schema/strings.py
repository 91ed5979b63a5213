"""A string shape as a terminal."""

from collections.abc import Iterable

from grammars import lark
from grammars.schema import limits, patterns, string_formats
from grammars.schema.patterns import CHAR, LOOSE_CHAR
from grammars.schema.shapes import String
from grammars.schema.terminals import probe

_QUOTE = lark.literal('"')
_MAX_LENGTH = 2**31 - 1


def terminal(shape: String) -> tuple[str | None, list[str]]:
    """The terminal, or None if no string fits, and the keywords that it does not enforce."""
    if shape.values is not None:
        fits = sum(map(len, shape.values)) <= limits.MAX_LITERAL_CHARACTERS
        return (_literals(shape.values), []) if fits else (terminal(String())[0], ["enum"])
    if not (shape.patterns or shape.formats):
        return _simple(shape)
    # Intersections are what costs, so give them up one kind at a time.
    for lengths, lookaheads in ((True, True), (False, True), (True, False), (False, False)):
        written, dropped = _constrained(shape, lengths, lookaheads)
        if (verdict := probe(written)) != "costly":
            return (written if verdict == "fine" else None), dropped
    written, dropped = _constrained(String(formats=shape.formats), True, True)
    bare, more = _simple(shape)
    return (written if shape.formats and probe(written) == "fine" else bare), ["pattern", *more]


def _simple(shape: String) -> tuple[str | None, list[str]]:
    if shape.least > _MAX_LENGTH:
        return None, []
    if not shape.excluded:
        return f"{_QUOTE} {_length(LOOSE_CHAR, shape)} {_QUOTE}", []
    written = f"({_QUOTE} {_length(CHAR, shape)} {_QUOTE}) & ~{_literals(shape.excluded)}"
    if shape.most == 0 and "" in shape.excluded:
        return None, []
    if sum(map(len, shape.excluded)) > limits.MAX_LITERAL_CHARACTERS // 10:
        return f"{_QUOTE} {_length(CHAR, shape)} {_QUOTE}", ["keys or values that are excluded"]
    return written, []


def _constrained(shape: String, lengths: bool, lookaheads: bool) -> tuple[str, list[str]]:
    tests: list[tuple[str, str | None, bool, bool]]
    tests = [("pattern", pattern, True, holds) for pattern, holds in sorted(shape.patterns)]
    tests += [("format", string_formats.pattern(n), n in string_formats.EXACT, h) for n, h in sorted(shape.formats)]
    parts, dropped = [], []
    for keyword, pattern, exact, holds in tests:
        translation = patterns.translate(pattern, lookaheads) if pattern else None
        exact = exact and translation is not None and translation.exact
        # The format patterns bound their digits, so their complements would admit valid strings.
        exact &= holds or keyword == "pattern"
        if translation and (holds or exact):
            parts.append(f"{'' if holds else '~'}({translation.terminal})")
        if not exact:
            dropped.append(keyword)
    if (shape.least or shape.most is not None) and lengths:
        parts.append(f"({_length(CHAR, shape)})")
    elif shape.least or shape.most is not None:
        dropped.append("length")
    if all(part.startswith("~") for part in parts):
        parts.append(f"{CHAR}*")
    written = f"{_QUOTE} ({' & '.join(parts)}) {_QUOTE}"
    return (f"({written}) & ~{_literals(shape.excluded)}" if shape.excluded else written), dropped


def _length(char: str, shape: String) -> str:
    return lark.repeat(char, shape.least, shape.most if (shape.most or 0) <= _MAX_LENGTH else None)


def _literals(values: Iterable[str]) -> str:
    return lark.either(map(lark.json_string, sorted(values)))
