"""Rules that tell whether two texts are the same. Each answers None where the texts are not of its kind."""

import mimetypes
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

from PIL import ImageColor

from gateway.turn.repair.forms import names, times
from gateway.turn.repair.forms.context import Context
from gateway.turn.repair.forms.units import unit_named
from gateway.turn.repair.forms.words import fold, name_words, words
from grammars.schema.fields import Field

_EXACT_FIELDS = {"password", "passphrase", "secret", "token", "path", "file", "filename", "command", "regex"}
"""In a field whose name ends in such a word, even letter case and spaces are part of the value."""
_LABELS = {"no", "number", "id"}
_MAX_NAME = 60
"""The characters of the longest text that may be another name for something. A longer one is wording."""
_GAPS = re.compile(r"^[@#]|[_()'’\"]|(?<!\d)[\s,]+|[\s,]+(?!\d)|(?<=\w)-(?=[^\W\d])|(?<=[^\W\d])-(?=\w)|(?<=\w)[.!?]$")
_LONG_NUMBER = re.compile(r"\d(?:[ ()-]{0,2}\d){6,}")
"""In a phone or account number, gaps only group the digits. In a short one, as in `1-5`, they have a meaning."""
_HEX_PAIRS = re.compile(r"(?i)(?:[0-9a-f]{2}[:-]){5,}[0-9a-f]{2}")
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
_PHONE = re.compile(r"\+?[\d ().-]{7,}")
_NOT_LITERAL = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\\.")


def same_text(old: str, new: str, field: Field, context: Context) -> bool | None:
    """Returns whether `new` is `old` in another form, or None if only a judge can tell."""
    old = old.strip()
    if new.endswith(("+", "-")):
        old = re.sub(r"(?i) (positive|plus)$", "+", re.sub(r"(?i) (negative|minus)$", "-", old))
    if old == new or _EXACT_FIELDS.intersection(name_words(field.name)[-1:]):
        return old == new
    if times.MOMENT.fullmatch(new):
        return times.same_moment(old, new, context)
    if duration := times.DURATION.fullmatch(new):
        return times.same_duration(old, duration)
    rules: tuple[Callable[[], bool | None], ...] = (
        lambda: _same_colour(old, new),
        lambda: _same_address(old, new),
        lambda: _same_phone(old, new, field),
        lambda: _same_spelling(old, new),
        lambda: _same_name(old, new, field, context),
        lambda: _same_id(old, new, field),
    )
    return next((verdict for rule in rules if (verdict := rule()) is not None), _same_words(old, new, field))


def _same_colour(old: str, new: str) -> bool | None:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", new):
        with suppress(ValueError):
            return ImageColor.getrgb(old.replace(" ", "")) == ImageColor.getrgb(new)
    return None


def _same_address(old: str, new: str) -> bool | None:
    """A URL may gain `https://`, and a mail address may have been spoken. No other character may change."""
    if "://" in new:
        return new.removesuffix("/") == f"https://{old.removesuffix('/')}"
    if "@" in new[1:]:
        spoken = re.sub(r" [(\[]?dot[)\]]? ", ".", re.sub(r" [(\[]?at[)\]]? ", "@", old.lower()))
        return re.sub(r"^mailto:|.*<|>$| ", "", spoken) == new.lower()
    return None


def _same_phone(old: str, new: str, field: Field) -> bool | None:
    """A number may gain its country's code only where the schema names that code."""
    if not (_PHONE.fullmatch(old) and _PHONE.fullmatch(new) and "+" in old + new):
        return None
    dialled, written = (re.sub(r"\D", "", text).removeprefix("00") for text in (old.replace("(0)", ""), new))
    code = written.removesuffix(dialled.lstrip("0"))
    is_named = re.search(rf"\+{code}(?![ -]?\d)", f"{field.description} {field.pattern}")
    return written == dialled or bool(is_named and code != written and not old.startswith(("+", "00")))


def _same_spelling(old: str, new: str) -> bool | None:
    """Case, accents and gaps are spelling. But `mW` is not `MW`, and `1M` is not `1m`."""
    if _bare(old) != _bare(new):
        return None
    is_word = old.islower() or old.isupper() or (len(old) > 2 and old.istitle())
    return len(old) > 4 or old.lower() != new.lower() or (is_word and old.isalpha())


def _same_name(old: str, new: str, field: Field, context: Context) -> bool | None:
    """A country, currency, language, weekday or unit has names and codes. So has a time zone or a file type."""
    if new in (times.zone_of_city(old), mimetypes.types_map.get(f".{old.lower().removeprefix('.')}")):
        return True
    if (unit := unit_named(fold(old))) and (other := unit_named(fold(new))) and unit.dimension != "money":
        return unit == other and fold(old).endswith("ib") == fold(new).endswith("ib")
    if words(old) == words(new):  # they differ in signs, as `AB-` and `AB+` do
        return None
    before, after = names.things(old), names.things(new)
    if own_kind := {thing for thing in before if thing.kind[:4] in fold(field.name)}:
        before = own_kind  # `uk` is a language, and also a country
    if shared := before & after:
        # Many currencies are called a peso, and "dollars" may be short for the conversation's Canadian dollars.
        kind = min(shared).kind
        in_full = re.findall(rf"\w+ {re.escape(fold(old))}\b", context.phrase) if kind == "currency" else ()
        before = before.union(*map(names.things, in_full))
        return sum(thing.kind == kind for thing in before) == 1
    return False if {thing.kind for thing in names.things(old)} & {thing.kind for thing in after} else None


def _same_id(old: str, new: str, field: Field) -> bool | None:
    """An id may lose a label, and gain what its pattern spells out, or zeros that its description asks for."""
    if not _DIGITS.search(old + new):
        return None
    label, _, rest = old.partition(" ")
    is_labelled = rest and set(words(label)) <= {*name_words(field.name), *_LABELS}
    before, after = _bare(rest if is_labelled else old), _bare(new)
    if re.search(r"\bpad|leading zero", fold(field.description)):
        before, after = (re.sub(r"(?<!\d)0+(?=\d)", "", text) for text in (before, after))
    prefix, found, suffix = after.partition(before)
    literals = "" if "|" in field.pattern else _bare(re.sub(r"\W", "", _NOT_LITERAL.sub("", field.pattern)))
    return bool(found) and not _DIGITS.search(prefix + suffix) and prefix + suffix in ("", literals)


def _same_words(old: str, new: str, field: Field) -> bool | None:
    """A text that lost or gained words or signs is another text, unless the lost words only named the field."""
    before, after = words(old), words(new)
    if _signs(old) != _signs(new) or before == after:
        return False
    if [word for word in before if word not in name_words(field.name)] == after:
        return True
    is_cut = set(after) < set(before) or (old.isupper() and old.startswith(new))
    is_name = field.has_own_form and max(len(old), len(new)) <= _MAX_NAME
    return None if is_name and not is_cut and not set(before) < set(after) else False


def _bare(text: str) -> str:
    if _HEX_PAIRS.fullmatch(text):
        return re.sub(r"\W", "", text.lower())
    return _GAPS.sub("", _LONG_NUMBER.sub(lambda number: re.sub(r"\D", "", number[0]), fold(text)))


def _signs(text: str) -> list[str]:
    """Returns the characters that give `C++`, `!=` and `AB-` their meaning."""
    symbols = [char for char in text if unicodedata.category(char).startswith("S") or char in "!%*"]
    return symbols + re.findall("^-|-$", text)
