"""Finds the numbers that a text states: in digits, in English or Chinese words, and in a neighbouring unit."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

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
_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}(?:([,.' _])\d{3})(?:\1\d{3}){0,8}(?!\d)(?:[.,](\d{1,20}))?")
_DECIMAL_COMMA = re.compile(r"(\d{1,20}),(\d{1,20})")
_CONVERSIONS = {
    r"%|percent|per cent": ("0.01",),
    r"k|grand|thousand|千": ("1e3",),
    r"m": ("1e6", "1e-3", "1e2", "1e3", "60"),  # million, metres or minutes
    r"mio|million": ("1e6",),
    r"b|bn|billion": ("1e9",),
    r"万|萬": ("1e4",),
    r"亿|億": ("1e8",),
    r"dozen": ("12",),
    r"hundred": ("100",),
    r"dollars?|euros?|pounds?|usd|eur|gbp|元": ("100",),
    r"cents?": ("0.01",),
    r"(?:kilo|milli|centi)?(?:gram|met(?:er|re)|lit(?:er|re)|watt)s?|kilos?|[kmc]?[gmlw]|mcg": (
        *("1e-3", "1e-2", "1e2", "1e3"),
    ),
    r"[kmgt]i?b": ("1e3", "1024", "1e6", "1048576", "1e9", "1073741824"),
    r"s|secs?|seconds?|秒": ("1e3",),
    r"mins?|minutes?|分钟": ("60", "6e4"),
    r"h|hrs?|hours?|小时": ("60", "3600", "36e5"),
    r"days?|天": ("24", "1440", "86400"),
    r"weeks?|周": ("7",),
    r"years?|年": ("12", "365"),
}
_UNIT = re.compile(rf"[ -]?(?:{'|'.join(f'({unit})' for unit in _CONVERSIONS)})(?![a-z])")
_FACTORS = list(_CONVERSIONS.values())
_CURRENCY = "$€£¥"


def stated(text: str) -> set[Decimal]:
    """Without signs, since a sign is often said in words. `text` is in lower case."""
    found = set()
    for value, place in _numbers(text):
        found.add(value)
        if place.start() and text[place.start() - 1] in _CURRENCY:
            found.add(value * 100)
        if (unit := _UNIT.match(text, place.end())) and unit.lastindex:
            found.update(value * Decimal(factor) for factor in _FACTORS[unit.lastindex - 1])
    return found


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
