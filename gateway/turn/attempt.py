"""One job on the engine, read as it arrives. It ends for a named reason."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from enum import Enum, auto

from gateway.engines.base import Finish, Job, Step
from gateway.engines.supervisor import Supervisor
from gateway.errors import EngineError
from gateway.turn.logprobs import LogprobBatch, decode_logprobs
from gateway.turn.plan import Plan
from gateway.types import Sampling, Started, TokenLogprobs
from grammars.drafting.hints import Hints
from grammars.turn.pieces import AnswerText, Piece, Prose
from grammars.turn.read.turn import GrammarViolation, Reader

MAX_PREAMBLE = 64
"""Tokens of prose that a model which owes JSON may write on its way to a call."""
_MAX_SURPLUS = 16
"""Tokens to wait, after the last call that a turn may hold, for the engine to finish and report its usage."""


class Ending(Enum):
    REPLIED = auto()
    OUT_OF_TOKENS = auto()
    STOPPED_SHORT = auto()
    """The engine stopped on what only looked like the end of a forced call. Nothing was let out."""
    THOUGHT_TOO_LONG = auto()
    ENDED_IN_THOUGHT = auto()
    """The model ended its turn without closing its thought."""
    ENDED_IN_STRAY = auto()
    """It ended its turn with what looks like calls, in a place where the grammar could not follow them."""
    NO_REPLY = auto()
    """It said nothing after its thought, or wrote prose where it owes JSON."""


class Attempt:
    """Once `pieces` is exhausted, `ending` says why."""

    ending: Ending

    def __init__(self, plan: Plan, sampling: Sampling, client: str, budget: int, adapter: str | None = None) -> None:
        grammar = plan.grammar
        self.reader = Reader(grammar, plan.eager)
        self.spent = 0
        self.cached = self.drafted = 0
        self.finish: Finish | None = None
        self._plan = plan
        self._head = grammar.head if len(grammar.head) < budget else []
        self._early = grammar.next_to_last if plan.stops_early and not plan.eager else frozenset()
        self._preamble = min(MAX_PREAMBLE, budget // 4) if grammar.spec.answer else budget
        lark, stops = grammar.after_head if self._head else grammar.lark, grammar.last_tokens | self._early
        hints = Hints(grammar.sketch, replace(plan.draft_context, head=len(self._head)).json)
        prompt, budget = plan.prompt + self._head, budget - len(self._head)
        self.job = Job(prompt, lark, budget, sampling, stops, client, hints, plan.images, adapter, plan.logprobs)
        self._logprobs: list[TokenLogprobs] = []
        self._scored = 0

    async def pieces(self, engine: Supervisor[Job, Step]) -> AsyncGenerator[Started | LogprobBatch | Piece]:
        reader = self.reader
        try:
            async with aclosing(engine.generate(self.job)) as steps:
                async for step in steps:
                    if not self.spent:
                        yield Started()
                    tokens = self._take(step)
                    if step.finish and self._early.intersection(tokens[-1:]):
                        tokens += self._plan.grammar.last_tokens
                        if not reader.allows(tokens):
                            self.ending = Ending.STOPPED_SHORT
                            return
                    for piece in self._with_logprobs(reader.feed(tokens)):
                        yield piece
                    if reader.complete and not step.finish:
                        await self._drain(steps)
                    elif step.finish and not reader.complete:
                        for piece in self._with_logprobs(reader.finish(cut=step.finish == "length")):
                            yield piece
                    if ending := self._ending(step):
                        self.ending = ending
                        return
        except GrammarViolation as violation:
            raise EngineError(f"The engine did not obey the grammar: {violation}.") from None
        raise EngineError("The engine ended its reply without finishing the turn.")

    def _take(self, step: Step) -> list[int]:
        """Counts a step's tokens. Before the first stands the head that the prompt held in the model's place."""
        tokens = [*step.tokens] if self.spent else [*self._head, *step.tokens]
        self.spent += len(tokens)
        self._logprobs += step.logprobs
        self.drafted, self.finish = step.drafted, step.finish
        if step.cached:
            self.cached = min(step.cached, self._plan.length)
        return tokens

    def _with_logprobs(self, pieces: list[Piece]) -> Sequence[LogprobBatch | Piece]:
        """A turn that may hold text has no head in its prompt, so its tokens and their logprobs are in step."""
        if not (self._logprobs and any(isinstance(piece, Prose | AnswerText) for piece in pieces)):
            return pieces
        tokens, vocabulary = self.reader.tokens, self._plan.grammar.syntax.vocabulary
        places, self._scored = range(max(self._scored, self.reader.text_start), len(tokens)), len(tokens)
        return [LogprobBatch([decode_logprobs(vocabulary, tokens[at], self._logprobs[at]) for at in places]), *pieces]

    async def _drain(self, steps: AsyncIterator[Step]) -> None:
        limit = self.spent + _MAX_SURPLUS
        async for step in steps:
            self._take(step)
            if step.finish or self.spent > limit:
                return

    def _ending(self, step: Step) -> Ending | None:
        """None while the job goes on."""
        reader, spec = self.reader, self._plan.grammar.spec
        if reader.complete:
            return Ending.REPLIED
        if step.finish == "length":
            return Ending.OUT_OF_TOKENS
        if reader.stray:
            return Ending.ENDED_IN_STRAY
        if reader.thinking:
            if reader.ended:
                return Ending.ENDED_IN_THOUGHT
            return Ending.THOUGHT_TOO_LONG if len(reader.tokens) >= self._plan.thinking_budget else None
        if not step.finish and reader.prose_tokens <= self._preamble:
            return None
        if reader.calls or reader.answered or (reader.spoke and not spec.answer):
            return Ending.REPLIED
        could_stay_silent = reader.thought is None and not (spec.tools and (spec.answer or spec.thinking == "closed"))
        return Ending.REPLIED if could_stay_silent else Ending.NO_REPLY
