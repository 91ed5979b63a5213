"""Writes calls in a format, for the templates that cannot."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from grammars.formats import ID, INDEX, NAME, CallFormat, Keyed

CDATA = "<![CDATA[", "]]>"


def write_calls(format_: CallFormat, calls: Sequence[tuple[str, dict[str, Any]]], earlier: int = 0) -> str:
    """Returns `calls` as a model of this format writes them. `earlier` counts the conversation's calls before these."""
    written = []
    for index, (name, arguments) in enumerate(calls):
        head = format_.first[0] if index == 0 else format_.next or f"\n{format_.first[0]}"
        head, close = (fill(markup, name, earlier + index) for markup in (head, format_.close[0]))
        written += [head, _arguments(format_.keyed, arguments), close]
    return "".join(written) + format_.end


def fill(markup: str, name: str, index: int) -> str:
    """Returns `markup` with its placeholders filled for call number `index`, of the tool `name`."""
    markup = markup.replace(ID, f"call{index:05}").replace(INDEX, str(index))
    return markup.replace(NAME, spell_name(markup, name))


@lru_cache(maxsize=4096)
def spell_name(head: str, name: str) -> str:
    """Returns `name` as it stands in `head`, which is with JSON's escapes if `head` quotes it."""
    return json.dumps(name, ensure_ascii=False)[1:-1] if f'"{NAME}"' in head else name


def _arguments(keyed: Keyed | None, arguments: dict[str, Any]) -> str:
    if keyed is None:
        return json.dumps(arguments, ensure_ascii=False)
    pairs = [_pair(keyed, key, value) for key, value in arguments.items()]
    return keyed.open + keyed.separator.join(pairs) if pairs else keyed.empty


def _pair(keyed: Keyed, key: str, value: Any) -> str:
    if isinstance(value, str) and keyed.before_string is not None:
        return f"{key}{keyed.before_string}{_raw(keyed, value)}{keyed.after_value}"
    return f"{key}{keyed.before_value}{_value(keyed, value)}{keyed.after_value}"


def _raw(keyed: Keyed, text: str) -> str:
    return text.join(CDATA) if keyed.cdata and {"<", "&", "\n"} & set(text) else text


def _value(keyed: Keyed, value: Any) -> str:
    if keyed.values == "quoted":
        if isinstance(value, str):
            return f"{keyed.quote}{value}{keyed.quote}"
        if isinstance(value, list):
            return "[" + ",".join(_value(keyed, item) for item in value) + "]"
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{_value(keyed, item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
