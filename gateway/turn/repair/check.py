"""Respells and validates what a model wrote."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from gateway.schemas.cache import Schemas
from gateway.schemas.pool import WorkerLimitExceeded
from gateway.types import Call
from grammars import CompiledSchema
from grammars.schema.errors import Problem, shorten
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import RawJson
from grammars.turn.spelling import Speller, needs_respelling


@dataclass(frozen=True)
class CheckedJson:
    """The arguments of `tool`, or without one the answer, as JSON. It is valid unless it has `problems`."""

    tool: str | None
    json: str
    problems: Sequence[Problem] = ()

    def as_call(self, repairs: int = 0) -> Call:
        assert self.tool
        assert not self.problems
        return Call(call_id(), self.tool, self.json, repairs)


def call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


async def check(schemas: Schemas, grammar: TurnGrammar, raw: RawJson) -> CheckedJson:
    """Returns the first valid reading of `raw`, or else the likeliest with its problems. Every call passes here."""
    schema = grammar.spec.answer if raw.tool is None else grammar.tools.get(raw.tool)
    if schema is None:
        text = Speller(grammar.syntax.any_arguments.outline).whole(raw.json)
        names = shorten(json.dumps(list(grammar.tools), ensure_ascii=False), 2000)
        return CheckedJson(raw.tool, text, (Problem(f"no tool has this name. The tools are {names}"),))
    readings = []
    for text in (raw.json, *raw.alternatives):
        readings.append(await _validate(schemas, schema, raw.tool, text))
        if not readings[-1].problems:
            break
    best = readings[0] if readings[-1].problems else readings[-1]
    return replace(best, problems=(Problem(raw.doubt.reason),)) if raw.doubt else best


async def _validate(schemas: Schemas, schema: CompiledSchema, tool: str | None, text: str) -> CheckedJson:
    if not needs_respelling(text):
        with suppress(WorkerLimitExceeded):
            if await schemas.is_valid(schema, text):
                return CheckedJson(tool, text)
    speller = Speller(schema.outline)
    text = speller.whole(text)
    problems = [speller.problem] if speller.problem else await schemas.problems(schema, text)
    return CheckedJson(tool, text, tuple(problems))
