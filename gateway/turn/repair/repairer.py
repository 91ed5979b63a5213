"""Shows a model its invalid call or answer, and lets it try again, but not with other values in the user's place."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Literal

from gateway import spans
from gateway.errors import AnswerFailed, ContextLengthExceeded, GatewayError, ToolCallFailed
from gateway.turn.generation import Generation, OutOfTokens
from gateway.turn.model import Model
from gateway.turn.plan import Plan
from gateway.turn.repair.check import CheckedJson, check
from gateway.turn.repair.user_values import Conversation
from gateway.types import Call, Message, Repair, Request, ToolChoice
from grammars.schema.errors import describe
from grammars.turn.pieces import Prose, RawJson


@dataclass(frozen=True)
class TextInstead:
    """The model's words to the user, in place of a call."""

    text: str


@dataclass(frozen=True)
class Refused:
    error: GatewayError


Result = CheckedJson | TextInstead | Refused | OutOfTokens


class Repairer:
    def __init__(self, model: Model, request: Request, plan: Plan, generation: Generation) -> None:
        self._model = model
        self._request = request
        self._spec = plan.grammar.spec
        self._generation = generation
        self._coerce = (request.out_of_bounds or model.out_of_bounds) == "coerce"
        self._conversation: Conversation | None = None
        self.tries = 0

    async def repair(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], pinned: str | None
    ) -> tuple[Repair, Result]:
        """`others` are the turn's valid calls. `pinned` is the schema that an answer must now be written under."""
        before = self.tries
        # A name that is not among the tools is the model's own text.
        with spans.repair(invalid.tool if invalid.tool in dict(self._spec.tools) else None):
            result, coerced = await self._try_again(invalid, others, pinned)
        outcome: Literal["repaired", "coerced", "text", "refused", "cut"]
        match result:
            case CheckedJson(tool=None) if invalid.tool is not None:
                outcome = "text"
            case CheckedJson():
                outcome = "coerced" if coerced else "repaired"
            case TextInstead():
                outcome = "text"
            case Refused():
                outcome = "refused"
            case OutOfTokens():
                outcome = "cut"
        field = invalid.problems[0].pointer or None
        return Repair(invalid.tool, describe(invalid.problems), field, outcome, self.tries - before), result

    async def _try_again(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], pinned: str | None
    ) -> tuple[Result, bool]:
        """The result, and whether a value in it may not be the one that was meant."""
        may_speak = invalid.tool is not None and not self._spec.required
        tries = max(self._model.repairs, 1) if self._coerce else self._model.repairs
        first = _with_feedback(self._request, invalid, others, may_speak)
        request, latest, replaced = first, invalid, None
        with suppress(ContextLengthExceeded):
            for attempt in range(1, tries + 1):
                exact = self._coerce and attempt == tries
                asked = replace(request, choice=self._choice(invalid, may_speak and not exact))
                match await self._ask(asked, latest, pinned, exact):
                    case CheckedJson(problems=()) as valid if valid not in others:
                        replaced = await self._replaced(invalid, valid)
                        if replaced and not self._coerce:
                            break
                        return valid, exact or bool(replaced)
                    case CheckedJson() as again if again in (latest, *others) and not self._coerce:  # it repeats itself
                        break
                    case CheckedJson(problems=[_, *_]) as again:
                        latest = again
                        request = _with_feedback(request, latest, (), may_speak)
                    case TextInstead() | OutOfTokens() as result:
                        return result, False
            if may_speak and tries:
                match await self._ask(replace(first, choice=ToolChoice("none")), invalid, None, exact=False):
                    case CheckedJson(problems=()) | TextInstead() | OutOfTokens() as explained:
                        return explained, False
        return Refused(failure(invalid, replaced)), False

    def _choice(self, invalid: CheckedJson, may_speak: bool) -> ToolChoice:
        if invalid.tool is None:
            return ToolChoice("none")
        if may_speak:
            return self._request.choice
        if invalid.tool in dict(self._spec.tools):
            return ToolChoice("named", (invalid.tool,))
        return replace(self._request.choice, mode="required")

    async def _ask(self, request: Request, before: CheckedJson, pinned: str | None, exact: bool) -> Result | None:
        """None if the model has nothing to say."""
        planner = self._model.planner
        plan = await planner.plan(request, exact)
        if pinned and (answer := await planner.schemas.compile_answer(pinned, "exact" if exact else "choosing")):
            plan = replace(plan, grammar=await planner.grammar(replace(plan.grammar.spec, answer=answer)))
        self.tries += 1
        async with aclosing(self._generation.run(plan, request.sampling)) as run:
            pieces = [piece async for piece in run]
        if written := next((piece for piece in pieces if isinstance(piece, RawJson)), None):
            checked = await check(planner.schemas, plan.grammar, written)
            if checked == before and written.doubt and self._mentions(written.doubt.quoted):
                return await check(planner.schemas, plan.grammar, replace(written, doubt=None))
            return checked
        if OutOfTokens() in pieces:
            return OutOfTokens()
        text = "".join(piece.text for piece in pieces if isinstance(piece, Prose)).strip()
        return TextInstead(text) if text and not request.answer else None

    def _mentions(self, markup: str | None) -> bool:
        return markup is not None and any(markup in message.text for message in self._request.messages)

    async def _replaced(self, invalid: CheckedJson, valid: CheckedJson) -> str | None:
        if valid.tool is None and invalid.tool is not None:  # an answer, in place of the call
            return None
        self._conversation = self._conversation or await asyncio.to_thread(Conversation, self._request.messages)
        return await asyncio.to_thread(self._conversation.replaced, invalid, valid)


def failure(invalid: CheckedJson, replaced: str | None = None) -> GatewayError:
    why = f"{describe(invalid.problems)}."
    if replaced:
        why += f" The model's correction was refused, since it changed {replaced}, which the conversation gives."
    if invalid.tool is None:
        return AnswerFailed(f"The model's answer does not match the schema: {why}")
    return ToolCallFailed(f"The model's call of {invalid.tool!r} does not match its schema: {why}", tool=invalid.tool)


def _with_feedback(request: Request, invalid: CheckedJson, others: Sequence[CheckedJson], may_speak: bool) -> Request:
    """`request`, followed by what the model wrote and what is wrong with it."""
    if invalid.tool is None:
        advice = f"That answer is invalid: {describe(invalid.problems)}. Write it again, corrected, as JSON only."
        exchange = [Message("assistant", invalid.json), Message("user", advice)]
    else:
        # Told no more than this, even a small model explains the limit. Further advice confuses it.
        advice = f"Error: the call was not run: {describe(invalid.problems)}."
        if not may_speak:
            advice += " Call again with corrected arguments."
        results = [*(("Accepted. Do not repeat this call.", other) for other in others), (advice, invalid)]
        calls = [
            Call(f"repair{len(request.messages)}x{index}", call.tool or "", call.json)
            for index, (_, call) in enumerate(results)
        ]
        exchange = [Message("assistant", "", tuple(calls))]
        exchange += (Message("tool", r[0], call_id=c.id, name=c.name) for r, c in zip(results, calls, strict=True))
    return replace(
        request, messages=(*request.messages, *exchange), parallel=False, thinking_budget=0, prefill="", logprobs=None
    )
