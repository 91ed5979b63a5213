"""Rules that tell whether a new value is the same thing as an old one, in another form.

Each rule knows one kind of value. It answers `True` or `False` where it is certain, and `None` where the values are
not of its kind. What no rule decides, as whether a `lounge` is a `living_room`, is left to the model.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from PIL import ImageColor

from gateway.turn.repair.forms import names, times
from gateway.turn.repair.forms.amounts import Amount, amounts, whole_amounts
from gateway.turn.repair.forms.units import converted, unit_named, unit_of_field
from gateway.turn.repair.forms.words import fold, name_words, words
from grammars.schema.fields import Field

_BLANK = re.compile(
    r"|[-?_.]+|x{3,}|n/?a|none|null|nil|unknown|unspecified|undefined|missing|tb[acd]|placeholder|yyyy-mm-dd.*"
    r"|not (available|applicable|given|known|provided|specified|stated)|<[^<>]*>|\[[a-z _]*\]|\{+[a-z _]*\}+|your_\w+"
)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_COUNTED = {"people", "persons", "items", "pieces", "units", "times", "stars", "degrees"}
_GAPS = re.compile(r"^[@#]|[\s_()'’\"]+|,(?!\d)|(?<=\w)-(?=\w)|[!?]+$|(?<=\w)\.$")
_DIGIT_GAPS = re.compile(r"(?<=\d)[ ()-]+(?=\d)")
_MAX_NAME = 60
"""The characters of the longest text that may be another name for something. A longer one is wording."""
_EXACT_FIELDS = {"password", "passphrase", "secret", "token", "key", "path", "file", "filename", "command", "regex"}
"""In a field with such a word in its name, even letter case and spaces are part of the value."""


def is_blank(value: Any) -> bool:
    """Returns whether `value` is null, empty text, or a placeholder such as `n/a`."""
    return value is None or (isinstance(value, str) and bool(_BLANK.fullmatch(fold(value).strip())))


def is_same(old: Any, new: Any, field: Field, conversation: str) -> bool | None:
    """Returns whether `new` is `old` in another form, or None if the rules cannot tell. Numbers are `Decimal`s."""
    match old, new:
        case _ if type(old) is type(new) and old == new:
            return True
        case (_, None):
            return is_blank(old)
        case (list(), list()):
            unique = list({repr(item): item for item in old}.values())
            return any(_all_same(items, new, field, conversation) for items in (old, unique))
        case (str() | Decimal(), list()):
            items = re.split(r"\s*[,;]\s*", old) if isinstance(old, str) else [old]
            return _all_same([old], new, field, conversation) or _all_same(items, new, field, conversation)
        case (str(), bool()):
            return _BOOLEANS.get(fold(old).strip()) is new
        case (Decimal(), bool()):
            return old == new
        case (Decimal(), Decimal()):
            return _is_conversion(old, new, field, conversation)
        case (str(), Decimal()):
            return any(new in _in_unit_of(field, amount) for amount in whole_amounts(_without_noun(old, field)))
        case (str() | Decimal(), str()) if not is_blank(old):
            return _same_text(str(old), new, field, conversation)
    return False


def _all_same(old: list[Any], new: list[Any], field: Field, conversation: str) -> bool:
    return len(old) == len(new) and all(is_same(a, b, field, conversation) for a, b in zip(old, new, strict=True))


def _without_noun(text: str, field: Field) -> str:
    rest, _, noun = fold(text).rpartition(" ")
    is_known = noun in (*_COUNTED, *name_words(field.name), *words(field.description))
    return rest if rest and is_known and not unit_named(noun) else fold(text)


def _in_unit_of(field: Field, amount: Amount) -> set[Decimal]:
    """Returns the numbers that `amount` may be in `field`. A field that names no unit may be in any."""
    if not amount.unit:
        return {amount.value}
    if unit := unit_of_field(field.name, field.description):
        return converted(amount.value, amount.unit, unit)
    if amount.unit.dimension == "share":
        return {amount.value, amount.value / 100}
    return {amount.value} if amount.unit == unit_named("dollar") else set()


def _is_conversion(old: Decimal, new: Decimal, field: Field, conversation: str) -> bool:
    """Returns whether the conversation gives an amount with a unit, which the model first wrote in the wrong one."""
    given = (amount for amount in amounts(fold(conversation)) if amount.unit and abs(old) in amount.equivalents())
    return (old < 0) == (new < 0) and any(abs(new) in _in_unit_of(field, amount) for amount in given)


def _same_text(old: str, new: str, field: Field, conversation: str) -> bool | None:
    if _EXACT_FIELDS.intersection(name_words(field.name)[-1:]):
        return old.strip() == new
    if times.MOMENT.fullmatch(new):
        return times.same_moment(old, new, conversation)
    if duration := times.DURATION.fullmatch(new):
        return times.same_duration(old, duration)
    rules: Iterable[Callable[[str, str, Field], bool | None]]
    rules = (_same_colour, _same_spelling, _same_digits, _same_name, _same_words)
    return next((verdict for rule in rules if (verdict := rule(old.strip(), new, field)) is not None), None)


def _same_colour(old: str, new: str, field: Field) -> bool | None:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", new):
        with suppress(ValueError):
            return ImageColor.getrgb(old.replace(" ", "")) == ImageColor.getrgb(new)
    return None


def _same_spelling(old: str, new: str, field: Field) -> bool | None:
    """Case, accents and gaps are spelling, and so are `https://` before an address and `at` for its `@`."""
    if (
        len(old) <= 4
        and fold(old) == fold(new)
        and not (old.islower() or old.isupper() or (len(old) > 2 and old.istitle()))
    ):
        return False  # mW is not MW
    before, after = fold(old), fold(new)
    if "://" not in before and "." in before and after.startswith("https://"):
        before, after = before.removesuffix("/"), after.removeprefix("https://").removesuffix("/")
    if "@" in after:
        before = re.sub(r"^mailto:|.*<|>$", "", re.sub(r" [(\[]?at[)\]]? ", "@", before)).replace(" dot ", ".")
        return before.replace(" ", "") == after
    return True if _GAPS.sub("", before) == _GAPS.sub("", after) else None


def _same_digits(old: str, new: str, field: Field) -> bool | None:
    """No digit may change. Letters may come around the digits if the field's pattern spells them out."""
    if re.fullmatch(r"\+?[\d ().-]{7,}", old) and re.fullmatch(r"\+?[\d ().-]{7,}", new) and old.count(".") != 1:
        dialled, written = (re.sub(r"\D", "", text) for text in (old.replace("(0)", ""), new))
        if new.startswith("+") and not old.startswith(("+", "00")) and written.endswith(dialled.lstrip("0")):
            code = written.removesuffix(dialled.lstrip("0"))  # the country's, which only the schema can vouch for
            return not code or f"+{code}" in f"{field.description} {field.pattern}"
        if new.startswith("+") or old.startswith("+"):
            return written.removeprefix("00") == dialled.removeprefix("00")
    before, after = (re.findall(r"(?<!\w)-?\d[\d.,]*|\d[\d.,]*", _DIGIT_GAPS.sub("", text)) for text in (old, new))
    if not (before or after):
        return None
    if before != after:
        is_padded = [digits.lstrip("0") for digits in before] == [digits.lstrip("0") for digits in after]
        if not (is_padded and re.search(r"\bpad|leading zero", fold(field.description))):
            return False
    own, added = ([word for word in words(text) if not word.isdecimal()] for text in (old, new))
    if "|" not in field.pattern and all(word in own or word in words(field.pattern) for word in added):
        return set(own) <= {*added, *name_words(field.name), "no", "number"}
    return None if own else False


def _same_name(old: str, new: str, field: Field) -> bool | None:
    """A country, currency, language, weekday or unit has names and codes. So has a city's time zone."""
    if times.zone_of_city(old) == new:
        return True
    if (unit := unit_named(fold(old))) and (other := unit_named(fold(new))) and unit.dimension != "money":
        return unit == other
    before, after = names.things(old), names.things(new)
    if shared := before & after:
        # Many currencies are called a peso. The model chose one, and only the conversation could say which is meant.
        kind = min(shared).kind
        return True if sum(thing.kind == kind for thing in before) == 1 else None
    if {thing.kind for thing in before} & {thing.kind for thing in after}:
        return False
    return None


def _same_words(old: str, new: str, field: Field) -> bool | None:
    """A text that has lost words is cut, unless they only named the field."""
    before, after = words(old), words(new)
    own = [word for word in before if word not in name_words(field.name)]
    if before == after:  # only their punctuation differs, which counts in a path, an address or a longer text
        return None if len(before) <= 3 and "/" not in old else False
    if own == after:
        return True
    is_cut_code = old.isupper() and old.startswith(new)
    if set(after) < set(before) or set(before) < set(after) or is_cut_code or max(len(old), len(new)) > _MAX_NAME:
        return False
    return None
