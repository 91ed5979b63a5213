"""Tells whether a date, a time or a duration in ISO form is the one that a text states."""

import re
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from dateutil import parser

from gateway.turn.repair.forms import names
from gateway.turn.repair.forms.amounts import amounts
from gateway.turn.repair.forms.context import Context
from gateway.turn.repair.forms.words import fold

_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:[Zz]|[+-]\d\d:?\d\d)?"
MOMENT = re.compile(rf"\d{{4}}[-/]\d\d(?:[-/]\d\d(?:[Tt ]{_CLOCK})?)?|{_CLOCK}")
DURATION = re.compile(
    r"P(?=.)(?:(\d+)Y)?(?:(\d+)M)?(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)

_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2, 1))
"""A part that comes out the same under both was stated. Minutes and seconds that are not stated are zero."""
_MAX_LENGTH = 100


def same_moment(old: str, new: str, context: Context) -> bool:
    """Returns whether `new` has each part that `old` states, and adds none but a year or a zone that was given."""
    try:
        return len(old) <= _MAX_LENGTH and _same_moment(_in_english(old), new, context)
    except (ValueError, ArithmeticError):
        return False


def _same_moment(old: str, new: str, context: Context) -> bool:
    (before, stated), (after, written) = _read(old), _read(new)
    if not re.match(r"\d{4}", old) and _read(old, day_first=True)[0] != before:
        return False  # 03/05/2027 is March to some and May to others
    if stated - written or written - stated - {"year"}:
        return False
    if "year" in written - stated and context.years and after.year not in context.years:
        return False
    if before.tzinfo and after.tzinfo and "year" in stated:
        return before == after
    if any(getattr(before, part) != getattr(after, part) for part in stated):
        return False
    if after.tzinfo and not before.tzinfo:
        return _offsets(context, after) == {after.utcoffset()}
    return before.utcoffset() == after.utcoffset()


def same_duration(old: str, new: re.Match[str]) -> bool:
    """Returns whether the amounts of time in `old`, such as `1h 30min`, add up to a match of `DURATION`."""
    text = re.sub(r"\ban? (?=[a-z])", "1 ", fold(old))
    text = re.sub(r"(?<=\d) ?m\b", "min", text) if re.search(r"\d ?h", text) else text
    totals, at = {"calendar": Decimal(0), "time": Decimal(0)}, 0
    for amount in sorted(amounts(text), key=lambda amount: (amount.start, -amount.end)):
        if amount.start >= at:
            if not amount.unit or amount.unit.dimension not in totals or text[at : amount.start].strip(" ,and"):
                return False
            totals[amount.unit.dimension] += amount.value * amount.unit.size
            at = amount.end
    years, months, weeks, days, hours, minutes, seconds = map(Decimal, new.groups("0"))
    seconds += 60 * (minutes + 60 * (hours + 24 * (days + 7 * weeks)))
    return at == len(text) and totals == {"calendar": 12 * years + months, "time": seconds}


def zone_of_city(city: str) -> str | None:
    """Returns the IANA time zone that is named after `city`, if there is one."""
    return _zones_by_city().get(fold(city).replace(" ", "_"))


def _read(text: str, day_first: bool = False) -> tuple[datetime, set[str]]:
    """Returns the moment in `text`, and which of its parts are stated."""
    text = re.sub(r"(?i)(utc|gmt) ?(?=[+-])", "", text)  # dateutil would read that sign as POSIX does, reversed
    first, second = (parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone) for default in _DEFAULTS)
    stated = {part for part in _PARTS if getattr(first, part) == getattr(second, part)}
    return first, stated if "hour" in stated else stated & set(_PARTS[:3])


def _zone(name: str | None, offset: int | None) -> int | None:
    if offset is None and name:
        raise ValueError("an abbreviation such as CST stands for several zones")
    return offset


def _in_english(text: str) -> str:
    text = re.sub(r"(?i)\bnoon\b", "12:00", re.sub(r"(\d+)年(\d+)月(\d+)日", r"\1-\2-\3 ", text))
    if found := [word for word in re.findall(r"[^\W\d]{3,}", text) if names.english_month(word)]:
        text = text.replace(found[0], names.english_month(found[0]) or "")
    return re.sub(r"(?<=\d)\.(?= )|\b(?:the|de|um|Uhr)\b", "", text)


def _offsets(context: Context, moment: datetime) -> set[timedelta | None]:
    """Returns the offset at `moment` of each time zone that the conversation names."""
    found: set[timedelta | None] = set()
    for hours, minutes, name in context.zones:
        if not name:
            found.add(timedelta(hours=int(hours or 0), minutes=int(f"{hours[:1]}{minutes or 0}")))
        elif name in _zones_by_city().values():
            found.add(ZoneInfo(name).utcoffset(moment.replace(tzinfo=None)))
    return found


@cache
def _zones_by_city() -> dict[str, str]:
    zones = sorted(zone for zone in available_timezones() if "/" in zone and not zone.startswith(("Etc", "US")))
    return {fold(zone.rpartition("/")[2]): zone for zone in zones}
