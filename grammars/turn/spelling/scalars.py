"""Respells a number, a string or a keyword, and gives it the type that its place takes where that is certain."""

import json
import re
from decimal import Context, Decimal
from typing import NamedTuple

from grammars.schema.errors import shorten
from grammars.schema.limits import MAX_LENIENT_DECIMALS, MAX_NUMBER
from grammars.schema.outline import OutlineCursor
from grammars.turn.read.partial_json import quoted
from grammars.turn.spelling.strings import respell_string

FRACTION = re.compile(r"(-?[0-9]{1,15})/([1-9][0-9]{0,14})")
_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])0*([0-9]*?)(?:\.([0-9]*))?([eE][+-]?[0-9]{1,9})?")
_QUOTED_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_DIGITS = re.compile(rf"[+-]?[0-9]{{1,{MAX_NUMBER - 1}}}(\.[0-9]{{1,{MAX_LENIENT_DECIMALS - 1}}})?")
"""A number that is too short for the grammar to have ended it."""
_TRUTHS = ("true", "false")


class Scalar(NamedTuple):
    """A scalar as JSON."""

    text: str
    plain: str
    """The same in its plainest spelling."""
    wrote: str | None = None
    """The JSON that the model wrote, if that is another value."""
    fault: str | None = None

    def fits(self, cursor: OutlineCursor) -> bool:
        """Whether it is a string, a boolean or a number, at a place that takes such a value."""
        if self.fault or self.text == "null":
            return False
        if self.text.startswith('"'):
            return cursor.takes_strings
        return cursor.takes_booleans if self.text in _TRUTHS else cursor.takes_numbers


def respell_scalar(text: str, cursor: OutlineCursor) -> Scalar:
    """Returns the scalar for `text`, which is a JSON string, a keyword, or a number in any spelling."""
    if text in (*_TRUTHS, "null"):
        return Scalar(text, text)
    if text.startswith('"'):
        return _string(text, cursor)
    number = _number(text, cursor)
    if not cursor.takes_numbers and cursor.takes_strings and _DIGITS.fullmatch(text):
        return Scalar(quoted(text), quoted(text), wrote=number.text)
    return number


def quotient(fraction: re.Match[str]) -> Decimal:
    """Returns the value of a match of `FRACTION`, to 20 significant digits."""
    return Context(prec=20).divide(Decimal(fraction[1]), Decimal(fraction[2]))


def _string(text: str, cursor: OutlineCursor) -> Scalar:
    value = json.loads(text)
    if not cursor.takes_strings:
        if cursor.takes_booleans and value.lower() in _TRUTHS:
            return Scalar(value.lower(), value.lower(), wrote=text)
        if cursor.takes_numbers and _QUOTED_NUMBER.fullmatch(value) and not (number := _number(value, cursor)).fault:
            return number._replace(wrote=text)
    meant = respell_string(value, cursor)
    return Scalar(text, quoted(value)) if meant == value else Scalar(quoted(meant), quoted(meant), wrote=text)


def _number(text: str, cursor: OutlineCursor) -> Scalar:
    if fraction := FRACTION.fullmatch(text):
        text = f"{quotient(fraction):f}"
    if not (found := _NUMBER.fullmatch(text)) or len(text) > MAX_NUMBER:
        return Scalar(quoted(text), quoted(text), fault=f"{shorten(text, 60)} is not a JSON number")
    sign, whole, decimals, exponent = found.groups("")
    text = f"{sign}{whole or 0}{f'.{decimals}' if decimals else ''}{exponent}"
    value = Decimal(text)
    if abs(value.adjusted()) > MAX_NUMBER:
        return Scalar(quoted(text), quoted(text), fault=f"{shorten(text, 60)} is outside the range of a number")
    if value == value.to_integral_value():
        plain = str(int(value))
        return Scalar(plain if (decimals or exponent) and cursor.integers_only else text, plain)
    is_rounded = cursor.integers_only and float(text).is_integer()  # by the validator, which would then take it
    return Scalar(text, f"{value:f}", fault=f"{shorten(text, 60)} is not an integer" if is_rounded else None)
