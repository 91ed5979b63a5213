"""The turn loop: generate under the plan's grammar, read, validate, and let out only what is valid."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from gateway.errors import AnswerFailed, ContextLengthExceeded, ToolCallFailed
from gateway.generation import Generation
from gateway.model import Model
from gateway.plan import Plan
from gateway.repair import repair_request
from gateway.stops import StopStrings
from gateway.types import Call, End, Event, Request, Started, Text
from grammars.reader import AnswerText, Prose, Written
from grammars.turn import TurnShape


class Turn:
    def __init__(self, model: Model, request: Request, plan: Plan) -> None:
        self._model = model
        self._request = replace(request, sampling=request.sampling.over(model.sampling))
        self._plan = plan
        self._shape = plan.grammar.shape
        self._generation = Generation(model.engine, request.client, plan.max_tokens)
        self._stops = StopStrings(request.stop)
        self._written = 0
        self._cut = False

    async def events(self) -> AsyncGenerator[Event]:
        """`Started`, then text and valid calls, then one `End`. Closing it cancels the generation."""
        calls, plan = 0, self._plan
        while True:
            async with aclosing(self._run(plan)) as events:
                async for event in events:
                    calls += isinstance(event, Call)
                    yield event
            if self._written or self._cut or not (self._shape.answer and plan.grammar.shape.tools):
                break
            # The model chose to answer, in prose. Now it may write only the JSON.
            plan = replace(plan, grammar=await self._model.planner.grammar(TurnShape(answer=self._shape.answer)))
        yield End(
            "length" if self._cut else "stop_string" if self._stops.matched else "tool_calls" if calls else "stop",
            self._generation.prompt_tokens,
            self._generation.completion_tokens,
        )

    async def _run(self, plan: Plan) -> AsyncGenerator[Event]:
        answer = self._shape.answer
        held: list[tuple[Written, str | None]] = []  # from the first invalid one on, so that the order is kept
        async with aclosing(self._generation.run(plan, self._request.sampling)) as pieces:
            async for piece in pieces:
                match piece:
                    case Started():
                        yield piece
                    case Prose(text) if not answer and (text := self._stops.feed(text)):
                        yield Text(text)
                    case AnswerText(text) if answer and not answer.deferred:
                        yield Text(text)
                    case Written():
                        self._written += 1
                        if text := self._stops.flush():
                            yield Text(text)
                        problem = await self._violation(piece)
                        if piece.tool is None and answer and not answer.deferred:  # it has been sent
                            if problem:
                                raise _failure(piece, problem)
                        elif problem or held:
                            held.append((piece, problem))
                        else:
                            yield _event(piece)
                if self._stops.matched:
                    return
        self._cut = self._generation.cut
        if text := self._stops.flush():
            yield Text(text)
        for written, problem in held:
            if valid := await self._repaired(written, problem):
                yield _event(valid)

    async def _violation(self, written: Written) -> str | None:
        schema = self._shape.answer if written.tool is None else dict(self._shape.tools)[written.tool]
        assert schema
        return await self._model.planner.schemas.violation(schema, written.json)

    async def _repaired(self, written: Written, problem: str | None) -> Written | None:
        """A valid version of `written`, or None if the tokens run out first."""
        request = self._request
        for attempt in range(self._model.repairs):
            if problem is None:
                break
            request = repair_request(request, written, problem, attempt)
            try:
                plan = await self._model.planner.plan(request)
            except ContextLengthExceeded:
                break
            async with aclosing(self._generation.run(plan, request.sampling)) as pieces:
                again = [piece async for piece in pieces if isinstance(piece, Written)]
            if not again:
                self._cut = True
                return None
            written, problem = again[0], await self._violation(again[0])
        if problem:
            raise _failure(written, problem)
        return written


def _event(valid: Written) -> Call | Text:
    return Text(valid.json) if valid.tool is None else Call(f"call_{secrets.token_hex(12)}", valid.tool, valid.json)


def _failure(written: Written, problem: str) -> Exception:
    if written.tool is None:
        return AnswerFailed(f"The model's answer does not match the schema: {problem}")
    return ToolCallFailed(f"The model's call of {written.tool!r} does not match its schema: {problem}")
