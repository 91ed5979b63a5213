"""Shows a model what is wrong with its call or answer, and gets its next try."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from gateway.prompt.layout import has_long_history
from gateway.schemas.pool import WorkerFailed
from gateway.schemas.worker import CompileJob
from gateway.turn.generation import Generation, OutOfTokens
from gateway.turn.model import ChatModel
from gateway.turn.plan import Plan
from gateway.turn.repair.splice import members
from gateway.turn.validation import CheckedJson
from gateway.turn.withholding import generate
from gateway.types import Call, Message, Request, ToolChoice
from grammars import CompiledSchema
from grammars.schema.errors import describe
from grammars.schema.fields import Field
from grammars.schema.notation import JSON
from grammars.turn.pieces import Prose, RawJson
from grammars.turn.spec import TurnSpec


class SecondTries:
    """The further requests that one turn's repairs make of the model. `count` says how many there have been."""

    def __init__(self, model: ChatModel, request: Request, generation: Generation) -> None:
        self._planner = model.planner
        self._request = request
        self._generation = generation
        self.count = 0

    async def values(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], fields: Sequence[Field], definitions: Any
    ) -> Mapping[str, str] | OutOfTokens:
        """Returns a new value for each of `fields`, as JSON by its pointer. It is empty if the model gave none.

        The model writes only these values, and under their exact grammar. So each is valid, but may be far from what
        it meant: a verdict must follow.
        """
        uses = Counter(field.name for field in fields)
        keys = {
            field.name if uses[field.name] == 1 and field.name else field.pointer or "arguments": field
            for field in fields
        }
        properties = {key: field.schema for key, field in keys.items()}
        schema = {"properties": properties, "required": list(keys), "additionalProperties": False, "$defs": definitions}
        job = CompileJob(json.dumps({"type": "object"} | schema), "exact", JSON if invalid.tool else None)
        try:
            (compiled,) = await self._planner.schemas.compile([job])
        except WorkerFailed:
            return {}
        if not isinstance(compiled, CompiledSchema):
            return {}
        form = ", ".join(f"{json.dumps(key, ensure_ascii=False)}: ..." for key in keys)
        plan = await self._plan(invalid, others, f" Write only the corrected values, as JSON: {{{form}}}")
        spec = TurnSpec(answer=compiled, thinking=plan.grammar.spec.thinking)
        written = await self._run(replace(plan, grammar=await self._planner.grammar(spec), withholding=None))
        if isinstance(written, RawJson):
            return {keys[key].pointer: value for key, value in members(written.json).items()}
        return written if isinstance(written, OutOfTokens) else {}

    async def whole_call(self, invalid: CheckedJson, others: Sequence[CheckedJson]) -> RawJson | OutOfTokens | str:
        """Returns the same call, written again, for one whose text could be read in two ways."""
        choice = ToolChoice("named", (invalid.tool or "",))
        return await self._run(await self._plan(invalid, others, " Call again with corrected arguments.", choice))

    async def explanation(self, invalid: CheckedJson, others: Sequence[CheckedJson]) -> RawJson | OutOfTokens | str:
        """Returns the model's words to the user, or its JSON answer, in place of a call that cannot be sent."""
        # Told no more than the error, even a small model explains the limit. Further advice confuses it.
        return await self._run(await self._plan(invalid, others, "", ToolChoice("none")))

    async def _plan(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], advice: str, choice: ToolChoice | None = None
    ) -> Plan:
        """Returns the plan for the request, followed by what the model wrote and what is wrong with it."""
        request, problems = self._request, describe(invalid.problems)
        if invalid.tool is None:
            feedback = self._feedback_on_answer(invalid.json, f"That is invalid: {problems}.{advice}")
        else:
            ids = (f"repair{len(request.messages)}x{index}" for index in range(len(others) + 1))
            calls = [Call(next(ids), call.tool or "", call.json) for call in (*others, invalid)]
            results = ["Accepted. Do not repeat this call."] * len(others)
            results.append(f"Error: the call was not run: {problems}.{advice}")
            feedback = [Message("assistant", "", tuple(calls))]
            feedback += (Message("tool", r, call_id=c.id, name=c.name) for r, c in zip(results, calls, strict=True))
        tools = tuple(tool for tool in request.tools if tool.name not in self._generation.hidden_tools)
        request = replace(
            request, messages=(*request.messages, *feedback), tools=tools, choice=choice or request.choice
        )
        return await self._planner.plan(replace(request, parallel=False, thinking_budget=0, prefill="", logprobs=None))

    def _feedback_on_answer(self, answer: str, verdict: str) -> list[Message]:
        """Returns the answer and a user's verdict, or one note with both where that keeps a long prompt cached."""
        messages = self._request.messages
        if self._planner.prompter.rewrites_for_user and has_long_history(messages) and messages[-1].role == "tool":
            return [Message("system", f"Your answer was:\n{answer}\n{verdict}")]
        return [Message("assistant", answer), Message("user", verdict)]

    async def _run(self, plan: Plan) -> RawJson | OutOfTokens | str:
        self.count += 1
        async with aclosing(generate(self._generation, plan, self._request.sampling)) as run:
            pieces = [piece async for piece in run]
        text = "".join(piece.text for piece in pieces if isinstance(piece, Prose)).strip()
        return next((piece for piece in pieces if isinstance(piece, RawJson | OutOfTokens)), text)
