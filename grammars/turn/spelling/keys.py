"""The rules for an object's keys: which are respelled, left out or added, and which the schema does not list.

A tool takes no key that it does not list, even where its schema would let one pass. Only the outline knows that.
"""

import json
from collections.abc import Collection, Mapping

from grammars.schema.errors import Problem, shorten
from grammars.schema.outline import ObjectCase, Outline, OutlineCursor
from grammars.turn.read.partial_json import quoted
from grammars.turn.spelling.strings import respell_name


def is_unlisted(key: str, cursor: OutlineCursor) -> bool:
    """Whether objects may stand at `cursor`, but none with `key`."""
    return _lacks(cursor.objects, key)


def unlisted(key: str, pointer: str) -> Problem:
    """Returns the problem of a key that the schema does not list."""
    return Problem(f"the schema has no key {shorten(quoted(key), 60)} here", pointer, "additionalProperties")


def respell_key(key: str, cursor: OutlineCursor) -> str:
    """Returns the listed key of which the unlisted `key` is a spelling, or else `key`."""
    if not is_unlisted(key, cursor):
        return key
    return respell_name(key, (name for named, _ in cursor.objects for name in named))


def leaves_out_null(key: str, cursor: OutlineCursor) -> bool:
    """Whether null says that `key` is left out. In a map it does not, since the key itself is data."""
    if key in cursor.required or cursor.member(key).takes_null:
        return False
    return is_unlisted(key, cursor) or any(key in named for named, _ in cursor.objects)


def absent_nulls(written: Collection[str], cursor: OutlineCursor) -> list[str]:
    """Returns the required keys that take null and are absent, in any spelling."""
    if not (absent := cursor.required.difference(written)):
        return []
    absent -= {respell_name(key, absent) for key in written}
    return sorted(key for key in absent if all(cursor.outline[named[key]].null for named, _ in cursor.objects))


def of_other_cases(keys: Collection[str], words: Mapping[str, str], cursor: OutlineCursor) -> list[str]:
    """Returns the `keys` that a union lists only in cases which its discriminator, one of `words`, rules out."""
    if len(cases := cursor.objects) < 2:
        return []
    shared = {key: word for key, word in words.items() if all(key in named for named, _ in cases)}

    def fits(named: Mapping[str, int]) -> bool:
        slots = ((cursor.outline[named[key]], word) for key, word in shared.items())
        return all(slot.other_strings or word in slot.choices for slot, word in slots)

    left = [case for case in cases if fits(case[0])]
    return [key for key in keys if _lacks(left, key)]


def has_only_listed_keys(valid: str, outline: Outline) -> bool:
    """Whether the valid JSON `valid` is sure to hold no unlisted key. This is far quicker than a `Speller`."""
    try:
        pending = [(json.loads(valid), OutlineCursor(outline))]
    except RecursionError:
        return False
    while pending:
        value, cursor = pending.pop()
        if isinstance(value, list):
            pending += ((item, cursor.item(at)) for at, item in enumerate(value) if isinstance(item, dict | list))
        elif cases := cursor.objects:
            if not any(others or value.keys() <= named.keys() for named, others in cases):
                return False
            if len(cases) > 1 and of_other_cases(value, {k: v for k, v in value.items() if type(v) is str}, cursor):
                return False
            pending += ((item, cursor.member(key)) for key, item in value.items() if isinstance(item, dict | list))
    return True


def _lacks(cases: Collection[ObjectCase], key: str) -> bool:
    return bool(cases) and not any(others or key in named for named, others in cases)
