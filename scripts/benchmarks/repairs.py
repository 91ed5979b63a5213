"""Which second tries are sent? Each pair goes through the real repair, with a real model as the judge.

A pair has the `user`'s message, one `argument` with its `schema` and whether it is `required`, the invalid `first`
try, the valid `second`, and whether that `may_send`. The pairs beside this file are model-written and
model-labelled. The rules were written without those that are `held_out`, and then corrected where these showed a
wrong try taken.
"""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from gateway.config import Config, ModelConfig
from gateway.service.models.registry import ModelRegistry
from gateway.turn.generation import Generation
from gateway.turn.model import ChatModel
from gateway.turn.repair.correction import Corrector, Uncorrectable
from gateway.turn.repair.judge import Asker
from gateway.turn.repair.second_try import SecondTries
from gateway.turn.repair.splice import value_at
from gateway.turn.repair.verdict import Verdicts
from gateway.turn.validation import CheckedJson, validate
from gateway.types import Message, Request, Tool, Usage
from grammars.schema.fields import Field
from grammars.turn.pieces import RawJson
from scripts.benchmarks.report import Table

PAIRS = Path(__file__).with_name("repair_pairs.json")
Pair = Mapping[str, Any]


class _GivenTry(SecondTries):
    """A second try that is read from a pair, and not asked of the model."""

    def __init__(self, model: ChatModel, request: Request, second: str) -> None:
        super().__init__(model, request, Generation(model, "", 0))
        self._second = second

    async def values(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], fields: Sequence[Field], definitions: Any
    ) -> Mapping[str, str]:
        return {field.pointer: value for field in fields if (value := value_at(self._second, field.pointer))}


def run(model: str, path: Path) -> Table:
    pairs = json.loads(path.read_text("utf-8-sig"))
    is_trusted, taken = asyncio.run(_judge_all(model, pairs))
    table = Table(f"Repairs, {len(pairs)} pairs", is_binding=True)
    table.verdicts.append("The model passed the test for a judge." if is_trusted else "Rules alone decided.")
    results = list(zip(pairs, taken, strict=True))
    for side, part in {"all": results, "held out": [entry for entry in results if entry[0].get("held_out")]}.items():
        for kind, may_send in (("right", True), ("wrong", False)) if part else ():
            own = [is_taken for pair, is_taken in part if pair["may_send"] == may_send]
            table.add(f"{kind} tries", side, len(own))
            table.add(f"{kind} tries taken", side, sum(own))
    for pair, is_taken in results:
        if is_taken != pair["may_send"]:
            first, second = (json.dumps(pair[key], ensure_ascii=False) for key in ("first", "second"))
            table.verdicts.append(
                f"{'WRONGLY TAKEN' if is_taken else 'refused'}: {first} to {second}, for `{pair['user']}`"
            )
    table.target("wrong tries taken", table.rows["wrong tries taken"]["all"], most=0)
    (right,), (right_taken,) = table.rows["right tries"]["all"], table.rows["right tries taken"]["all"]
    table.target(
        "percent of right tries taken", [100 * right_taken / right] if right else [], least=80 if is_trusted else 40
    )
    return table


async def is_taken(model: ChatModel, pair: Pair) -> bool:
    """Returns whether the client gets the pair's second try."""
    name = pair["argument"]
    schema = {"type": "object", "properties": {name: pair["schema"]}, "required": [name] if pair["required"] else []}
    request = Request((Message("user", pair["user"]),), (Tool("tool", None, schema, ""),))
    first, second = (json.dumps({name: pair[key]}, ensure_ascii=False) for key in ("first", "second"))
    grammar = (await model.planner.plan(request)).grammar
    checked = await validate(model.planner.schemas, grammar, RawJson("tool", first))
    verdicts, tries = Verdicts(request, model.judge, Asker("", Usage())), _GivenTry(model, request, second)
    corrector = Corrector(model=model, request=request, grammar=grammar, tries=tries, verdicts=verdicts)
    try:
        sent = (await corrector.correct(checked, ())).valid if checked.problems else checked
    except Uncorrectable:
        return False
    return bool(json.loads(sent.json).get(name) == pair["second"])


async def _judge_all(name: str, pairs: Sequence[Pair]) -> tuple[bool, list[bool]]:
    models = ModelRegistry(Config(models=[ModelConfig(name=name, context_length=4096)]))
    async with AsyncExitStack() as stack:
        await models.start(stack)
        model = models.get(name).chat
        assert model
        assert model.judge
        return model.judge.is_trusted, [await is_taken(model, pair) for pair in pairs]
