"""A number shape as a terminal, with bounded digits, or as a `%json` leaf where that is exact."""

import json
import math
import sys
from decimal import Context, Decimal
from fractions import Fraction

from grammars import lark
from grammars.schema.algebra.shapes import Number
from grammars.schema.emit.scalars.terminals import probe
from grammars.schema.limits import MAX_EXPONENT, MAX_FRACTION_DIGITS, MAX_INTEGER_DIGITS

_MAX_LISTED = 256
_MAX_DIVISOR = 1000
_SAFE_INTEGER = 10**15
_NEVER = "[a&&b]"
_EXACT = Context(prec=1000)


def terminal(shape: Number, whole_floats: bool) -> tuple[str | None, list[str]]:
    """Returns an expression for `shape`, or None if no number fits, and the keywords that it does not enforce.

    With `whole_floats`, an integer may also be spelled `2.0`.
    """
    if shape.values is not None:
        return _listed(shape.values, whole_floats), []
    low, high = _inclusive(shape.low, shape.step, 1), _inclusive(shape.high, shape.step, -1)
    if (few := members(shape, 1 if shape.step == 1 else _MAX_LISTED)) is not None:
        return _listed(few, whole_floats), []
    integer = only_integers(shape)
    multiples = shape.step and _multiples(shape.step)
    if integer and not multiples and (leaf := _json_leaf(shape, low, high)):
        return leaf, []
    dropped = ["multipleOf"] if shape.step and not multiples else []
    fraction = (r"(\.0)?" if whole_floats else "") if integer else None
    # Exponents would hide a multiple or an excluded value from the tests below.
    parts = [_between(low, high, fraction, exponents=not (shape.step or shape.not_steps or shape.excluded))]
    if multiples and shape.step != 1:
        parts.append(multiples)
    for step in sorted(shape.not_steps):
        if others := _multiples(step):
            parts.append(f"~{others}")
        else:
            dropped.append("multipleOf")
    parts += [f"~/{_spellings(value, '*')}/" for value in sorted(shape.excluded)]
    if len(parts) > 1:  # past 15 digits, parsing a decimal changes its last ones
        parts.append("/-?([0-9]+|[0-9.]{1,16})/")
    written = " & ".join(parts)
    narrow = low is not None and high is not None and high - low < Fraction(1, 10**MAX_FRACTION_DIGITS)
    verdict = probe(written) if len(parts) > 1 or narrow else "fine"
    if verdict == "costly":
        return _between(None, None, fraction, exponents=True), ["the bounds of a number"]
    return (written if verdict == "fine" else None), dropped


def only_integers(shape: Number) -> bool:
    if shape.values is not None:
        return all(value.denominator == 1 for value in shape.values)
    return shape.step is not None and shape.step.denominator == 1


def members(shape: Number, most: int) -> frozenset[Fraction] | None:
    """Returns all the numbers of a range, if its bounds and step allow no more than `most`."""
    low, high = _inclusive(shape.low, shape.step, 1), _inclusive(shape.high, shape.step, -1)
    if low is None or high is None:
        return None
    if low >= high:
        return frozenset(filter(shape.admits, [low]))
    if shape.step is None or (count := int((high - low) / shape.step) + 1) > most:
        return None
    return frozenset(filter(shape.admits, (low + n * shape.step for n in range(count))))


def _inclusive(bound: tuple[Fraction, int] | None, step: Fraction | None, inward: int) -> Fraction | None:
    """Returns the outermost value within `bound`. A client parses it as a double, so it is within it as one too."""
    if bound is None:
        return None
    value, exclusive = bound
    if step:
        count = math.ceil(inward * value / step)
        if exclusive and count * step == inward * value:
            count += 1
        return inward * count * step
    if exclusive:
        nearest = math.nextafter(float(value), inward * sys.float_info.max)
        return Fraction(repr(nearest))
    return value


def _json_leaf(shape: Number, low: Fraction | None, high: Fraction | None) -> str | None:
    """Returns `%json` leaves for the multiples in a range, or None where they would not be exact.

    Divisibility needs an automaton that only `%json` has. It reads bounds as doubles.
    """
    assert shape.step
    least, most = -_SAFE_INTEGER if low is None else int(low), _SAFE_INTEGER if high is None else int(high)
    plain = not (shape.not_steps or shape.excluded) and shape.step <= _MAX_DIVISOR
    if not (plain and -_SAFE_INTEGER <= least < most - shape.step <= _SAFE_INTEGER):
        return None
    # It also refuses negative multiples, so the sign is written apart.
    options = []
    for sign, first, last in (("", max(least, 0), most), ('"-" ', max(-most, 1), -least)):
        if first <= last:
            leaf = {"type": "integer", "multipleOf": int(shape.step), "minimum": first, "maximum": last}
            options.append(f"{sign}%json {json.dumps(leaf | {'x-guidance': {'whitespace_flexible': False}})}")
    return " | ".join(options)


def _listed(values: frozenset[Fraction], whole_floats: bool) -> str | None:
    spellings = []
    for value in sorted(values):
        if value.denominator > 1 or whole_floats:
            spellings += [f"/{_spellings(value, '{0,1}' if value.denominator == 1 else '{0,4}')}/"]
            spellings += [lark.literal(repr(float(value)))] if _short_form(value) else []
        else:
            spellings.append(lark.literal(str(value)))
    return lark.either(spellings) if spellings else None


def _short_form(value: Fraction) -> bool:
    return abs(value) < sys.float_info.max and "e" in repr(float(value)) and Fraction(repr(float(value))) == value


def _spellings(value: Fraction, zeros: str) -> str:
    whole, fraction = _digits(abs(value))
    sign = "-" if value < 0 else "-?" if value == 0 and zeros == "*" else ""
    return rf"{sign}{whole}\.{fraction}0{zeros}" if fraction else rf"{sign}{whole}(\.0{'+' if zeros == '*' else ''})?"


def _decimal(value: Fraction) -> Decimal:
    return _EXACT.divide(Decimal(value.numerator), Decimal(value.denominator))


def _digits(value: Fraction) -> tuple[str, str]:
    whole, _, fraction = f"{_decimal(value):f}".partition(".")
    return whole, fraction.rstrip("0")


def _multiples(step: Fraction) -> str | None:
    """Returns a regex for the multiples of a step that divides a power of ten, which their last digits reveal."""
    places = len(_digits(step)[1])
    units = int(step * 10**places)
    width = next((width for width in range(20) if 10**width % units == 0), None)
    if width is None or 10**width // units > 100 or places > MAX_FRACTION_DIGITS:
        return None
    options = []
    for ending in range(0, 10**width, units):
        digits = [*["[0-9]"] * (places - width), *(str(ending).zfill(width) if width else "")]
        whole, fraction = digits[: len(digits) - places], digits[len(digits) - places :]
        tail, optional = "0*", True
        for digit in reversed(fraction):  # digits that are not written are zeros
            optional = optional and digit in ("0", "[0-9]")
            tail = f"({digit}{tail}){'?' if optional else ''}"
        heads = {"[0-9]*" + "".join(whole), "".join(whole).lstrip("0") or "0"}
        options.append(rf"({'|'.join(sorted(heads))})(\.{tail}){'?' if optional else ''}")
    return f"/-?({'|'.join(options)})/"


def _between(low: Fraction | None, high: Fraction | None, fraction: str | None, exponents: bool) -> str:
    options = []
    if high is None or high >= 0:
        options.append(_magnitudes(max(low or Fraction(), Fraction()), high, fraction, exponents))
    if low is None or low < 0:
        nearest = max(-(high or Fraction()), Fraction())
        options.append(f'"-" {_magnitudes(nearest, None if low is None else -low, fraction, exponents)}')
    return lark.either(options)


def _magnitudes(low: Fraction, high: Fraction | None, fraction: str | None, exponents: bool) -> str:
    """Returns an expression for the unsigned numbers from `low` to `high`.

    `fraction` is what may follow an integer. None allows any digits.
    """
    digits = max(MAX_INTEGER_DIGITS, len(str(int(low))) + 1)
    fraction = rf"(\.[0-9]{{1,{MAX_FRACTION_DIGITS}}})?" if fraction is None else fraction
    plain = [f"/(0|[1-9][0-9]{{0,{digits - 1}}}){fraction}/"]
    if low:
        plain.append(f"/{_above(low, equal=True)}/")
    if high is not None and high < 10**digits:
        plain.append(f"~/{_above(high, equal=False)}/")
    options = [f"({' & '.join(plain)})"]
    if exponents and high != 0:
        exponent = f"(0|{_whole_below(MAX_EXPONENT + 1)})"
        scientific = [rf"/[1-9]{fraction}[eE][+-]?0?{exponent}/"]
        scientific += [f"/{_scientific_above(low, equal=True)}/"] if low else []
        scientific += [f"~/{_scientific_above(high, equal=False)}/"] if high else []
        options.append(f"({' & '.join(scientific)})")
    return lark.either(options)


def _above(bound: Fraction, equal: bool) -> str:
    """Returns a regex for the unsigned decimals above `bound`, and with `equal` for `bound` too."""
    whole, fraction = _digits(bound)
    if len(fraction) > MAX_FRACTION_DIGITS:  # no spelling can equal it
        fraction, equal = fraction[:MAX_FRACTION_DIGITS].rstrip("0"), False
    options = [f"{fraction[:i]}[{int(d) + 1}-9][0-9]*" for i, d in enumerate(fraction) if d != "9"]
    options.append(fraction + ("[0-9]*" if equal else "0*[1-9][0-9]*"))
    same_whole = rf"{whole}(\.({'|'.join(options)})){'?' if equal and not fraction else ''}"
    return rf"({_whole_above(int(whole))}(\.[0-9]+)?|{same_whole})"


def _scientific_above(bound: Fraction, equal: bool) -> str:
    power = _decimal(bound).adjusted()
    if power >= 0:
        larger, same = rf"\+?0?{_whole_above(power)}", rf"\+?0?{power}" + ("|-0?0" if power == 0 else "")
    else:
        larger, same = rf"\+?[0-9]+|-0?(0|{_whole_below(-power)})", f"-0?{-power}"
    return rf"[0-9.]+[eE]({larger})|{_above(bound / Fraction(10) ** power, equal)}[eE]({same})"


def _whole_above(bound: int) -> str:
    text = str(bound)
    same_length = [f"{text[:i]}[{int(d) + 1}-9][0-9]{{{len(text) - i - 1}}}" for i, d in enumerate(text) if d != "9"]
    return "(" + "|".join([f"[1-9][0-9]{{{len(text)},}}", *same_length]) + ")"


def _whole_below(bound: int) -> str:
    """Returns a regex for the integers from 1 up to, but not including, `bound`."""
    text = str(bound)
    options = [f"[1-9][0-9]{{0,{len(text) - 2}}}"] if len(text) > 1 else []
    for i, digit in enumerate(text):
        if int(digit) > (first := int(i == 0)):
            options.append(f"{text[:i]}[{first}-{int(digit) - 1}][0-9]{{{len(text) - i - 1}}}")
    return "|".join(options) or _NEVER
