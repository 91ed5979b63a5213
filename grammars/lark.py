"""Spelling llguidance's Lark. All outside text enters a grammar through these functions."""

import json
import re
from collections.abc import Iterable, Mapping

ANY_TEXT = "/(?s:.*)/"

MARKER_OPENERS = {"<": r"\u003c", "[": r"\u005b"}
"""llguidance tokenizes forced text itself. If that text spells a control token such as `<tool_call>`,
it demands the token and then rejects it. A second spelling of the first character unforces the text."""


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def json_characters(text: str) -> str:
    """`text` as it stands inside a JSON string."""
    return _unforced(json.dumps(text, ensure_ascii=False)[1:-1])


def json_string(text: str) -> str:
    return _unforced(json.dumps(text, ensure_ascii=False))


def _unforced(spelled: str) -> str:
    pieces = filter(None, re.split(r"([<\[])", spelled))
    return " ".join(either(map(literal, (p, MARKER_OPENERS[p]))) if p in MARKER_OPENERS else literal(p) for p in pieces)


def repeat(expression: str, least: int, most: int | None) -> str:
    return '""' if most == 0 else f"({expression}){{{least},{'' if most is None else most}}}"


def tokens(ids: Iterable[int]) -> str:
    return f"<[{','.join(map(str, sorted(ids)))}]>"


def either(options: Iterable[str]) -> str:
    return "(" + " | ".join(options) + ")"


def program(start: str, rules: Mapping[str, str]) -> str:
    return "".join(f"{name}: {body}\n" for name, body in {"start": start, **rules}.items())
