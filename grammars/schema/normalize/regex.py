"""Parses ECMA-262 patterns, with the Python spellings that pydantic users write."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import jsonschema_rs

from grammars.schema import limits


class PatternError(ValueError):
    """A pattern is malformed or too large."""


@dataclass(frozen=True)
class Chars:
    """One character of a class, in Rust's regex syntax. `only` is set where the class is one literal."""

    rust: str
    only: str | None = None


@dataclass(frozen=True)
class Group:
    """A choice among sequences of items."""

    options: tuple[tuple["Item", ...], ...]


@dataclass(frozen=True)
class Repeat:
    """An item under a quantifier. `most` is None where there is no upper bound."""

    item: "Item"
    least: int
    most: int | None


@dataclass(frozen=True)
class Lookahead:
    """A group that must match here, or must not if `negative`, and consumes nothing."""

    group: Group
    negative: bool


# "condition" is a test of position that no grammar here makes (\b, a lookbehind); "unknown" is any text.
Item = Chars | Group | Repeat | Lookahead | Literal["^", "$", "condition", "unknown"]

_SPACE = r"\t-\r\x20\xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}"
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": _SPACE}
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "0": "\0", "b": "\b"}
_DOT = Chars(r"[^\n\r\x{2028}\x{2029}]")
_ANY = Chars(r"[\s\S]")
_QUANTIFIER = re.compile(r"[*+?]|\{(?=,?\d)(\d{0,9})(,?)(\d{0,9})\}")
_CODE = re.compile(r"u(?i:(d[89ab]\w\w)\\u(d[c-f]\w\w))|(?:u(\w{4})|x(\w\w)|[ux]\{(\w+)\})")
_OPENER = re.compile(r"\((\?(:|=|!|>|<=|<!|P?<\w+>|[a-z-]+:))?")
_PROPERTY = re.compile(r"[pP](\{[\w=^ ]+\}|[A-Z])")
_FLAGS = re.compile(r"\(\?([a-z-]+)\)")
_BACKREFERENCE = re.compile(r"\\[1-9]\d*|\\k<\w+>|\(\?P=\w+\)")


@lru_cache(maxsize=4096)
def standardize(source: str) -> str:
    """Returns `source` in a spelling that the validator reads the way `parse` does."""
    if len(source) > limits.MAX_PATTERN:
        raise PatternError(f"it is longer than {limits.MAX_PATTERN:,} characters")
    standard = _Parser(source).standard
    matcher(standard)
    return standard


@lru_cache(maxsize=1024)
def parse(source: str) -> Group:
    return _Parser(source).tree


@lru_cache(maxsize=1024)
def matcher(source: str, syntax: Literal["ecma262", "engine"] = "ecma262") -> Callable[[str], bool]:
    """Returns the validator's own test of whether a string holds a match."""
    try:
        options = jsonschema_rs.FancyRegexOptions(syntax=syntax)
        return jsonschema_rs.Draft202012Validator({"pattern": source}, pattern_options=options).is_valid
    except ValueError:
        raise PatternError(f"{source!r:.80} is malformed or too large") from None


def longest(source: str) -> int | None:
    """Returns the greatest length of a matching string, or None unless the pattern is finite and fully anchored."""
    tree = parse(source)
    return _longest(tree) if all(option[:1] == ("^",) and option[-1:] == ("$",) for option in tree.options) else None


def _longest(item: Item) -> int | None:
    match item:
        case Chars():
            return 1
        case Group(options):
            lengths = [list(map(_longest, option)) for option in options]
            return None if any(None in parts for parts in lengths) else max(sum(filter(None, p)) for p in lengths)
        case Repeat(repeated, _, most):
            each = _longest(repeated)
            return None if each is None or most is None else each * most
        case _:
            return None if item == "unknown" else 0


class _Parser:
    """A recursive-descent parser that gives a pattern's `tree`, and its `standard` spelling."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._at = self._copied = 0
        self._written: list[str] = []
        self._flags: frozenset[str] = frozenset()
        self._other_flags = False
        tree = self._group(0)
        if self._at < len(source):
            raise PatternError("it has an unmatched )")
        self.tree = Group((("unknown",),)) if self._other_flags else tree
        self.standard = "".join(self._written) + source[self._copied :]

    def _respell(self, start: int, text: str) -> None:
        self._written += [self._source[self._copied : start], text]
        self._copied = self._at

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._source, self._at):
            self._at = found.end()
        return found

    def _skip(self, text: str) -> bool:
        found = self._source.startswith(text, self._at)
        if found:
            self._at += len(text)
        return found

    def _next(self) -> str:
        if self._at == len(self._source):
            raise PatternError("it ends inside a class or an escape")
        self._at += 1
        return self._source[self._at - 1]

    def _group(self, depth: int) -> Group:
        if depth > 50:
            raise PatternError("its groups are nested more than 50 deep")
        options: list[list[Item]] = [[]]
        while self._at < len(self._source) and self._source[self._at] != ")":
            if self._skip("|"):
                options.append([])
            elif flags := self._take(_FLAGS):
                self._set_flags(flags[1])
            else:
                options[-1].append(self._quantified(self._atom(depth)))
        return Group(tuple(map(tuple, options)))

    def _set_flags(self, letters: str) -> None:
        on, _, off = letters.partition("-")
        self._flags = (self._flags | set(on)) - set(off)
        if not self._flags <= set("isu"):
            self._other_flags = True

    def _quantified(self, item: Item) -> Item:
        if not (found := self._take(_QUANTIFIER)):
            return item
        if found[1] is None:
            least, most = {"*": (0, None), "+": (1, None), "?": (0, 1)}[found[0]]
        else:
            least = int(found[1] or 0)
            most = int(found[3]) if found[3] else None if found[2] else least
            if most is not None and most < least:
                raise PatternError(f"{found[0]} counts backwards")
            if not found[1]:
                self._respell(found.start(), f"{{0,{most}}}")
        if not self._skip("?") and self._skip("+"):  # possessive: it matches less than the plain form
            return Group(((Repeat(item, least, most), "condition"),))
        return Repeat(item, least, most)

    def _atom(self, depth: int) -> Item:
        start = self._at
        if self._take(_BACKREFERENCE):
            return "unknown"
        if opener := self._take(_OPENER):
            outer, kind = self._flags, opener[2] or ":"
            self._set_flags(kind[:-1] if kind.endswith(":") else "")
            group, self._flags = self._group(depth + 1), outer
            if not self._skip(")"):
                raise PatternError("it has an unmatched (")
            if kind in ("=", "!"):
                return Lookahead(group, kind == "!")
            if kind in ("<=", "<!"):
                return "condition"
            return Group(((group, "condition"),)) if kind == ">" else group
        if self._skip("^") or self._skip(r"\A"):
            return "^"
        if self._skip("$") or self._skip(r"\Z") or self._skip(r"\z"):
            self._respell(start, "$")
            return "$"
        if self._skip(r"\b") or self._skip(r"\B"):
            return "condition"
        if self._skip("."):
            return _ANY if "s" in self._flags else _DOT
        if self._source[start] in "*+?":
            raise PatternError(f"the {self._source[start]} at position {start} repeats nothing")
        chars = self._class() if self._skip("[") else self._member("{}]")
        return Chars(f"(?i:{chars.rust})") if "i" in self._flags else chars

    def _class(self) -> Chars:
        negated, parts = self._skip("^"), []
        while not self._skip("]"):
            low = self._member("[&~")
            if self._source.startswith("-]", self._at) or not self._skip("-"):
                parts.append(low.rust)
            elif low.only is None or re.match(r"\\[dwspDWSP]", self._source[self._at : self._at + 2]):
                self._respell(self._at - 1, r"\-")
                parts.append(low.rust + r"\-")
            else:
                high = self._member("[&~")
                if high.only is None or high.only < low.only:
                    raise PatternError("a class has a range that runs backwards")
                parts.append(_range(ord(low.only), ord(high.only)))
        if not parts:
            return _ANY if negated else Chars(_NOTHING)
        return Chars(f"[{'^' if negated else ''}{''.join(parts)}]")

    def _member(self, ambiguous: str) -> Chars:
        start, char = self._at, self._next()
        if char != "\\":
            if char in ambiguous:
                self._respell(start, f"\\x{ord(char):02x}")
            return _literal(ord(char))
        if found := self._take(_PROPERTY):
            return Chars(f"\\{found[0]}")
        if found := self._take(_CODE):
            try:
                if found[1]:
                    return _literal(ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be")))
                return _literal(int(found[3] or found[4] or found[5], 16))
            except (ValueError, OverflowError):
                raise PatternError(f"\\{found[0]} is not a character") from None
        char = self._next()
        if char.lower() in _CLASSES:
            return Chars(f"[{'^' if char.isupper() else ''}{_CLASSES[char.lower()]}]")
        if char in _CONTROLS:
            return _literal(ord(_CONTROLS[char]))
        if char == "c":
            return _literal(ord(self._next()) % 32)
        if char not in r"^$\.*+?()[]{}|/-":  # a needless escape, which other engines give a meaning
            self._respell(start, char)
        return _literal(ord(char))


_NOTHING = r"[a&&b]"


def _literal(code: int) -> Chars:
    return Chars(_range(code, code), chr(code))


def _range(low: int, high: int) -> str:
    """Returns a range for a Rust class. Surrogates are left out: no valid string holds one."""
    low, high = 0xE000 if 0xD800 <= low <= 0xDFFF else low, 0xD7FF if 0xD800 <= high <= 0xDFFF else high
    return _NOTHING if low > high else "-".join(f"\\x{{{code:X}}}" for code in sorted({low, high}))
