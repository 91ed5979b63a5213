"""The turn loop: generate under the plan's grammar, read, validate, and let out only what is valid."""

import secrets
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from gateway.turn.checking import Checked, check
from gateway.turn.generation import Generation
from gateway.turn.model import Model
from gateway.turn.plan import Plan
from gateway.turn.repair import Repairer
from gateway.turn.stops import StopStrings
from gateway.types import Call, End, Event, Reasoning, Request, Started, Text
from grammars.turn.reader import AnswerText, Piece, Prose, Thought, Written


class Turn:
    """`request.sampling` is complete: the model's defaults are in it."""

    def __init__(self, model: Model, request: Request, plan: Plan) -> None:
        self._model = model
        self._request = request
        self._plan = plan
        self._answer = plan.grammar.shape.answer
        self._generation = Generation(model, request.client, plan.max_tokens)
        self._stops = StopStrings(request.stop)
        self._held: list[Checked] = []
        """From the first invalid call on, so that the order is kept."""
        self._calls = 0
        self.repairer = Repairer(model, request, self._generation)

    async def events(self) -> AsyncGenerator[Event]:
        """`Started`, then text and valid calls, then one `End`. Closing it cancels the generation."""
        async with aclosing(self._generation.run(self._plan, self._request.sampling)) as pieces:
            async for piece in pieces:
                for event in self._stream(piece):
                    yield event
                if self._stops.matched:
                    break
                if isinstance(piece, Written) and (sent := await self._send_or_hold(piece)):
                    yield sent
        cut = self._generation.cut
        if text := self._stops.flush():
            yield Text(text)
        for checked in self._held:
            if valid := await self.repairer.mend(checked):
                yield self._let_out(valid)
            else:
                cut = True
        yield self._end(cut)

    def _stream(self, piece: Started | Piece) -> Iterator[Event]:
        """What needs no check."""
        match piece:
            case Started():
                yield piece
            case Thought(text):
                yield Reasoning(text)
            case Prose(text) if not self._answer and (text := self._stops.feed(text)):
                yield Text(text)
            case AnswerText(text) if self._answer and not self._answer.deferred:
                yield Text(text)
            case Written() if text := self._stops.flush():
                yield Text(text)

    async def _send_or_hold(self, written: Written) -> Event | None:
        checked = await check(self._model.planner.schemas, self._plan, written)
        if written.tool is None and self._answer and not self._answer.deferred:  # it has been streamed
            if checked.problem:
                raise checked.failure()
        elif checked.problem or self._held:
            self._held.append(checked)
        else:
            return self._let_out(checked)
        return None

    def _let_out(self, valid: Checked) -> Call | Text:
        if valid.tool is None:
            return Text(valid.json)
        self._calls += 1
        return Call(f"call_{secrets.token_hex(12)}", valid.tool, valid.json, valid.repairs)

    def _end(self, cut: bool) -> End:
        usage = self._generation.usage
        if cut:
            return End("length", usage)
        if stop := self._stops.matched:
            return End("stop_string", usage, stop)
        return End("tool_calls" if self._calls else "stop", usage)
