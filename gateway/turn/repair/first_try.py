"""Validates a first try, and finds the faults in it that no schema shows."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gateway.schemas.pool import WorkerFailed
from gateway.turn.model import ChatModel
from gateway.turn.repair.near_miss import unclamped
from gateway.turn.repair.origin import Conversation
from gateway.turn.repair.policy import policy_of
from gateway.turn.repair.splice import parse
from gateway.turn.validation import CheckedJson, validate
from gateway.types import Message, Request
from grammars.schema.errors import Problem
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import RawJson


async def validate_first_try(model: ChatModel, request: Request, grammar: TurnGrammar, raw: RawJson) -> CheckedJson:
    """Returns `raw` as `validate` does. A clamped value is a fault too, and so is a loop that may not be replaced."""
    checked = await validate(model.planner.schemas, grammar, raw)
    if raw.rechosen and not await _may_choose_again(model, request, checked, *raw.rechosen[:2]):
        return replace(checked, problems=(Problem("it repeats itself without end", raw.rechosen[0], "loop"),))
    schema = grammar.schema_of(checked.tool)
    if checked.problems or schema is None or model.coerces(request):
        return checked
    return await unclamped(checked, schema, request.messages, model.planner.schemas)


async def _may_choose_again(
    model: ChatModel, request: Request, checked: CheckedJson, pointer: str, looped: str
) -> bool:
    """Returns whether a value that looped may be replaced. A run of the user's own numbers may be a real table."""
    with suppress(WorkerFailed):
        (field,) = await model.planner.schemas.fields(request.schema_of(checked.tool), checked.json, [pointer])
        if policy := policy_of(checked.tool, field, model.repair_policies):
            return policy == "any"
        return model.coerces(request) or not await asyncio.to_thread(_gives, request.messages, parse(looped))
    return False


def _gives(messages: Sequence[Message], value: Any) -> bool:
    return Conversation(messages).gives(value)
