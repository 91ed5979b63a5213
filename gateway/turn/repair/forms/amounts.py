"""Finds the amounts that a text states, in digits or in English or Chinese words, each with its unit."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from gateway.turn.repair.forms.units import Unit, in_any_unit, unit_named
from grammars.turn.spelling import FRACTION, quotient

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: value for value, word in enumerate(f"{_ONES} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_WORDS |= {char: int(unicodedata.numeric(char)) for char in "零〇一二三四五六七八九"} | {"两": 2, "兩": 2}

_WORD = "|".join(rf"\b{word}\b" if word.isascii() else word for word in [*_WORDS, *_SCALES])
_SPELLED = re.compile(rf"(?:{_WORD})(?:(?:[ -]| and )?(?:{_WORD})){{0,20}}")
_DIGITS = re.compile(r"(?:\d{1,400}(?:\.\d{1,400})?|\.\d{1,400})(?:e[+-]?\d{1,3})?")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:([,.' _])\d{3})(?:\1\d{3}){0,8}(?!\d)(?:[.,](\d{1,20}))?")
_DECIMAL_COMMA = re.compile(r"(\d{1,20}),(\d{1,20})")
_SUFFIXES = _SCALES | {"k": 10**3, "grand": 10**3, "m": 10**6, "mio": 10**6, "b": 10**9, "bn": 10**9}
_SMALL = "|".join(f"{_ONES} seventeen eighteen nineteen".split())
_UNCLEAR = re.compile(
    r"(?<![\d.,])[1-9]\d{0,2}\.\d{3}(?![\d.,])"  # 2.500 is 2.5 to some and 2500 to others
    r"|^[\d.]+ ?[mb]$"  # million, metres or minutes
    rf"|\b({_SMALL})[ -]({_SMALL}|{_TENS.replace(' ', '|')})\b|ty[ -]\w+(ty|teen)\b"  # digit by digit
    r"|[〇一二三四五六七八九]{2}"
    r"|[百千万萬亿億][一二三四五六七八九]$"  # 三万五 is 35,000
)
_NEXT_WORD = re.compile(r"[ -]?(%|[$€£元秒天周年万萬亿億千]|分钟|小时|°?[a-z]+)")


class Amount(NamedTuple):
    """One reading of a number in a text, without its sign. The span covers its scale, as in `2.5k`, and its unit."""

    value: Decimal
    unit: Unit | None
    start: int
    end: int

    def equivalents(self) -> set[Decimal]:
        """Returns its value, and its value in the other units of its dimension."""
        return {self.value, *(in_any_unit(self.value, self.unit) if self.unit else ())}


def amounts(text: str) -> Iterator[Amount]:
    """Yields every reading of each number in the folded `text`. `2,500` is 2500, but also 2.5, 2 and 500."""
    for value, place in _numbers(text):
        symbol = text[place.start() - 1 : place.start()]
        currency = unit_named(symbol) if symbol in ("$", "€", "£", "¥") else None
        start = place.start() - 1 if currency else place.start()
        yield _with_unit(text, Amount(value, currency, start, place.end()))
        if (suffix := _NEXT_WORD.match(text, place.end())) and suffix[1] in _SUFFIXES:
            yield _with_unit(text, Amount(value * _SUFFIXES[suffix[1]], currency, start, suffix.end()))


def whole_amounts(text: str) -> list[Amount]:
    """Returns the readings of the folded `text` as one amount and nothing else, with their sign."""
    unsigned = re.sub(r"^(-|−|minus )", "", text := text.strip())
    if _UNCLEAR.search(unsigned):
        return []
    found = [amount for amount in amounts(unsigned) if (amount.start, amount.end) == (0, len(unsigned))]
    if re.search(r"\d,\d{3}(?!\d)", unsigned):  # only the likelier reading: 2,500 is 2500
        found = found[:1]
    return found if unsigned == text else [amount._replace(value=-amount.value) for amount in found]


def _with_unit(text: str, amount: Amount) -> Amount:
    if (word := _NEXT_WORD.match(text, amount.end)) and (unit := unit_named(word[1])):
        return amount._replace(unit=amount.unit or unit, end=word.end())
    return amount


def _numbers(text: str) -> Iterator[tuple[Decimal, re.Match[str]]]:
    for place in _DIGITS.finditer(text):
        yield Decimal(place[0]), place
    for place in _GROUPED.finditer(text):
        whole = place[0][: place.start(2) - place.start() - 1] if place[2] else place[0]
        yield Decimal(f"{whole.replace(place[1], '')}.{place[2] or 0}"), place
    for place in FRACTION.finditer(text):
        yield quotient(place).copy_abs(), place
    for place in _DECIMAL_COMMA.finditer(text):
        yield Decimal(f"{place[1]}.{place[2]}"), place
    for place in _SPELLED.finditer(text):
        words = re.findall(_WORD, place[0])
        yield Decimal(_spelled(words)), place
        if "and" in place[0]:  # "between five and nine"
            yield from ((Decimal(_spelled(re.findall(_WORD, part))), place) for part in place[0].split(" and "))


def _spelled(words: list[str]) -> int:
    """A scale multiplies all before it that is smaller: two hundred five thousand."""
    terms: list[int] = []
    for word in words:
        if word in _WORDS:
            terms.append(_WORDS[word])
            continue
        smaller = 0
        while terms and terms[-1] < _SCALES[word]:
            smaller += terms.pop()
        terms.append((smaller or 1) * _SCALES[word])
    return sum(terms)
