"""The turn loop: generate under the plan's grammar, read, validate, and let out only what is valid."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace

from gateway.turn.generation import Generation, OutOfTokens
from gateway.turn.model import Model
from gateway.turn.plan import Plan
from gateway.turn.repair.check import CheckedJson, check
from gateway.turn.repair.repairer import Refused, Repairer, Result, TextInstead, failure
from gateway.turn.stages.answer_stream import AnswerStream
from gateway.turn.stages.eager import EagerCall, call_id
from gateway.turn.stages.logprobs import LogprobAligner, LogprobBatch
from gateway.turn.stages.stops import StopStrings, one_too_many
from gateway.types import Call, End, Event, Omission, Reasoning, Request, Started, Text, Tool
from grammars.turn.pieces import AnswerText, ArgumentText, Prose, RawJson, Thought


class Turn:
    """`request.sampling` is complete: the model's defaults are in it."""

    def __init__(self, model: Model, request: Request, plan: Plan) -> None:
        self._model = model
        self._request = request
        self._eager_tools = _eager_tools(model, request)
        self._eager: EagerCall | None = None
        self._plan = replace(plan, eager=True) if self._eager_tools else plan
        self._schemas = model.planner.schemas
        self._generation = Generation(model, request.client, plan.max_tokens)
        self._stops = StopStrings(request.stop)
        self._logprobs = LogprobAligner()
        self.usage = self._generation.usage
        """It grows as the turn goes on, and holds what was spent even if the turn is cancelled."""
        answer = plan.grammar.spec.answer
        self._answer = answer and AnswerStream(self._schemas, answer, request.streamed)
        self._written: list[RawJson] = []
        self._held: list[CheckedJson] = []
        """From the first invalid call on, so that the order is kept."""
        self._calls: list[CheckedJson] = []
        self._spoke = False
        self._cut = False
        self._omitted: tuple[Omission, ...] = ()
        self._repairer = Repairer(model, request, plan, self._generation)

    async def events(self) -> AsyncGenerator[Event]:
        """`Started`, then text and valid calls, then one `End`. Closing it cancels the generation."""
        said = []
        async with aclosing(self._write()) as events:
            async for event in events:
                if self._plan.grammar.spec.text and isinstance(event, Text):
                    said.append(event.text)
                if self._plan.logprobs is not None and isinstance(event, Text):
                    event = Text(event.text, self._logprobs.take(event.text))
                yield event
        if grammar := self._plan.grammar.spec.text:
            await self._schemas.check_text(grammar, "".join(said), whole=not (self._cut or self._stops.matched))
        async with aclosing(self._mend()) as events:
            async for event in events:
                yield event
        yield self._end()

    async def _write(self) -> AsyncGenerator[Event]:
        """Sends what the model writes as soon as it is known to be valid, and holds the rest."""
        async with aclosing(self._generation.run(self._plan, self._request.sampling)) as pieces:
            async for piece in pieces:
                match piece:
                    case Started():
                        yield piece
                    case LogprobBatch(logprobs):
                        self._logprobs.add(logprobs)
                    case Thought(text) if self._request.shows_reasoning:
                        yield Reasoning(text)
                    case Prose(text) if not self._answer and (text := self._stops.feed(text)):
                        self._spoke = True
                        yield Text(text)
                    case AnswerText(text) if self._answer and (text := await self._answer.feed(text)):
                        yield Text(text)
                    case ArgumentText(tool, text):
                        if held := self._stops.flush():
                            yield Text(held)
                        if arguments := self._send_early(tool, text):
                            yield arguments
                    case RawJson():
                        if text := self._stops.flush():
                            yield Text(text)
                        if event := await self._send_or_hold(piece):
                            yield event
                    case OutOfTokens():
                        self._cut = True
                if self._stops.matched or self._omitted:
                    return
        if self._eager and self._eager.has_begun:
            raise self._eager.broken("was cut short by the token limit")
        if text := await self._answer.flush() if self._answer and not self._written else self._stops.flush():
            yield Text(text)

    def _send_early(self, tool: str, text: str) -> Event | None:
        """A call that may turn out to be one too many is not begun, nor one that must wait for a repair before it."""
        if self._eager is None and tool in self._eager_tools and tool in self._plan.grammar.tools and not self._held:
            written, limit = self._written, self._model.max_calls
            if not any(one_too_many([*written, again], limit) for again in set(written)):
                self._eager = EagerCall(tool, self._plan.grammar.tools[tool])
        return self._eager.feed(text) if self._eager else None

    async def _send_or_hold(self, written: RawJson) -> Event | None:
        eager, self._eager = self._eager, None
        self._written.append(written)
        if one_too_many(self._written, self._model.max_calls):
            self._cut, self._omitted = True, (Omission("calls"),)
            return None
        checked = await check(self._schemas, self._plan.grammar, written)
        if eager and eager.has_begun:
            self._calls.append(checked)
            return eager.finish(checked)
        if checked.problem or self._held:
            self._held.append(checked)
            return None
        if self._answer and checked.tool is None:
            return Text(self._answer.rest(checked.json))
        return self._let_out(checked, repairs=0)

    async def _mend(self) -> AsyncGenerator[Event]:
        """Has each invalid call repaired in its place among those that were held."""
        while self._held:
            checked = self._held.pop(0)
            if checked.problem is None:
                yield self._let_out(checked, repairs=0)
                continue
            others = [*self._calls, *(held for held in self._held if held.problem is None)]
            pinned = self._answer.pinned() if self._answer else None
            repair, result = await self._repairer.mend(checked, others, pinned)
            if self._answer and isinstance(result, CheckedJson) and result.tool is None:
                result = self._going_on(self._answer, checked, result)
            yield replace(repair, outcome="refused") if isinstance(result, Refused) else repair
            for event in self._send_result(result, repair.tries):
                yield event

    def _going_on(self, answer: AnswerStream, invalid: CheckedJson, again: CheckedJson) -> Result:
        """The part of a new answer that follows what has been sent."""
        rest = answer.continued(again.json)
        return Refused(failure(invalid)) if rest is None else CheckedJson(None, rest)

    def _send_result(self, result: Result, tries: int) -> Iterator[Event]:
        match result:
            case CheckedJson(tool=None):
                if not self._spoke:  # a turn has one answer, however many calls it stands for
                    self._spoke = True
                    yield Text(result.json)
            case CheckedJson():
                yield self._let_out(result, tries)
            case TextInstead(text):
                stops = StopStrings(self._request.stop)
                if text := stops.feed(text) + stops.flush():
                    yield Text(f"\n\n{text}" if self._spoke else text)
                    self._spoke = True
            case OutOfTokens():
                self._cut = True
            case Refused(error):
                raise error

    def _let_out(self, valid: CheckedJson, repairs: int) -> Call:
        assert valid.tool
        self._calls.append(valid)
        return Call(call_id(), valid.tool, valid.json, repairs)

    def _end(self) -> End:
        usage = self.usage
        if self._cut:
            return End("length", usage, omitted=self._omitted)
        if stop := self._stops.matched:
            return End("stop_string", usage, stop)
        return End("tool_calls" if self._calls else "stop", usage)


def _eager_tools(model: Model, request: Request) -> set[str]:
    """The request's header wins over a tool's own setting, and that over the model's."""

    def is_eager(tool: Tool) -> bool:
        settings = (request.stream_arguments, tool.eager, model.stream_arguments)
        return next(setting for setting in settings if setting is not None)

    return {tool.name for tool in request.tools if request.streamed and tool.kind == "function" and is_eager(tool)}
