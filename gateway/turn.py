"""The turn loop: generate under the plan's grammar, read, validate, and let out only what is valid."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from gateway.engines.base import Job
from gateway.errors import AnswerFailed, EngineError, ToolCallFailed
from gateway.model import Model
from gateway.plan import Plan
from gateway.stops import StopStrings
from gateway.types import Call, End, Event, Request, Started, Text, ToolChoice
from grammars import reader
from grammars.reader import GrammarViolation, Reader, Written

MAX_PREAMBLE = 64
"""Tokens of prose that a model which owes JSON may write on its way to a call."""


class Turn:
    def __init__(self, model: Model, request: Request, plan: Plan) -> None:
        self._model = model
        self._request = request
        self._plan = plan
        self._spent = 0
        self._cut = False

    async def events(self) -> AsyncGenerator[Event]:
        """`Started`, then text and valid calls, then one `End`. Closing it cancels the generation."""
        shape, stops, calls, answered = self._plan.grammar.shape, StopStrings(self._request.stop), 0, False
        async with aclosing(self._generate(self._plan)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Started):
                    yield piece
                elif isinstance(piece, reader.Text):
                    if not shape.answer and (text := stops.feed(piece.text)):
                        yield Text(text)
                else:
                    if text := stops.flush():
                        yield Text(text)
                    yield await self._validated(piece)
                    calls += piece.tool is not None
                    answered = True
                if stops.matched or calls == shape.max_calls:
                    self._cut = False
                    break
        if text := stops.flush():
            yield Text(text)
        if shape.answer and shape.tools and not answered and not self._cut:
            request = replace(self._request, choice=ToolChoice("none"))
            grammar = await asyncio.to_thread(self._model.planner.grammar, request)
            async with aclosing(self._generate(replace(self._plan, grammar=grammar))) as pieces:
                async for piece in pieces:
                    if isinstance(piece, Written):
                        yield await self._validated(piece)
        yield End(
            "length" if self._cut else "stop_string" if stops.matched else "tool_calls" if calls else "stop",
            len(self._plan.prompt),
            self._spent,
        )

    async def _generate(self, plan: Plan) -> AsyncGenerator[Started | reader.Text | Written]:
        budget = self._plan.max_tokens - self._spent
        self._cut = budget < 1
        if self._cut:
            return
        sampling = self._request.sampling.over(self._model.sampling)
        job = Job(plan.prompt, plan.grammar.lark, budget, sampling, self._request.client)
        output = Reader(plan.grammar)
        try:
            async with aclosing(self._model.engine.generate(job)) as steps:
                async for step in steps:
                    if not self._spent:
                        yield Started()
                    self._spent += len(step.tokens)
                    for piece in output.feed(step.tokens):
                        yield piece
                    rambling = plan.grammar.shape.answer and not (output.calling or output.answering)
                    if rambling and self._spent > min(MAX_PREAMBLE, budget // 4):
                        return
                    if step.finish:
                        self._cut = step.finish == "length"
                        for piece in output.finish(self._cut):
                            yield piece
                        return
        except GrammarViolation as violation:
            raise EngineError(f"The engine did not obey the grammar: {violation}.") from None
        raise EngineError("The engine ended its reply without finishing the turn.")

    async def _validated(self, written: Written) -> Call | Text:
        shape = self._plan.grammar.shape
        if written.tool is None:
            assert shape.answer
            if problem := shape.answer.violation(written.json):
                raise AnswerFailed(f"The model's answer does not match the schema: {problem}")
            return Text(written.json)
        if problem := shape.tools[written.tool].violation(written.json):
            raise ToolCallFailed(f"The model's call of {written.tool!r} does not match its schema: {problem}")
        return Call(f"call_{secrets.token_hex(12)}", written.tool, written.json)
