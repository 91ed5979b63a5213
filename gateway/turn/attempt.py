"""One job on the engine, read as it arrives. It ends for a named reason."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Container, Sequence
from contextlib import aclosing
from dataclasses import replace

from gateway.engines.base import Finish, Job, Step
from gateway.engines.supervisor import Supervisor
from gateway.errors import EngineError
from gateway.turn.logprobs import LogprobBatch, TracedJson, Transcript
from gateway.turn.plan import Plan
from gateway.turn.repetition import LoopDetector
from gateway.types import Sampling, Started
from grammars.drafting.hints import Hints
from grammars.turn.pieces import AnswerText, Piece, Prose, RawJson, Stray
from grammars.turn.read.turn import Ending, GrammarViolation, Reader

Output = Started | LogprobBatch | Piece

MAX_PREAMBLE = 64
"""The tokens of prose that a model which owes JSON may write on its way to a call."""
_MAX_SURPLUS = 16
"""The tokens to wait, after the last call that a turn may hold, for the engine to finish and report its usage."""
_ALTERNATIVES = 5
"""The likeliest tokens in each place that a confidence score looks at."""


class Attempt:
    """One job for the engine, and the reader of its tokens. `spent`, `cached` and `drafted` count them as they come."""

    def __init__(
        self,
        plan: Plan,
        sampling: Sampling,
        client: str,
        budget: int,
        adapter: str | None = None,
        streamed: Container[str | None] = (),
    ) -> None:
        grammar = plan.grammar
        self.reader = Reader(grammar, plan.eager)
        self.loops = LoopDetector(plan, self.reader, streamed)
        self.spent = self.cached = self.drafted = 0
        self.finish: Finish | None = None
        self.first_token_seconds = 0.0
        self._plan = plan
        self._head = grammar.head if len(grammar.head) < budget else []
        self._early_stops = grammar.next_to_last if plan.stops_early and not plan.eager else frozenset()
        self._max_prose = min(MAX_PREAMBLE, budget // 4) if grammar.spec.answer else budget
        self.job = Job(
            prompt=plan.prompt + self._head,
            grammar=grammar.after_head if self._head else grammar.lark,
            max_tokens=budget - len(self._head),
            sampling=sampling,
            stop_tokens=grammar.last_tokens | self._early_stops,
            client=client,
            hints=Hints(grammar.schema_summary, replace(plan.draft_context, head=len(self._head)).json),
            images=plan.images,
            adapter=adapter,
            logprobs=max(plan.logprobs or 0, _ALTERNATIVES) if plan.confidence else plan.logprobs,
        )
        self._transcript = Transcript(self.reader, grammar.syntax.vocabulary, len(self._head))
        self._logprobs_sent = 0

    async def run(self, engine: Supervisor[Job, Step]) -> AsyncGenerator[Output | Ending | Stray]:
        """Yields what the model writes, and last of all how it ended: an `Ending`, or the `Stray` that it ended in."""
        reader, began = self.reader, time.monotonic()
        try:
            async with aclosing(engine.generate(self.job)) as steps:
                async for step in steps:
                    if not self.spent:
                        self.first_token_seconds = time.monotonic() - began
                        yield Started()
                    tokens = self._take(step)
                    if step.finish and self._early_stops.intersection(tokens[-1:]):
                        tokens += self._plan.grammar.last_tokens
                        if not reader.allows(tokens):
                            yield Ending.EARLY_STOP_MISSED
                            return
                    for piece in self._with_logprobs(reader.feed(tokens)):
                        yield piece
                    if reader.complete and not step.finish:
                        await self._drain(steps)
                    elif step.finish and not reader.complete:
                        for piece in self._with_logprobs(reader.finish(cut=step.finish == "length")):
                            yield piece
                    if ending := reader.ending(step.finish, self._plan.thinking_budget, self._max_prose):
                        yield ending
                        return
                    if len(reader.tokens) >= self.loops.next_check and await self.loops.is_looping():
                        yield Ending.LOOPING
                        return
        except GrammarViolation as violation:
            raise EngineError(f"The engine did not obey the grammar: {violation}.") from None
        raise EngineError("The engine ended its reply without finishing the turn.")

    def _take(self, step: Step) -> list[int]:
        """Counts and returns a step's tokens. The first step's follow the head that the prompt held for the model."""
        tokens = [*step.tokens] if self.spent else [*self._head, *step.tokens]
        self.spent += len(tokens)
        self._transcript.logprobs += step.logprobs
        self.drafted, self.finish = step.drafted, step.finish
        if step.cached:
            self.cached = min(step.cached, self._plan.length)
        return tokens

    def _with_logprobs(self, pieces: list[Piece]) -> Sequence[LogprobBatch | Piece]:
        """Returns `pieces`, with each call or answer traced, after the logprobs of any text among them."""
        if self.job.logprobs is None:
            return pieces
        pieces = [self.traced(piece) for piece in pieces]
        if self._plan.logprobs is None or not any(isinstance(piece, Prose | AnswerText) for piece in pieces):
            return pieces
        places = range(max(self._logprobs_sent, self.reader.text_start), len(self.reader.tokens))
        self._logprobs_sent = places.stop
        return [LogprobBatch(self._transcript.decoded(places, self._plan.logprobs)), *pieces]

    def traced(self, piece: Piece, first_token: int | None = None) -> Piece:
        """Returns a call or an answer with this attempt's transcript, if the job has logprobs.

        With `first_token`, it was read from a copy of the tokens from there on.
        """
        if self.job.logprobs is None or not isinstance(piece, RawJson):
            return piece
        if first_token is not None:
            piece = replace(piece, span=(self.reader.offsets[first_token], len(self._transcript.data)))
        return TracedJson(**vars(piece), transcript=self._transcript)

    async def _drain(self, steps: AsyncIterator[Step]) -> None:
        limit = self.spent + _MAX_SURPLUS
        async for step in steps:
            self._take(step)
            if step.finish or self.spent > limit:
                return
