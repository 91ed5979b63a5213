"""Shows a model its invalid call or answer, and has it write that one again."""

from contextlib import aclosing
from dataclasses import replace

from gateway.errors import ContextLengthExceeded
from gateway.turn.checking import Checked, check
from gateway.turn.generation import Generation
from gateway.turn.model import Model
from gateway.types import Call, Message, Request, ToolChoice
from grammars.turn.reader import Written

_RETRY_TEMPERATURE = 0.7


class Repairer:
    def __init__(self, model: Model, request: Request, generation: Generation) -> None:
        self._model = model
        self._request = request
        self._generation = generation
        self.tries = 0

    async def mend(self, checked: Checked) -> Checked | None:
        """A valid version of `checked`, or None if the tokens run out first."""
        request, planner = self._request, self._model.planner
        for attempt in range(self._model.repairs):
            if checked.problem is None:
                break
            request = _asking_again(request, checked, attempt)
            try:
                plan = await planner.plan(request)
            except ContextLengthExceeded:
                break
            self.tries += 1
            async with aclosing(self._generation.run(plan, request.sampling)) as pieces:
                again = [piece async for piece in pieces if isinstance(piece, Written)]
            if not again:
                return None
            checked = replace(await check(planner.schemas, plan, again[0]), repairs=attempt + 1)
        if checked.problem:
            raise checked.failure()
        return checked


def _asking_again(request: Request, written: Checked, attempt: int) -> Request:
    problem = written.problem
    if written.tool is None:
        advice = f"That answer is invalid: {problem}. Write it again, corrected, as JSON only."
        exchange = (Message("assistant", written.json), Message("user", advice))
        choice = ToolChoice("none")
    else:
        call = Call(f"repair{attempt}", written.tool, written.json)
        advice = f"Error: invalid arguments: {problem}. Call {call.name} again with corrected arguments."
        exchange = (Message("assistant", "", (call,)), Message("tool", advice, call_id=call.id, name=call.name))
        choice = ToolChoice("named", (call.name,))
    sampling = request.sampling
    if attempt > 0 and sampling.temperature < _RETRY_TEMPERATURE:  # a greedy model that erred twice will again
        sampling = sampling.model_copy(
            update={"temperature": _RETRY_TEMPERATURE, "seed": (sampling.seed or 0) + attempt}
        )
    return replace(
        request, messages=request.messages + exchange, choice=choice, sampling=sampling, thinking_budget=0, prefill=""
    )
