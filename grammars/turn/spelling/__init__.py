"""Turns JSON that was written under a lenient grammar into real JSON, as it arrives. Only spellings change.

    {"count": 4.0, "share": .5, "unit": "Celsius", "path": "C:\\data",}      as the model wrote it
    {"count": 4, "share": 0.5, "unit": "celsius", "path": "C:\\\\data"}      for an integer, a number and an enum

`scalars` and `keys` have the rules. What has no sure spelling, such as `10k` for a number or a key that
the schema does not list, is a problem that a repair must solve.
"""

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from grammars.schema.errors import Problem, child, shorten
from grammars.schema.limits import MAX_NUMBER
from grammars.schema.outline import Outline, OutlineCursor
from grammars.turn.read.partial_json import quoted
from grammars.turn.spelling import keys
from grammars.turn.spelling.scalars import FRACTION, Scalar, quotient, respell_scalar

__all__ = ["FRACTION", "Part", "Respelling", "Speller", "needs_respelling", "quotient", "respell"]

_SCALAR = r'[^\s{}\[\]:,"][^\s{}\[\],"]*'
_IN_ARRAY = re.compile(rf'(\s*)(?:([{{}}\[\]:,"])|({_SCALAR}))')
_IN_OBJECT = re.compile(rf'(\s*)(?:([{{}}\[\]:,"])|({_SCALAR}(?:,[0-9][0-9.]*)*))')
_CONTENT = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u]|\\u(?=[0-9a-fA-F]{0,3}[^0-9a-fA-F]))*+')
_ESCAPE = re.compile(r"""\\u[0-9a-fA-F]{4}|\\["\\/bfnrt]|(\\'|[\\\x00-\x1f])""")
_MAY_NEED_IT = re.compile(rf"[0-9](?:\.0+(?![0-9])|[eE][+-]?[0-9]|\.[0-9]{{15}})|(?<![0-9])[0-9]{{{MAX_NUMBER - 50}}}")


class Respelling(NamedTuple):
    """A respelling that changes the JSON value. `wrote` and `sent` are JSON text, or None for an absent key."""

    pointer: str
    wrote: str | None
    sent: str | None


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


class _Start(NamedTuple):
    """The start of a value: the text that leads up to it, and how much of everything came before."""

    lead: str
    plain_lead: str
    parts: int
    problems: int
    respelled: int


@dataclass
class _Open:
    """An array or an object that is being read."""

    closer: str
    cursor: OutlineCursor
    start: _Start
    is_held: bool
    """Whether its parts wait for its end, since they may yet be dropped or rewritten."""
    items: int = 0
    """How many items or members have been kept."""
    key: str | None = None
    written_key: str = ""
    values: dict[str, tuple[_Start, int] | None] = field(default_factory=dict)
    """The start and the end of each key's value, or None for a null that was left out."""
    words: dict[str, str] = field(default_factory=dict)
    """The strings among those values that may tell the cases of a union apart."""


def needs_respelling(valid: str) -> bool:
    """False where `respell` is sure to give the valid JSON `valid` back, with no problem."""
    return _MAY_NEED_IT.search(valid) is not None


def respell(text: str, outline: Outline) -> tuple[str, str | None]:
    """Returns JSON for `text`, and in words the first problem that is more than a spelling."""
    speller = Speller(outline)
    return speller.whole(text), next(map(str, speller.problems), None)


class Speller:
    """Rewrites lenient JSON as real JSON, as it arrives. A part that it has given is never taken back."""

    def __init__(self, outline: Outline, eager: bool = False) -> None:
        """A string passes as it arrives if any string is valid there or, with `eager`, if none would be respelled."""
        self._eager = eager
        self.problems: list[Problem] = []
        """The faults beyond spelling."""
        self.respelled: list[Respelling] = []
        self._root = OutlineCursor(outline)
        self._open: list[_Open] = []
        self._text, self._at = "", 0
        self._lead = self._plain_lead = ""
        self._string: list[str] | None = None
        """The string that is being read, unless it is `_passing` straight through."""
        self._passing: _Start | None = None
        self._parts: list[Part] = []
        self._given = 0

    def whole(self, text: str) -> str:
        """Returns JSON for a complete value."""
        return "".join(part.text for part in self.feed(text, last=True))

    def feed(self, text: str, last: bool = False) -> list[Part]:
        """Returns the parts that `text` makes certain."""
        self._text, self._at = self._text[self._at :] + text, 0
        while self._read_token(last) if self._string is None else self._read_string(self._string):
            pass
        certain = next((inside.start.parts for inside in self._open if inside.is_held), len(self._parts))
        parts, self._given = self._parts[self._given : certain], certain
        return parts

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
                self._scalar(scalar)
            case '"':
                self._string = []
                if not (self._at_key() or self._is_repeated()) and self._passes(self._cursor()):
                    self._passing = self._begin_value()
                    self._emit('"', '""')
            case "{" | "[":
                cursor = self._cursor()
                is_held = self._is_repeated() or (mark == "[" and cursor.scalars_only)
                self._open.append(_Open("}" if mark == "{" else "]", cursor, self._begin_value(), is_held))
                self._emit(mark, mark)
            case "}" | "]":
                self._close()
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
        if start := self._passing:
            self._passing = None
            self._emit('"', "")
            self._end_value(start)
        elif self._at_key():
            self._key(f'"{"".join(pieces)}"')
        else:
            self._scalar(f'"{"".join(pieces)}"')
        return True

    def _key(self, text: str) -> None:
        inside = self._open[-1]
        if not inside.items:
            self._drop_comma()
        inside.written_key = json.loads(text)
        inside.key = keys.respell_key(json.loads(text), inside.cursor)
        self._lead += text if inside.key == inside.written_key else quoted(inside.key)
        self._plain_lead += quoted(inside.key)

    def _scalar(self, text: str) -> None:
        inside = self._open[-1] if self._open else None
        if text == "null" and inside and inside.key is not None and keys.leaves_out_null(inside.key, inside.cursor):
            self._leave_out(inside, inside.key)
            return
        start, scalar = self._begin_value(), respell_scalar(text, self._cursor())
        if inside and inside.key is not None and scalar.text.startswith('"'):
            inside.words.setdefault(inside.key, json.loads(scalar.text))
        self._emit_scalar(scalar, scalar.wrote)
        self._end_value(start)

    def _emit_scalar(self, scalar: Scalar, wrote: str | None) -> None:
        if scalar.fault:
            self.problems.append(Problem(scalar.fault, self._pointer()))
        if wrote:
            self.respelled.append(Respelling(self._pointer(), wrote, scalar.text))
        self._emit(scalar.text, scalar.plain)

    def _leave_out(self, inside: _Open, key: str) -> None:
        if key not in inside.values:
            inside.values[key] = None
            self.respelled.append(Respelling(self._pointer(), "null", None))
        elif inside.values[key]:
            self._refuse_repeat(key)
        self._lead = self._plain_lead = ""
        inside.key = None

    def _close(self) -> None:
        self._drop_comma()
        inside = self._open[-1]
        if inside.closer == "}":
            self._complete(inside)
        self._open.pop()
        self._emit(inside.closer, inside.closer)
        if inside.closer == "]" and inside.items == 1 and inside.cursor.scalars_only:
            self._unwrap(inside)
        self._end_value(inside.start)

    def _complete(self, inside: _Open) -> None:
        """Does what only a whole object allows: it finds the keys of a union's other cases, and adds absent nulls."""
        kept = [key for key, value in inside.values.items() if value]
        for key in keys.of_other_cases(kept, inside.words, inside.cursor):
            self.problems.append(keys.unlisted(key, child(self._pointer(), key)))
        space, self._lead = self._lead, ""
        for key in keys.absent_nulls(inside.values, inside.cursor):
            comma = "," if inside.items else ""
            self._emit(f"{comma and ', '}{quoted(key)}: null", f"{comma}{quoted(key)}:null")
            self.respelled.append(Respelling(child(self._pointer(), key), None, "null"))
            inside.items += 1
        self._lead = space

    def _unwrap(self, inside: _Open) -> None:
        """Puts the only item of the list that has just ended in the list's place, if it is a scalar that fits there."""
        start = inside.start
        written = self._value_text(start, len(self._parts))
        item = written[1:-1].strip()
        if item[0] in "[{" or len(self.problems) > start.problems:
            return
        if (scalar := respell_scalar(item, inside.cursor)).fits(inside.cursor):
            self._go_back(start)
            self._lead, self._plain_lead = start.lead, start.plain_lead
            self._emit_scalar(scalar, written)

    def _begin_value(self) -> _Start:
        if self._open and (key := self._open[-1].key) is not None and keys.is_unlisted(key, self._open[-1].cursor):
            self.problems.append(keys.unlisted(key, self._pointer()))
        return _Start(self._lead, self._plain_lead, len(self._parts), len(self.problems), len(self.respelled))

    def _end_value(self, start: _Start) -> None:
        if not self._open:
            return
        inside, end = self._open[-1], len(self._parts)
        if inside.key in inside.values:
            first, again = inside.values[inside.key], self._value_text(start, end)
            self._go_back(start)
            if not (first and _is_same(self._value_text(*first), again)):
                self._refuse_repeat(inside.key)
        else:
            inside.items += 1
            if inside.key is not None:
                inside.values[inside.key] = start, end
            if inside.key is not None and inside.key != inside.written_key:
                value, pointer = self._value_text(start, end), self._pointer()
                self.respelled.append(Respelling(child(pointer.rpartition("/")[0], inside.written_key), value, None))
                self.respelled.append(Respelling(pointer, None, value))
        inside.key = None

    def _value_text(self, start: _Start, end: int) -> str:
        return "".join(part.text for part in self._parts[start.parts : end]).removeprefix(start.lead)

    def _go_back(self, start: _Start) -> None:
        del self._parts[start.parts :], self.problems[start.problems :], self.respelled[start.respelled :]

    def _drop_comma(self) -> None:
        if self._plain_lead == ",":
            self._lead, self._plain_lead = self._lead.partition(",")[2].lstrip(" "), ""

    def _refuse_repeat(self, key: str) -> None:
        message = f"the key {shorten(quoted(key), 60)} is given twice"
        self.problems.append(Problem(message, self._pointer(), "duplicateKey"))

    def _is_repeated(self) -> bool:
        return bool(self._open) and self._open[-1].key in self._open[-1].values

    def _at_key(self) -> bool:
        return bool(self._open) and self._open[-1].closer == "}" and self._open[-1].key is None

    def _cursor(self) -> OutlineCursor:
        if not self._open:
            return self._root
        inside = self._open[-1]
        return inside.cursor.item(inside.items) if inside.key is None else inside.cursor.member(inside.key)

    def _pointer(self) -> str:
        steps = (inside.items if inside.closer == "]" else inside.key for inside in self._open)
        return "".join(child("", step) for step in steps if step is not None)

    def _emit(self, text: str, plain: str) -> None:
        closer = self._open[-1].closer if self._open else ""
        last, faulty = not (self._open or self._passing), bool(self.problems)
        self._parts.append(Part(self._lead + text, self._plain_lead + plain, len(self._open), closer, last, faulty))
        self._lead = self._plain_lead = ""


def _is_same(a: str, b: str) -> bool:
    """Whether two JSON texts have the same value. Python's own values would let `true` equal 1."""

    def parsed(text: str) -> Any:
        return json.loads(text, parse_float=lambda n: (Decimal(n),), parse_int=lambda n: (Decimal(n),))

    try:
        return bool(parsed(a) == parsed(b))
    except RecursionError:
        return False


def _escaped(found: re.Match[str]) -> str:
    """As in Python, a backslash that starts no escape stands for itself."""
    return found[0] if found[1] is None else "'" if found[1] == "\\'" else json.dumps(found[1])[1:-1]
