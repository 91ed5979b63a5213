"""Spelling llguidance's Lark. All outside text enters a grammar through these functions."""

import json
from collections.abc import Iterable, Mapping

ANY_TEXT = "/(?s:.*)/"


def literal(text: str) -> str:
    """Returns an expression that matches just `text`."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def without(texts: Iterable[str]) -> str:
    """Returns an expression for the texts that contain none of `texts`, for use in an intersection."""
    return f"~({ANY_TEXT} {one_of(texts)} {ANY_TEXT})"


def one_of(texts: Iterable[str]) -> str:
    """Returns an expression that matches any one of `texts` literally."""
    return either(map(literal, sorted(set(texts))))


def repeat(expression: str, least: int, most: int | None) -> str:
    """Returns `expression` repeated from `least` to `most` times. None sets no upper bound."""
    return '""' if most == 0 else f"({expression}){{{least},{'' if most is None else most}}}"


def tokens(ids: Iterable[int]) -> str:
    """Returns an expression that matches any one token with one of these ids."""
    return f"<[{','.join(map(str, sorted(ids)))}]>"


def either(options: Iterable[str]) -> str:
    """Returns an expression that matches any one of the expressions in `options`."""
    return "(" + " | ".join(options) + ")"


def program(start: str, rules: Mapping[str, str]) -> str:
    """Returns a whole grammar, whose start rule is the expression `start`."""
    return "".join(f"{name}: {body}\n" for name, body in {"start": start, **rules}.items())
