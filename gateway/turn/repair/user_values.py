"""Tells whether a repair kept the user's values.

A value that stands in the conversation is the user's. A repair may respell it, as `March 5` becomes
`2027-03-05`, but it may not replace or drop it. What the model made up, it may choose again.
"""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from gateway.turn.repair import quantities
from gateway.turn.repair.check import CheckedJson
from gateway.types import Message
from grammars.schema.errors import shorten

Value = str | Decimal
Path = tuple[str | None, ...]
"""Keys, with None for any index: a repair may reorder a list."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"\b({'|'.join(_MONTHS)})[a-z]*")
_CLOCK = re.compile(r"(?<![\d:])(\d\d?)((?::\d\d){0,2}) ?([ap])\.?m\b")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(t\d.*)?|\d\d:\d\d(:\d\d)?[\d.:z+-]*|p[\dt][\dymwdths]+")
_GAPS = re.compile(r"^https?://|[\s_()'’\"]+|,(?!\d)|(?<=\w)-(?=\w)|[./!?]+$")
_WORD = re.compile(r"[a-z]+|[0-9]+|[^_\W]")
_PIECES = re.compile(r"\d{1,400}|[^\W\d_]{3,}")
_NUMBER = re.compile(r"[+-]?(\d{1,400}(\.\d{0,400})?|\.\d{1,400})(e[+-]?\d{1,3})?")


class Conversation:
    def __init__(self, messages: Sequence[Message]) -> None:
        texts = [text for m in messages for text in (m.text, *(call.arguments for call in m.calls))]
        # Arguments and most results are JSON, in which a string is escaped.
        texts += [str(value) for text in texts if "\\" in text for _, value in _leaves(text)]
        self._text = _lower("\n".join(texts))
        self._numbers = quantities.stated(self._text)
        self._words = _words(self._text)

    def replaced(self, before: CheckedJson, after: CheckedJson) -> str | None:
        """What of the user's `before` has and `after` does not keep, in words for an error message."""
        old, new = _by_path(before.json), _by_path(after.json)
        if before.tool != after.tool:
            offered = [value for values in new.values() for value in values]
            theirs = (value for values in old.values() for value in values if self._gave(value))
            return next((_shown(v) for v in theirs if not any(self._quotes(other, v) for other in offered)), None)
        for path, values in old.items():
            now = new.get(path, [])
            for value in self._missing(values, now):
                # It may have stood under the wrong key, but then nothing made up takes its place.
                moved = any(value in there for other, there in new.items() if other != path)
                if not (moved and all(map(self._gave, now))):
                    return _shown(value)
            if None in path and self._padded(values, now):
                return "the list"
        return self._renamed_key(before.json, after.json)

    def _missing(self, old: list[Value], new: list[Value]) -> Iterator[Value]:
        now = Counter(new)
        for value, count in Counter(filter(self._gave, old)).items():
            kept = now[value] or sum(times for other, times in now.items() if self._same(value, other))
            dropped_duplicates = kept and len(new) == len(now)
            if kept < count and not dropped_duplicates:
                yield value

    def _padded(self, old: list[Value], new: list[Value]) -> bool:
        """Whether a list of the user's has been filled up, with copies or with items that were made up."""
        known = set(old)
        if not any(map(self._gave, known)) or (len(new) <= len(old) and len(set(new)) <= len(known)):
            return False
        copies = len(new) - len(set(new)) > len(old) - len(known)
        return copies or not all(self._gave(value) for value in new if value not in known)

    def _renamed_key(self, before: str, after: str) -> str | None:
        """The keys of a map are values too."""
        old, new = ({path for path, _ in _walk(text)} for text in (before, after))
        made_up = {path[:-1] for path in new - old if path[-1] and not self._says(path[-1])}
        return next(
            (_shown(key) for *within, key in old - new if key and self._says(key) and (*within,) in made_up), None
        )

    def _gave(self, value: Value) -> bool:
        if isinstance(value, Decimal):
            return value.copy_abs() in self._numbers
        text = _lower(value)
        if _ISO.fullmatch(text):
            return any(Decimal(piece) in self._numbers for piece in re.findall(r"\d{1,20}", text))
        return self._says(text) or bool(self._given_pieces(text))

    def _says(self, text: str) -> bool:
        words = _words(text)
        return words in self._words if words.strip() else bool(text.strip()) and text in self._text

    def _given_pieces(self, text: str) -> list[str]:
        """Of an id or a path that the model put together, such as `ORD-7781`, the parts that it was given."""
        if len(text.split()) != 1:
            return []
        return [p for p in _PIECES.findall(text) if self._says(p) or (p.isdecimal() and Decimal(p) in self._numbers)]

    def _quotes(self, new: Value, old: Value) -> bool:
        """Another tool may have the value in its text, as one that asks the user does."""
        return self._same(old, new) or (isinstance(new, str) and _words(_lower(str(old))) in _words(_lower(new)))

    def _same(self, old: Value, new: Value) -> bool:
        if isinstance(old, Decimal):
            return _number(new) == old or (_number(new) == old / 100 and self._is_percentage(old))
        before, after = _lower(old), _lower(str(new))
        if isinstance(new, Decimal):
            return _amounts_to(before, new)
        if _ISO.fullmatch(after):
            return _same_time(before, after)
        if _GAPS.sub("", before) == _GAPS.sub("", after) or _is_code_for(old, new):
            return True
        return not self._says(before) and self._given_pieces(before) == self._given_pieces(after) != []

    def _is_percentage(self, value: Decimal) -> bool:
        return re.search(rf"(?<![\d.]){re.escape(str(value))} ?(%|per ?cent)", self._text) is not None


def _by_path(text: str) -> dict[Path, list[Value]]:
    found = defaultdict(list)
    for path, value in _leaves(text):
        found[path].append(value)
    return found


def _leaves(text: str) -> Iterator[tuple[Path, Value]]:
    return ((path, value) for path, value in _walk(text) if isinstance(value, str | Decimal))


def _walk(text: str) -> Iterator[tuple[Path, Any]]:
    try:
        pending: list[tuple[Path, Any]] = [((), json.loads(text, parse_float=Decimal, parse_int=Decimal))]
    except (ValueError, RecursionError, ArithmeticError):
        return
    while pending:
        path, value = pending.pop()
        yield path, value
        if isinstance(value, dict):
            pending += (((*path, _GAPS.sub("", _lower(key))), item) for key, item in value.items())
        elif isinstance(value, list):
            pending += (((*path, None), item) for item in value)


def _lower(text: str) -> str:
    """Without case or accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).casefold()


def _words(text: str) -> str:
    """With one space around each word and number. Scripts that have no spaces get one around each character."""
    return f" {' '.join(_WORD.findall(text))} "


def _number(value: Value) -> Decimal | None:
    return value if isinstance(value, Decimal) else Decimal(value) if _NUMBER.fullmatch(value) else None


def _amounts_to(text: str, number: Decimal) -> bool:
    """Whether text that is no JSON number, such as `2,500` or `10k`, means `number`."""
    if (number < 0) != text.startswith("-"):
        return False
    if re.fullmatch(r"-?[\d.]+ ?(k|m|b|bn)", text):  # the bare digits would be another amount
        return number.copy_abs() == max(quantities.stated(text), default=None)
    if re.fullmatch(r"-?\d{1,3}([,_]\d{3})+(\.\d+)?", text):
        return number == _number(re.sub("[,_]", "", text))
    if re.fullmatch(r"-?\d+,\d+", text):
        return number == _number(text.replace(",", "."))
    return len(re.findall(r"[\d.]+", text)) <= 1 and number.copy_abs() in quantities.stated(text)


def _same_time(old: str, iso: str) -> bool:
    """Whether each number and month in `old` is in `iso` too. A word such as `tomorrow` is the model's to work out."""
    if _ISO.fullmatch(old):  # then their order counts too
        before, after = (re.findall(r"[1-9]\d*", text) for text in (old, iso))
        return after[: len(before)] == before
    old = _CLOCK.sub(lambda t: f"{int(t[1]) % 12 + (12 if t[3] == 'p' else 0)}{t[2]}", old)
    wanted = [int(digits) for digits in re.findall(r"\d{1,20}", old) if int(digits)]
    wanted += [_MONTHS.index(month) + 1 for month in _MONTH.findall(old)]
    present = Counter(int(digits) for digits in re.findall(r"\d{1,20}", iso))
    for number in wanted:
        form = number if present[number] else 2000 + number
        if not present[form]:
            return False
        present[form] -= 1
    return True


def _is_code_for(name: str, code: str) -> bool:
    """As `F` is for Fahrenheit, and `NY` for New York."""
    if not (code.isalpha() and code.isupper() and len(code) <= 3) or name.isupper() or re.search(r"\d", name):
        return False
    return len(name) > len(code) + 1 and re.match(".*?".join(_lower(code)), _lower(name)[:100]) is not None


def _shown(value: Value) -> str:
    return shorten(json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value), 200)
