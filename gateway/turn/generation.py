"""Gets a reply to a plan out of the model, within one turn's token budget."""

import asyncio
from collections.abc import AsyncGenerator, Container
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from gateway import spans
from gateway.turn.attempt import Attempt, Output
from gateway.turn.model import ChatModel
from gateway.turn.plan import Plan
from gateway.turn.runaway import MAX_TRIES, Runaway
from gateway.types import Repair, Sampling, Usage
from grammars.formats.departures import in_own_markup
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import Piece, Prose, RawJson, Stray
from grammars.turn.read.turn import Ending, GrammarViolation, Reader
from grammars.turn.spec import TurnSpec


@dataclass(frozen=True)
class OutOfTokens:
    """The last item of a run that reached the token limit, or that a loop would have taken there."""


_Items = AsyncGenerator[Output | Repair | OutOfTokens]


class Generation:
    """The attempts of one turn, its repairs included. They share a token budget, and `usage` counts them all."""

    def __init__(self, model: ChatModel, client: str, budget: int) -> None:
        self._model = model
        self._planner = model.planner
        self._client = client
        self._budget = budget
        self.usage = Usage()
        self.hidden_tools: Container[str] = ()
        """The withheld tools, once the model has had to be asked without them. The turn's repairs lack them too."""

    async def run(self, plan: Plan, sampling: Sampling, streamed: Container[str | None] = ()) -> _Items:
        """Yields what the model writes, and then `OutOfTokens` if it reached the token limit.

        One attempt is the rule. Another follows a thought that had to be closed, a turn that lacks its reply, or a
        value that loops. `streamed` holds the tools, and None for the answer, whose JSON the client gets as it is
        written, and which therefore cannot be written again.
        """
        settings, retries, calls, is_first = sampling, 0, _Calls(), True
        if self.usage.completion < self._budget:
            self.usage.prompt += plan.length
        while (budget := min(plan.max_tokens, self._budget - self.usage.completion)) > 0:
            attempt = Attempt(plan, settings, self._client, budget, self._model.adapter, streamed)
            with spans.inference("chat", self._model.name, max_tokens=budget, temperature=sampling.temperature) as span:
                try:
                    async with aclosing(attempt.run(self._model.engine)) as items:
                        async for item in items:
                            if isinstance(item, (Ending, Stray)):
                                ending = item
                            elif isinstance(item, RawJson):
                                for part in calls.take(item, attempt):
                                    yield part
                            elif not retries:
                                yield item
                finally:  # a stop string ends the turn from outside
                    self._count(attempt, is_first)
                    is_first = False
                    spans.record_usage(span, plan.length, attempt.spent, attempt.finish)
            spec, reader = plan.grammar.spec, attempt.reader
            match ending:
                case Ending.REPLIED if not calls.runaway:
                    return
                case Ending.LOOPING | Ending.REPLIED:  # such a reply lacks the call that looped
                    runaway = calls.runaway or await asyncio.to_thread(Runaway, plan.grammar, reader, calls.sent)
                    calls.runaway, was_asked_for = runaway, attempt.loops.was_asked_for
                    is_sent = runaway.tool in streamed
                    would_repeat = was_asked_for and not sampling.temperature
                    if retries == MAX_TRIES or is_sent or would_repeat or not runaway.can_be_joined:
                        break
                    # A penalty would spoil a run that was asked for, so that one is only drawn again.
                    settings = _reseeded(settings) if was_asked_for else runaway.penalized(sampling, retries)
                    plan = await self._ask_again(plan, runaway.tool, reader.thought)
                    retries, runaway.tries = retries + 1, runaway.tries + 1
                    streamed = ()  # a further try is only sent whole
                case Ending.OUT_OF_TOKENS:
                    break
                case Ending.EARLY_STOP_MISSED:
                    self.usage.completion -= attempt.spent  # the client does not pay for our guess
                    plan = replace(plan, stops_early=False)
                case Ending.NO_REPLY:
                    plan = await self._ask_for_reply(plan, reader.thought)
                case Ending.THINKING_BUDGET_SPENT:
                    for piece in reader.leave_thought():
                        yield piece
                    plan = await self._planner.resume(plan, spec, reader.thought)
                case Stray() as stray:
                    if read := await self._read_stray(spec, stray):
                        for piece in read:
                            yield attempt.traced(piece, stray.start)
                        return
                    plan = await self._ask_for_call(plan, stray, reader.tokens[: stray.start])
        if calls.runaway:
            yield calls.runaway.report("cut")
        yield OutOfTokens()

    def _count(self, attempt: Attempt, is_first: bool) -> None:
        if is_first:  # a run's prompt counts once
            self.usage.cached += attempt.cached
        if attempt.finish:  # only the last step tells what was cached
            computed = len(attempt.job.prompt) - attempt.cached
            self._model.engine.sessions.policy.observe(computed, attempt.first_token_seconds)
        self.usage.completion += attempt.spent
        self.usage.drafted += attempt.drafted
        self.usage.reasoning += len(attempt.reader.thought or ())

    async def _ask_for_reply(self, plan: Plan, thought: list[int] | None) -> Plan:
        """Returns the next plan for a model that gave no reply, or wrote prose where it owes JSON."""
        spec, syntax = plan.grammar.spec, plan.grammar.syntax
        if spec.required:
            return await self._planner.resume(plan, spec, thought)
        if thought and not spec.answer:  # after that thought it has nothing left to say
            opening = syntax.thinking.open if spec.thinking == "optional" else ""
            thought = syntax.vocabulary.encode(opening + "\n\n")
        # With tools still on offer it would only call again.
        reply = TurnSpec(answer=spec.answer, thinking=spec.thinking, text=spec.text)
        return await self._planner.resume(plan, reply, thought)

    async def _ask_again(self, plan: Plan, tool: str | None, thought: list[int] | None) -> Plan:
        """Returns the plan under which a model writes its calls again, or without a `tool` its answer."""
        spec, syntax = plan.grammar.spec, plan.grammar.syntax
        if tool and spec.prefilled:
            plan = replace(plan, prompt=plan.prompt + syntax.vocabulary.encode(syntax.format.between))
        spec = replace(spec, required=True, answer=None, prefilled=False) if tool else replace(spec, tools=())
        return await self._planner.resume(replace(plan, eager=False, logprobs=None), spec, thought)

    async def _read_stray(self, spec: TurnSpec, stray: Stray) -> list[Piece]:
        """Returns the calls in `stray`, if the grammar would have allowed them in the format's own markup."""
        grammar = await self._planner.grammar(TurnSpec(spec.tools, max_calls=self._model.max_calls + 1))
        if calls := await asyncio.to_thread(_calls, grammar, stray.text):
            return calls[: spec.max_calls]
        return [Prose(stray.text)] if stray.place == "code" else []

    async def _ask_for_call(self, plan: Plan, stray: Stray, before: list[int]) -> Plan:
        """Returns the plan under which a model that meant to call writes its calls again, after the tokens `before`."""
        syntax, forced = plan.grammar.syntax, replace(plan.grammar.spec, required=True, answer=None)
        if stray.place == "thought":
            return await self._planner.resume(plan, forced, before)
        prompt = plan.prompt + before + syntax.vocabulary.encode(syntax.format.between)
        return await self._planner.resume(replace(plan, prompt=prompt), replace(forced, prefilled=False), None)


class _Calls:
    """The calls, or the answer, of one run. An attempt after a loop writes them all again, and each is sent once."""

    def __init__(self) -> None:
        self.sent: list[RawJson] = []
        self.runaway: Runaway | None = None
        """The call or answer that looped, until it has been written again."""
        self._attempt: Attempt | None = None
        self._index = 0
        self._before_loop: tuple[RawJson, ...] = ()

    def take(self, written: RawJson, attempt: Attempt) -> tuple[Repair | RawJson, ...]:
        """Returns what is to be sent for the next call or answer of `attempt`."""
        self._index = self._index + 1 if attempt is self._attempt else 0
        self._attempt, runaway = attempt, self.runaway
        if runaway:
            self._before_loop = runaway.earlier
        if written in self._before_loop:
            return ()
        if not runaway:
            self.sent.append(written)
            return (written,)
        if self._index != len(runaway.earlier) or written.tool != runaway.tool:
            return ()
        repair, joined = runaway.join(written)
        self.sent.append(joined)
        self.runaway = None
        return repair, joined


def _reseeded(sampling: Sampling) -> Sampling:
    return sampling if sampling.seed is None else sampling.model_copy(update={"seed": sampling.seed // 2 + 1})


def _calls(grammar: TurnGrammar, text: str) -> list[Piece]:
    syntax, reader = grammar.syntax, Reader(grammar)
    with suppress(GrammarViolation):
        pieces = reader.feed(syntax.vocabulary.encode(in_own_markup(syntax.format, text))) + reader.finish(cut=False)
        if all(isinstance(piece, RawJson) for piece in pieces):
            return pieces
    return []
