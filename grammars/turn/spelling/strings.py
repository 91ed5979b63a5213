"""Respells a string where its schema leaves no doubt of what was meant: an enum's word, a date, or a name."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from grammars.schema.outline import OutlineCursor

_WORD_GAP = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")
_DATES = ("%d %B %Y", "%B %d %Y", "%d %b %Y", "%b %d %Y", "%Y-%m-%d", "%Y/%m/%d", "%Y年%m月%d日")
"""Not `03/05/2027`, which is March to some and May to others."""
_DATE_NOISE = re.compile(r",|(?<=\d)(?:st|nd|rd|th)(?: of)?\b")
_SPACE_BEFORE_TIME = re.compile(r"\A(\d{4}-\d\d-\d\d) (?=\d\d:)")
_NO_SECONDS = re.compile(r"\A((?:\d{4}-\d\d-\d\d[Tt])?\d\d:\d\d)(?=(?:[Zz]|[+-]\d\d:\d\d)\Z)")


def respell_string(value: str, cursor: OutlineCursor) -> str:
    match cursor.format:
        case "date":
            return _date(value)
        case "date-time" | "time":
            return _NO_SECONDS.sub(r"\1:00", _SPACE_BEFORE_TIME.sub(r"\1T", value))
        case _:
            return _choice(value, cursor.choices)


def respell_name(name: str, names: Iterable[str]) -> str:
    """Returns the one of `names` that differs from `name` only in letter case or word gaps, or else `name`.

    The case of a single letter counts, as it does in the options `-a` and `-A`.
    """
    if sum(map(str.isalpha, name)) < 2:
        return name
    folded = _WORD_GAP.sub("", name.strip()).casefold()
    alike = {other for other in names if _WORD_GAP.sub("", other).casefold() == folded}
    return alike.pop() if len(alike) == 1 else name


def _date(value: str) -> str:
    for form in _DATES:
        with suppress(ValueError):
            return datetime.strptime(_DATE_NOISE.sub("", value), form).date().isoformat()
    return value


def _choice(value: str, enums: list[frozenset[str]]) -> str:
    """The one choice that differs from `value` only in letter case or in the gaps between words, or else `value`."""
    if any(value in choices for choices in enums):
        return value
    folded = _folded(value)
    alike = {choice for choices in enums for choice in choices if _folded(choice) == folded}
    return alike.pop() if len(alike) == 1 else value


def _folded(text: str) -> str:
    """Case counts in a word such as `mW` or `Mb`, which is not `MW` or `MB`."""
    if re.fullmatch(r"\d+[A-Za-z]", text):  # `1M` is a month, and `1m` a minute
        return text
    words = _WORD_GAP.split(text.strip())
    return "".join(w.casefold() if w.isupper() or (w.istitle() and len(w) > 2) else w for w in words)
