"""Rules that tell whether a new value is the same thing as an old one, in another form.

They answer `True` or `False` where they are certain. What they leave open with `None`, as whether a `lounge` is a
`living_room`, is for the judge.
"""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from dateutil import parser

from gateway.turn.repair.forms import names
from gateway.turn.repair.forms.amounts import Amount, whole_amounts
from gateway.turn.repair.forms.context import Context
from gateway.turn.repair.forms.texts import same_text
from gateway.turn.repair.forms.units import converted, unit_named, unit_of_field
from gateway.turn.repair.forms.words import fold, name_words, words
from grammars.schema.fields import Field

_BLANK = re.compile(
    r"|--+|\?+|\.\.\.|_+|x{3,}|n/a|n\.a\.?|none|null|nil|unknown|unspecified|undefined|missing|tb[acd]|placeholder"
    r"|not (available|applicable|given|known|provided|specified|stated)|yyyy-mm-dd.*"
    r"|<[a-z _]*>|\[[a-z _]*\]|\{+[a-z _]*\}+|your_\w+"
)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_COUNTED = {"people", "persons", "items", "pieces", "units", "times", "stars", "degrees"}
_MAX_AMOUNT = 100
"""The characters of the longest text that is read as an amount."""


def is_blank(value: Any) -> bool:
    """Returns whether `value` is null, empty text, or a placeholder such as `n/a`."""
    return value is None or (isinstance(value, str) and bool(_BLANK.fullmatch(fold(value).strip())))


def is_same(old: Any, new: Any, field: Field, context: Context) -> bool | None:
    """Returns whether `new` is `old` in another form, or None if the rules cannot tell. Numbers are `Decimal`s."""
    match old, new:
        case _ if type(old) is type(new) and old == new:
            return True
        case (_, None):
            return is_blank(old)
        case (list(), list()):
            # A name that is given twice names one thing. A number that comes again may be another roll of the dice.
            unique = old if any(isinstance(item, Decimal) for item in old) else [*{repr(i): i for i in old}.values()]
            return any(_all_same(items, new, field, context) for items in (old, unique))
        case (str() | Decimal(), list()):
            items = re.split(r"\s*[,;]\s*", old) if isinstance(old, str) else [old]
            return _all_same([old], new, field, context) or _all_same(items, new, field, context)
        case (str(), bool()):
            return _BOOLEANS.get(fold(old).strip()) is new
        case (Decimal(), bool()):
            return bool(old == new)
        case (Decimal(), Decimal()):
            return _is_conversion(old, new, field, context)
        case (str(), Decimal()) if month := names.english_month(old):
            return bool(parser.parse(month, default=datetime(2000, 1, 1)).month == new)
        case (str(), Decimal()) if len(old) <= _MAX_AMOUNT:
            return any(new in _in_unit_of(field, amount) for amount in whole_amounts(_without_noun(old, field)))
        case (str() | Decimal(), str()) if not is_blank(old):
            return same_text(str(old), new, field, context)
    return False


def _all_same(old: list[Any], new: list[Any], field: Field, context: Context) -> bool:
    return len(old) == len(new) and all(is_same(a, b, field, context) for a, b in zip(old, new, strict=True))


def _without_noun(text: str, field: Field) -> str:
    rest, _, noun = fold(text).rpartition(" ")
    is_known = noun in (*_COUNTED, *name_words(field.name), *words(field.description))
    return rest if rest and is_known and not unit_named(noun) else fold(text)


def _in_unit_of(field: Field, amount: Amount) -> set[Decimal]:
    """Returns the numbers that `amount` may be in `field`. One that names no unit takes only money and shares."""
    if not amount.unit:
        return {amount.value}
    if unit := unit_of_field(field.name, field.description):
        return converted(amount.value, amount.unit, unit)
    if amount.unit.dimension == "share":  # a number of at most 1 is taken for a fraction, and a larger one for percent
        as_fraction = {amount.value / 100} if abs(amount.value) <= 100 else set()
        return as_fraction | {amount.value} if amount.value > 1 else as_fraction
    return {amount.value} if amount.unit.currency else set()


def _is_conversion(old: Decimal, new: Decimal, field: Field, context: Context) -> bool:
    """Returns whether the model copied an amount from the conversation, whose unit there is not the field's."""
    given = (amount for amount in context.amounts if amount.unit and amount.value == abs(old))
    return (old < 0) == (new < 0) and any(abs(new) in _in_unit_of(field, amount) for amount in given)
