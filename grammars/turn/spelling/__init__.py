"""Turns JSON that was written under a lenient grammar into real JSON, as it arrives. Only spellings change.

    {"count": 4.0, "share": .5, "unit": "Celsius", "path": "C:\\data",}      as the model wrote it
    {"count": 4, "share": 0.5, "unit": "celsius", "path": "C:\\\\data"}      for an integer, a number and an enum

What has no sure spelling, such as `10k` or `2,500` for a number, is a problem that a repair must solve.
"""

import json
import re
from dataclasses import dataclass, field
from decimal import Context, Decimal

from grammars.schema.errors import Problem, child, shorten
from grammars.schema.limits import MAX_NUMBER
from grammars.schema.outline import Outline, OutlineCursor
from grammars.turn.read.partial_json import quoted
from grammars.turn.spelling.strings import respell_string

_SCALAR = r'[^\s{}\[\]:,"][^\s{}\[\],"]*'
_IN_ARRAY = re.compile(rf'(\s*)(?:([{{}}\[\]:,"])|({_SCALAR}))')
_IN_OBJECT = re.compile(rf'(\s*)(?:([{{}}\[\]:,"])|({_SCALAR}(?:,[0-9][0-9.]*)*))')
_CONTENT = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u]|\\u(?=[0-9a-fA-F]{0,3}[^0-9a-fA-F]))*+')
_ESCAPE = re.compile(r"""\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]|(\\'|[\\\x00-\x1f])""")
_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])0*([0-9]*?)(?:\.([0-9]*))?([eE][+-]?[0-9]{1,9})?")
FRACTION = re.compile(r"(-?[0-9]{1,15})/([1-9][0-9]{0,14})")
_MAY_NEED_IT = re.compile(rf"[0-9](?:\.0+(?![0-9])|[eE][+-]?[0-9]|\.[0-9]{{15}})|(?<![0-9])[0-9]{{{MAX_NUMBER - 50}}}")


@dataclass(frozen=True)
class Part:
    """A value with the comma and key before it, or a bracket, or more of a string that may be any string."""

    text: str
    plain: str
    """The same in its plainest spelling. A string that may be any string counts as empty."""
    depth: int
    """How many arrays and objects are open after it."""
    closer: str
    """What closes the innermost of them."""
    last: bool
    """It ends the whole value."""
    faulty: bool
    """There is a problem in it, or before it."""


@dataclass
class _Open:
    closer: str
    cursor: OutlineCursor
    pointer: str
    keys: set[str] = field(default_factory=set)
    key: str | None = None
    items: int = 0


def needs_respelling(valid: str) -> bool:
    """False where `respell` is sure to give the valid JSON `valid` back, with no problem."""
    return _MAY_NEED_IT.search(valid) is not None


def respell(text: str, outline: Outline) -> tuple[str, str | None]:
    """Returns JSON for `text`, and in words the first problem that is more than a spelling."""
    speller = Speller(outline)
    return speller.whole(text), str(speller.problem) if speller.problem else None


def quotient(fraction: re.Match[str]) -> Decimal:
    """Returns the value of a match of `FRACTION`, to 20 significant digits."""
    return Context(prec=20).divide(Decimal(fraction[1]), Decimal(fraction[2]))


class Speller:
    """Rewrites lenient JSON as real JSON, as it arrives. `problem` is the first fault beyond spelling."""

    def __init__(self, outline: Outline, eager: bool = False) -> None:
        """A string passes as it arrives if any string is valid there or, with `eager`, if none would be respelled."""
        self._eager = eager
        self.problem: Problem | None = None
        self._root = OutlineCursor(outline)
        self._open: list[_Open] = []
        self._text, self._at = "", 0
        self._lead = self._plain_lead = ""
        self._string: list[str] | None = None
        """The string that is being read, unless it is `_passing` straight through."""
        self._passing = False
        self._parts: list[Part] = []

    def whole(self, text: str) -> str:
        """Returns JSON for a complete value."""
        return "".join(part.text for part in self.feed(text, last=True))

    def feed(self, text: str, last: bool = False) -> list[Part]:
        self._text, self._at, self._parts = self._text[self._at :] + text, 0, []
        while self._read_token(last) if self._string is None else self._read_string(self._string):
            pass
        return self._parts

    def _read_token(self, last: bool) -> bool:
        in_object = bool(self._open) and self._open[-1].closer == "}"
        if not (found := (_IN_OBJECT if in_object else _IN_ARRAY).match(self._text, self._at)):
            return False
        space, mark, scalar = found.groups()
        if scalar and not last and self._text[found.end() : found.end() + 2] in ("", ","):  # it may go on
            return False
        self._at = found.end()
        self._lead += space
        match mark:
            case None:
                self._emit(*self._scalar(scalar))
                self._next_item()
            case '"':
                self._string = []
                self._passing = not self._at_key() and self._passes(self._cursor())
                if self._passing:
                    self._emit('"', '""')
            case "{" | "[":
                self._open.append(_Open("}" if mark == "{" else "]", self._cursor(), self._pointer()))
                self._emit(mark, mark)
            case "}" | "]":
                if self._plain_lead == ",":
                    self._lead, self._plain_lead = self._lead.partition(",")[2].lstrip(" "), ""
                self._open.pop()
                self._emit(mark, mark)
                self._next_item()
            case _:
                self._lead += mark
                self._plain_lead += mark
        return True

    def _passes(self, cursor: OutlineCursor) -> bool:
        return cursor.any_string or (self._eager and not (cursor.choices or cursor.format))

    def _read_string(self, pieces: list[str]) -> bool:
        found = _CONTENT.match(self._text, self._at)
        assert found
        content, ended = _ESCAPE.sub(_escaped, found[0]), self._text.startswith('"', found.end())
        self._at = found.end() + 1 if ended else found.end()
        if not self._passing:
            pieces.append(content)
        elif content:
            self._emit(content, "")
        if not ended:
            return False
        self._string = None
        if self._passing:
            self._passing = False
            self._emit('"', "")
            self._next_item()
        else:
            self._end_string(f'"{"".join(pieces)}"')
        return True

    def _end_string(self, text: str) -> None:
        value = json.loads(text)
        if self._at_key():
            inside = self._open[-1]
            if value in inside.keys:
                self._refuse(f"the key {text} is given twice")
            inside.key = value
            inside.keys.add(value)
            self._lead += text
            self._plain_lead += quoted(value)
            return
        meant = respell_string(value, self._cursor())
        self._emit(text if meant == value else quoted(meant), quoted(meant))
        self._next_item()

    def _scalar(self, text: str) -> tuple[str, str]:
        if text in ("true", "false", "null"):
            return text, text
        if fraction := FRACTION.fullmatch(text):
            text = f"{quotient(fraction):f}"
        if not (found := _NUMBER.fullmatch(text)) or len(text) > MAX_NUMBER:
            self._refuse(f"{shorten(text, 60)} is not a JSON number")
            return quoted(text), quoted(text)
        sign, whole, decimals, exponent = found.groups("")
        text = f"{sign}{whole or 0}{f'.{decimals}' if decimals else ''}{exponent}"
        value = Decimal(text)
        if abs(value.adjusted()) > MAX_NUMBER:
            self._refuse(f"{shorten(text, 60)} is outside the range of a number")
            return quoted(text), quoted(text)
        if value == value.to_integral_value():
            plain = str(int(value))
            return plain if (decimals or exponent) and self._cursor().integers_only else text, plain
        if self._cursor().integers_only and float(text).is_integer():  # the validator would round it
            self._refuse(f"{shorten(text, 60)} is not an integer")
        return text, f"{value:f}"

    def _at_key(self) -> bool:
        return bool(self._open) and self._open[-1].closer == "}" and self._open[-1].key is None

    def _cursor(self) -> OutlineCursor:
        if not self._open:
            return self._root
        inside = self._open[-1]
        return inside.cursor.item(inside.items) if inside.key is None else inside.cursor.member(inside.key)

    def _pointer(self) -> str:
        if not self._open or self._at_key():
            return self._open[-1].pointer if self._open else ""
        inside = self._open[-1]
        return child(inside.pointer, inside.items if inside.key is None else inside.key)[-300:]

    def _emit(self, text: str, plain: str) -> None:
        closer = self._open[-1].closer if self._open else ""
        last, faulty = not (self._open or self._passing), self.problem is not None
        self._parts.append(Part(self._lead + text, self._plain_lead + plain, len(self._open), closer, last, faulty))
        self._lead = self._plain_lead = ""

    def _next_item(self) -> None:
        if self._open:
            self._open[-1].key = None
            self._open[-1].items += 1

    def _refuse(self, message: str) -> None:
        self.problem = self.problem or Problem(message, self._pointer())


def _escaped(found: re.Match[str]) -> str:
    """As in Python, a backslash that starts no escape stands for itself."""
    return found[0] if found[1] is None else "'" if found[1] == "\\'" else json.dumps(found[1])[1:-1]
