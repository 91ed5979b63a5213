"""Reads and replaces one value in JSON text, and leaves every other character as it is."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from grammars.schema.errors import steps

_DECODER = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal)
_BETWEEN = re.compile(r"[\s,:]*")


class _Span(NamedTuple):
    """Where a member or an item stands in the text. Its key, if it has one, is before `start`."""

    key_start: int
    start: int
    end: int


def parse(text: str) -> Any:
    """Returns the value of JSON text, with each number as an exact `Decimal`."""
    return _DECODER.decode(text)


def members(text: str) -> dict[str, str]:
    """Returns the text of each member of an object, or of each item of an array, by its key or index."""
    return {key: text[span.start : span.end] for key, span in _spans(text, _skip(text, 0))}


def value_at(text: str, pointer: str) -> str | None:
    """Returns the text of the value at `pointer`, or None if there is none."""
    for step in steps(pointer):
        if (found := members(text).get(step)) is None:
            return None
        text = found
    return text


def spliced(text: str, pointer: str, value: str | None) -> str:
    """Returns `text` with the JSON `value` at `pointer`, whose parent must exist. None removes a key."""
    if not pointer:
        return value or text
    *parents, key = steps(pointer)
    start = _skip(text, 0)
    for step in parents:
        start = dict(_spans(text, start))[step].start
    spans = dict(_spans(text, start))
    if (span := spans.get(key)) is None:
        end = max((other.end for other in spans.values()), default=start + 1)
        member = f"{', ' if spans else ''}{json.dumps(key, ensure_ascii=False)}: {value}"
        return text if value is None else text[:end] + member + text[end:]
    if value is not None:
        return text[: span.start] + value + text[span.end :]
    if before := [other.end for other in spans.values() if other.end <= span.key_start]:
        return text[: before[-1]] + text[span.end :]
    return text[: span.key_start] + text[_skip(text, span.end) :]


def _spans(text: str, start: int) -> Iterator[tuple[str, _Span]]:
    if text[start] not in "[{":
        return
    at, index = _skip(text, start + 1), 0
    while text[at] not in "]}":
        key, value_start = _DECODER.raw_decode(text, at) if text[start] == "{" else (str(index), at)
        value_start = _skip(text, value_start)
        _, end = _DECODER.raw_decode(text, value_start)
        yield key, _Span(at, value_start, end)
        at, index = _skip(text, end), index + 1


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN.match(text, at)
    assert gap
    return gap.end()
