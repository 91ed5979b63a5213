"""Notices a valid value that the model clamped by itself.

Told to set a baud rate of 96000, a model that sees the list of rates may write 9600. That is valid, and no mask
chose it. But it sits on a bound or in an enum, the conversation does not give it, and the user's own near miss is
unused. Then that near miss counts as the model's first try.
"""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Any

from gateway.schemas.checker import SchemaChecker
from gateway.turn.repair.forms import names
from gateway.turn.repair.forms.amounts import Amount, amounts
from gateway.turn.repair.forms.words import fold, name_words, phrase, words
from gateway.turn.repair.origin import Conversation, is_about, is_setting
from gateway.turn.repair.splice import parse, spliced
from gateway.turn.validation import CheckedJson
from gateway.types import Message
from grammars import CompiledSchema
from grammars.schema.errors import child, steps
from grammars.schema.fields import Field

_MAX_QUESTION, _MAX_VALUES = 1000, 20_000
"""The characters of the longest message and JSON that are searched. In longer ones, a like value may be chance."""
_MAX_RATIO = 100
"""How many times larger or smaller than the value a near miss may be."""
_EDGE = re.compile(r'"(minimum|maximum|enum|const)": ')
_QUALIFIERS = {"only", "related", "based", "level", "like", "free", "click", "s"}
"""After a choice, these words make an ordinary phrase of it, and no other name."""
_EXTREMES = re.compile(r"(?i)\b(max|maximum|min|minimum|highest|lowest|full|newest|latest)\b")
_TOKEN = re.compile(r"\w+(?:[-./]\w+)*")
_MAY_MISS = re.compile(r"\d|\w[-_./]\w|\b[A-Z]{3}\b|(?:teen|ty|dozen|hundred|thousand|million)\b")


async def unclamped(
    checked: CheckedJson, schema: CompiledSchema, messages: Sequence[Message], schemas: SchemaChecker
) -> CheckedJson:
    """Returns a valid call or answer as it is, or else as the invalid one that has the user's near miss in it."""
    if not (edges := _edges(schema.validator.schema)):
        return checked
    question = next((message.text for message in reversed(messages) if message.role == "user"), "")
    if len(question) > _MAX_QUESTION or len(checked.json) > _MAX_VALUES or not _MAY_MISS.search(question):
        return checked
    for pointer, value in _scalars(parse(checked.json), ""):
        for miss in _near_misses(checked, pointer, value, question) if value in edges else ():
            text = spliced(checked.json, pointer, miss)
            problems = await schemas.problems(schema, text)
            is_at_edge = any(p.pointer == pointer and p.keyword in edges[value] for p in problems)
            if is_at_edge and not await asyncio.to_thread(_is_given, value, messages):
                note = f", and the model's {value} is not what the user asked for"
                noted = (replace(p, message=p.message + note) if p.pointer == pointer else p for p in problems)
                return replace(checked, json=text, problems=tuple(noted))
    return checked


@lru_cache(maxsize=256)
def _edges(schema: str) -> dict[str | Decimal, set[str]]:
    """Returns each value that the schema has as a bound or in an enum, anywhere, with those keywords."""
    found: dict[str | Decimal, set[str]] = {}
    decoder = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal)
    for keyword in _EDGE.finditer(schema):
        for _, value in _scalars(decoder.raw_decode(schema, keyword.end())[0], ""):
            found.setdefault(value, set()).add(keyword[1])
    return found


def _scalars(value: Any, pointer: str) -> Iterator[tuple[str, str | Decimal]]:
    if isinstance(value, str | Decimal):
        yield pointer, value
    elif isinstance(value, dict | list):
        for step, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars(part, child(pointer, step))


def _near_misses(checked: CheckedJson, pointer: str, value: str | Decimal, question: str) -> Iterator[str]:
    """Yields, as JSON, the user's unused values that `value` may stand for."""
    tokens = _TOKEN.findall(question)
    if str(value).lower() in map(str.lower, tokens) or _EXTREMES.search(question):
        return
    field = Field(pointer=pointer, name=next((step for step in reversed(steps(pointer)) if not step.isdecimal()), ""))
    if isinstance(value, str):
        alike = (token for token in tokens if _is_alike(token, value, field, question, checked.tool))
        yield from (json.dumps(token) for token in alike if phrase(token) not in phrase(checked.json))
        return
    text = fold(question)
    used = {amount.value for amount in amounts(fold(checked.json))}
    found = list(amounts(text))
    for amount in found:
        is_part = any(other.start <= amount.start and amount.end < other.end for other in found)
        if not is_part and not amount.equivalents() & used and _is_near(amount, value, text, field, checked.tool):
            yield f"{'-' if re.search(r'(?<![0-9a-z])-$', text[: amount.start]) else ''}{amount.value:f}"


def _is_near(amount: Amount, value: Decimal, text: str, field: Field, tool: str | None) -> bool:
    """Returns whether an amount is about as large as `value`, and has its digits or is said of the same thing."""
    if value and not abs(value) / _MAX_RATIO <= amount.value <= abs(value) * _MAX_RATIO:
        return False
    if is_about(amount, text, field):
        return True
    has_its_digits = len(str(value)) > 2 and str(amount.value).startswith(str(value))
    follows_the_verb = words(text[: amount.start])[-1:] == name_words(tool or "?")[:1] != []
    return not is_setting(field) and (has_its_digits or follows_the_verb)


def _is_alike(token: str, choice: str, field: Field, question: str, tool: str | None) -> bool:
    """Returns whether a token is `choice` with a part added or with other digits, or is another currency's code."""
    own, other, name = words(token), words(choice), set(name_words(field.name))
    before, _, after = question.partition(token)
    if other and own[: len(other)] == other and len(own) > len(other):
        # It must stand as a name, and not as the adjective in "an open-source repo".
        is_named = name.intersection([*words(before)[-2:], *words(after)[:1]])
        is_command = tool or words(before)[-1:] in (["to"], ["into"], ["as"])
        ends_a_command = is_command and re.match(r"[.,!?;]?(\s*$|(?<=[.,!?;])\s)", after)
        return (
            bool(is_named or ends_a_command) and "." not in token and not set(own[len(other) :]) <= name | _QUALIFIERS
        )
    if re.search(r"\d", choice) and re.search(r"[^\W\d]", choice):
        has_its_form = re.sub(r"\d+", "0", token.lower()) == re.sub(r"\d+", "0", choice.lower())
        return has_its_form and words(before)[-1:] != ["from"]
    is_of_an_amount = re.search(r"\d ?$", before) or re.match(r" ?\d", after)
    return bool(is_of_an_amount) and len(token) == 3 and all(map(names.is_currency_code, (token, choice)))


def _is_given(value: str | Decimal, messages: Sequence[Message]) -> bool:
    """A choice that stands only within a longer token, as `admin` does in `admin-readonly`, is not given."""
    conversation = Conversation(messages)
    if isinstance(value, Decimal):
        return conversation.gives(value)
    is_alone = re.search(rf"(?i)(?<![\w-]){re.escape(value)}(?![-./]?\w)", conversation.text)
    return bool(is_alone) or any(name in phrase(conversation.text) for name in names.names_of(value))
