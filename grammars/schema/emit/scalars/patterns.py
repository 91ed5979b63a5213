"""A pattern as an llguidance terminal over the spelling of a string.

Lookaheads become intersections and complements. For those to be exact, every class admits all the
spellings of its characters that the alphabet does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from grammars import lark
from grammars.schema.normalize import regex
from grammars.schema.normalize.regex import Chars, Group, Item, Lookahead, Repeat
from grammars.schema.notation import Alphabet

_MAX_BRANCHES = 200


@dataclass(frozen=True)
class Translation:
    """A terminal that matches every string that holds a match of a pattern, and others too unless `exact`."""

    terminal: str
    exact: bool


@lru_cache(maxsize=1024)
def translate(pattern: str, alphabet: Alphabet, lookaheads: bool) -> Translation:
    """Returns `pattern` as a terminal. Without `lookaheads` it drops them, which makes the terminal cheaper."""
    translator = _Translator(alphabet, lookaheads)
    tree = regex.parse(pattern)
    later = translator.rest([tree], at_start=False)
    options = [translator.rest([tree], at_start=True), later and f"{alphabet.char}+ {later}"]
    terminal = f"{alphabet.char}* {later}" if options[0] == later else lark.either(filter(None, options))
    return Translation(terminal if any(options) else r"/[a&&b]/", translator.inexact == 0)


class _Translator:
    """One run of `translate`. `inexact` counts the parts of the pattern that it has widened."""

    def __init__(self, alphabet: Alphabet, lookaheads: bool) -> None:
        self._alphabet = alphabet
        self._anything = f"{alphabet.char}*"
        self.inexact = 0
        self._lookaheads = lookaheads
        self._branches = 0

    def rest(self, items: Sequence[Item], at_start: bool) -> str | None:
        """Returns the remainder of any string in which `items` match from here, or None if there is none."""
        plain = next((index for index, item in enumerate(items) if _asserts(item)), len(items))
        if plain:
            head = " ".join(map(self._consume, items[:plain]))
            tail = self.rest(items[plain:], at_start=False)
            if at_start and all(map(_nullable, items[:plain])) and (early := self.rest(items[plain:], True)) != tail:
                return lark.either(filter(None, [early, tail and f"{head} {tail}"]))
            return tail and f"{head} {tail}"
        if not items:
            return self._anything
        self._branches += 1
        if self._branches > _MAX_BRANCHES:
            self.inexact += 1
            return self._anything
        first, *others = items
        match first:
            case "^":
                return self.rest(others, at_start) if at_start else None
            case "$":
                tail = self.rest(others, at_start)
                return '""' if tail in (self._anything, '""') else tail and f'("" & {tail})'
            case Lookahead():
                return self._look(first, others, at_start)
            case Group(options):
                branches = [b for option in options if (b := self.rest([*option, *others], at_start))]
                return lark.either(branches) if branches else None
            case Repeat(item, 0, 1):
                return self.rest([Group(((item,), ())), *others], at_start)
            case _:
                head, tail = self._consume(first), self.rest(others, at_start)
                return tail and f"{head} {tail}"

    def _look(self, look: Lookahead, others: Sequence[Item], at_start: bool) -> str | None:
        tail = self.rest(others, at_start)
        before = self.inexact
        ahead = self.rest([look.group], at_start)
        # Excluding a widened lookahead would exclude too much.
        if not self._lookaheads or (look.negative and self.inexact > before):
            self.inexact += 1
            return tail
        if ahead is None:
            return tail if look.negative else None
        return tail and f"(({tail}) & {'~' if look.negative else ''}({ahead}))"

    def _consume(self, item: Item) -> str:
        """Returns an expression for what `item` consumes. Any assertion in it is dropped."""
        match item:
            case Chars():
                return _spell(item, self._alphabet)
            case Group(options):
                return lark.either(" ".join(map(self._consume, option)) or '""' for option in options)
            case Repeat(repeated, least, most):
                return lark.repeat(self._consume(repeated), least, most)
            case _:
                self.inexact += 1
                return self._anything if item == "unknown" else '""'


def _asserts(item: Item) -> bool:
    match item:
        case Group(options):
            return any(_asserts(part) for option in options for part in option)
        case Repeat(repeated):
            return _asserts(repeated)
        case _:
            return isinstance(item, Lookahead) or item in ("^", "$")


def _nullable(item: Item) -> bool:
    match item:
        case Group(options):
            return any(all(map(_nullable, option)) for option in options)
        case Repeat(repeated, least):
            return least == 0 or _nullable(repeated)
        case _:
            return not isinstance(item, Chars)


def holds_escapes(pattern: str, alphabet: Alphabet) -> bool:
    """Whether a match of `pattern` can hold a character that `alphabet` spells with a backslash."""
    pending: list[Item] = [regex.parse(pattern)]
    while pending:
        match item := pending.pop():
            case Group(options):
                pending += (part for option in options for part in option)
            case Repeat(repeated):
                pending.append(repeated)
            case Chars() if _escapes(item, alphabet):
                return True
    return False


def in_pieces(pattern: str, alphabet: Alphabet, terminal: Callable[[str], str]) -> str:
    """Returns the whole matches of `pattern` as a rule, in which each escape is a terminal of its own."""

    def write(item: Item, run: str = "") -> str:
        match item:
            case Group(options):
                return lark.either(" ".join(map(write, option)) or '""' for option in options)
            case Repeat(Chars() as chars, 0 | 1 as least, None):
                return lark.repeat(write(chars, "+"), least, None)
            case Repeat(repeated, least, most):
                return lark.repeat(write(repeated), least, most)
            case Chars():
                plain = terminal(f"(/{item.rust}/ & /{alphabet.plain}/){run}")
                return lark.either([plain, *map(lark.literal, _escapes(item, alphabet))])
            case _:
                return '""'

    return write(regex.parse(pattern))


@lru_cache(maxsize=4096)
def _escapes(chars: Chars, alphabet: Alphabet) -> list[str]:
    holds = chars.only.__eq__ if chars.only else regex.matcher(chars.rust, "engine")
    return [escape for char, escape in alphabet.escapes if holds(char)]


def _spell(chars: Chars, alphabet: Alphabet) -> str:
    if chars.only is not None and chars.only.isascii():
        return alphabet.spell(chars.only)
    escapes = [escape.replace("\\", "\\\\") for escape in _escapes(chars, alphabet)]
    if chars.rust.startswith("(?"):  # flags cannot stand inside a class
        return lark.either([f"(/{chars.rust}/ & /{alphabet.plain}/)", *(f"/{escape}/" for escape in escapes)])
    return "/" + "|".join([f"[{chars.rust}&&{alphabet.plain}]", *escapes]) + "/"
