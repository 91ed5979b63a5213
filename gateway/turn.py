"""The turn loop: generate under the plan's grammar, read, validate, and let out only what is valid."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.errors import AnswerFailed, ContextLengthExceeded, ToolCallFailed
from gateway.generation import Generation
from gateway.model import Model
from gateway.plan import Plan
from gateway.repair import repair_request
from gateway.stops import StopStrings
from gateway.types import Call, End, Event, Reasoning, Request, Started, Text
from grammars.reader import AnswerText, Prose, Thought, Written


class Turn:
    """`request.sampling` is complete: the model's defaults are in it."""

    def __init__(self, model: Model, request: Request, plan: Plan) -> None:
        self._model = model
        self._request = request
        self._plan = plan
        self._shape = plan.grammar.shape
        self._generation = Generation(model, request.client, plan.max_tokens)
        self._stops = StopStrings(request.stop)
        self._cut = False
        self.repairs = 0

    async def events(self) -> AsyncGenerator[Event]:
        """`Started`, then text and valid calls, then one `End`. Closing it cancels the generation."""
        calls = 0
        async with aclosing(self._run()) as events:
            async for event in events:
                calls += isinstance(event, Call)
                yield event
        stop, usage = self._stops.matched, self._generation.usage
        yield End("length" if self._cut else "stop_string" if stop else "tool_calls" if calls else "stop", usage, stop)

    async def _run(self) -> AsyncGenerator[Event]:
        answer = self._shape.answer
        held: list[tuple[Written, str | None]] = []  # from the first invalid one on, so that the order is kept
        async with aclosing(self._generation.run(self._plan, self._request.sampling)) as pieces:
            async for piece in pieces:
                match piece:
                    case Started():
                        yield piece
                    case Thought(text):
                        yield Reasoning(text)
                    case Prose(text) if not answer and (text := self._stops.feed(text)):
                        yield Text(text)
                    case AnswerText(text) if answer and not answer.deferred:
                        yield Text(text)
                    case Written():
                        if text := self._stops.flush():
                            yield Text(text)
                        piece, problem = await self._checked(piece)
                        if piece.tool is None and answer and not answer.deferred:  # it has been sent
                            if problem:
                                raise _failure(piece, problem)
                        elif problem or held:
                            held.append((piece, problem))
                        else:
                            yield _event(piece, 0)
                if self._stops.matched:
                    return
        self._cut = self._generation.cut
        if text := self._stops.flush():
            yield Text(text)
        for written, problem in held:
            before = self.repairs
            if valid := await self._repaired(written, problem):
                yield _event(valid, self.repairs - before)

    async def _checked(self, written: Written) -> tuple[Written, str | None]:
        """The first valid reading of `written`, or else the likeliest and what is wrong with it."""
        schema = self._shape.answer if written.tool is None else self._plan.grammar.tools[written.tool]
        assert schema
        problems = []
        for text in (written.json, *written.alternatives):
            if (problem := await self._model.planner.schemas.violation(schema, text)) is None:
                return Written(written.tool, text), None
            problems.append(problem)
        return written, problems[0]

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
            self.repairs += 1
            async with aclosing(self._generation.run(plan, request.sampling)) as pieces:
                again = [piece async for piece in pieces if isinstance(piece, Written)]
            if not again:
                self._cut = True
                return None
            written, problem = await self._checked(again[0])
        if problem:
            raise _failure(written, problem)
        return written


def _event(valid: Written, repairs: int) -> Call | Text:
    return (
        Text(valid.json)
        if valid.tool is None
        else Call(f"call_{secrets.token_hex(12)}", valid.tool, valid.json, repairs)
    )


def _failure(written: Written, problem: str) -> Exception:
    if written.tool is None:
        return AnswerFailed(f"The model's answer does not match the schema: {problem}")
    return ToolCallFailed(
        f"The model's call of {written.tool!r} does not match its schema: {problem}", tool=written.tool
    )
