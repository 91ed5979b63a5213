"""Respells and validates what a model wrote."""

import json
from contextlib import suppress
from dataclasses import dataclass

from gateway.schemas.cache import Schemas
from gateway.schemas.pool import WorkerLimitExceeded
from grammars import CompiledSchema
from grammars.schema.errors import shorten
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import RawJson
from grammars.turn.spelling import needs_respelling, respell


@dataclass(frozen=True)
class CheckedJson:
    """The arguments of `tool`, or without one the answer, as JSON. It is valid unless it has a `problem`."""

    tool: str | None
    json: str
    problem: str | None = None


async def check(schemas: Schemas, grammar: TurnGrammar, written: RawJson) -> CheckedJson:
    """The first valid reading of `written`, or else the likeliest and what is wrong with it."""
    schema = grammar.spec.answer if written.tool is None else grammar.tools.get(written.tool)
    if schema is None:
        text, _ = respell(written.json, grammar.syntax.any_arguments.outline)
        names = shorten(json.dumps(list(grammar.tools), ensure_ascii=False), 2000)
        return CheckedJson(written.tool, text, f"no tool has this name. The tools are {names}")
    readings = []
    for text in (written.json, *written.alternatives):
        readings.append(CheckedJson(written.tool, *await _judge(schemas, schema, text)))
        if readings[-1].problem is None:
            break
    best = readings[0] if readings[-1].problem else readings[-1]
    return CheckedJson(best.tool, best.json, written.doubt.reason) if written.doubt else best


async def _judge(schemas: Schemas, schema: CompiledSchema, text: str) -> tuple[str, str | None]:
    if not needs_respelling(text):
        with suppress(WorkerLimitExceeded):
            if await schemas.is_valid(schema, text):
                return text, None
    text, problem = respell(text, schema.outline)
    return text, problem or await schemas.violation(schema, text)
