"""Units of measure: which one a text or a field names, and how they convert."""

import re
from decimal import Decimal
from typing import NamedTuple

from gateway.turn.repair.forms.words import name_words, words


class Unit(NamedTuple):
    """A unit, as so many of the first unit of its dimension."""

    dimension: str
    size: Decimal
    currency: str = ""


_SIZES = {
    "time": {
        "ms msec millis millisecond": "0.001",
        "s sec second 秒": "1",
        "min minute 分钟": "60",
        "h hr hour 小时": "3600",
        "d day night 天": "86400",
        "wk week 周": "604800",
        "fortnight": "1209600",
    },
    "calendar": {"month": "1", "yr year 年": "12", "decade": "120"},
    "length": {
        "mm millimeter millimetre": "0.001",
        "cm centimeter centimetre": "0.01",
        "m meter metre": "1",
        "km kilometer kilometre": "1000",
        "inch inches": "0.0254",
        "ft foot feet": "0.3048",
        "mi mile": "1609.344",
    },
    "mass": {
        "mcg microgram": "1e-6",
        "mg milligram": "0.001",
        "g gram": "1",
        "kg kilo kilogram": "1000",
        "tonne": "1e6",
        "oz ounce": "28.349523125",
        "lb pound": "453.59237",
    },
    "volume": {"ml milliliter millilitre": "0.001", "cl": "0.01", "l liter litre": "1"},
    "bytes": {
        "byte": "1",
        "kb kib kilobyte": "1e3",
        "mb mib megabyte": "1e6",
        "gb gib gigabyte": "1e9",
        "tb tib terabyte": "1e12",
    },
    "power": {"w watt": "1", "kw kilowatt": "1000"},
    "money": {"cent penny pence": "0.01"},
    "share": {"% percent percentage pct": "1"},
    "celsius": {"c °c celsius centigrade": "1"},
    "fahrenheit": {"f °f fahrenheit": "1"},
    "kelvin": {"kelvin": "1"},
}
_UNITS = {
    name: Unit(dimension, Decimal(size))
    for dimension, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split()
}
_CURRENCIES = ("usd dollar buck $", "eur euro €", "gbp £", "cny yuan 元", "jpy yen ¥")
_UNITS |= {name: Unit("money", Decimal(1), names[:3]) for names in _CURRENCIES for name in names.split()}
_AMBIGUOUS_IN_A_NAME = {"min", "second", "day", "month", "year", "c", "d", "f", "h", "w"}


def unit_named(word: str) -> Unit | None:
    """Returns the unit that a folded word names, in the singular or the plural."""
    return _UNITS.get(word) or (_UNITS.get(word.removesuffix("s")) if len(word) > 2 else None)


def unit_of_field(name: str, description: str) -> Unit | None:
    """Returns the unit that a field's name ends with, as `timeout_ms` does, or that its description says it is in."""
    last = [word for word in name_words(name)[-1:] if word not in _AMBIGUOUS_IN_A_NAME]
    described = re.findall(r"\b(?:in|number of) (\w+)", " ".join(words(description)))
    return next(filter(None, map(unit_named, [*last, *described])), None)


def converted(amount: Decimal, unit: Unit, to: Unit) -> set[Decimal]:
    """Returns `amount` in another unit. Bytes have two right answers, and two dimensions or currencies none."""
    if unit.dimension != to.dimension or len({unit.currency, to.currency} - {""}) > 1:
        return set()
    if unit.dimension == "bytes":
        steps = (unit.size.adjusted() - to.size.adjusted()) // 3
        return {amount * Decimal(base) ** steps for base in (1000, 1024)}
    return {amount * unit.size / to.size}


def in_any_unit(amount: Decimal, unit: Unit) -> set[Decimal]:
    """Returns `amount` in each unit of its dimension, and a percentage also as a fraction."""
    found = {value for other in set(_UNITS.values()) for value in converted(amount, unit, other)}
    return found | {amount / 100} if unit.dimension == "share" else found
