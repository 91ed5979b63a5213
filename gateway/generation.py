"""Runs plans on the engine and reads what comes back, within one turn's token budget."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from gateway.engines.base import Job
from gateway.errors import EngineError
from gateway.model import Model
from gateway.plan import Plan
from gateway.types import Sampling, Started, Usage
from grammars.reader import GrammarViolation, Piece, Prose, Reader, Written
from grammars.turn import TurnShape

MAX_PREAMBLE = 64
"""Tokens of prose that a model which owes JSON may write on its way to a call."""
_MAX_SURPLUS = 16


class _StoppedShort(Exception):
    """The engine stopped on what only looked like the end of a forced call."""


class Generation:
    """`cut` says that the latest run reached the token limit."""

    def __init__(self, model: Model, client: str, budget: int) -> None:
        self._model = model
        self._client = client
        self._budget = budget
        self.usage = Usage()
        self.cut = False
        self._hasty = True

    async def run(self, plan: Plan, sampling: Sampling) -> AsyncGenerator[Started | Piece]:
        """One job, as a rule. Another follows a thought that had to be closed, or a turn that lacks its reply."""
        self.usage.prompt += len(plan.prompt) * (self.usage.completion < self._budget)
        while True:
            shape, reader, replied = plan.grammar.shape, Reader(plan.grammar), False
            spent = self.usage.completion
            try:
                async with aclosing(self._job(plan, reader, sampling)) as pieces:
                    async for piece in pieces:
                        replied |= isinstance(piece, Written) or (isinstance(piece, Prose) and not shape.answer)
                        yield piece
            except _StoppedShort:  # nothing was let out, and the client does not pay for our guess
                self._hasty, self.usage.completion = False, spent
                continue
            thought = reader.thought
            self.usage.reasoning += len(thought or ())
            owed = thought is not None or (shape.tools and (shape.answer or shape.thinking == "closed"))
            if self.cut or replied or not owed:
                return
            rest, start = reader.leave_thought()
            calls = await self._closing_calls(shape, reader.tokens[start:]) if start is not None else []
            for piece in rest + calls:
                yield piece
            if calls:
                return
            if start is not None and shape.tools:  # it meant to call, but outside the grammar
                shape, thought = replace(shape, required=True, answer=None), reader.tokens[:start]
            elif not shape.required and (reader.ended or not reader.thinking):
                # It answered in prose or in its thought. With tools still on offer it would only call again.
                shape = TurnShape(answer=shape.answer, thinking=shape.thinking)
                if thought and not shape.answer:  # after that thought it has nothing left to say
                    language = plan.grammar.language
                    opening = language.thinking.open if shape.thinking == "optional" else ""
                    thought = language.vocabulary.encode(opening + "\n\n")
            plan = await self._model.planner.resume(plan, shape, thought)

    async def _job(self, plan: Plan, reader: Reader, sampling: Sampling) -> AsyncGenerator[Started | Piece]:
        budget = min(plan.max_tokens, self._budget - self.usage.completion)
        self.cut = budget < 1
        if self.cut:
            return
        grammar, first = plan.grammar, not self.usage.completion
        head = grammar.head if len(grammar.head) < budget else []
        lark = grammar.after_head if head else grammar.lark
        early = grammar.next_to_last if self._hasty else frozenset()
        job = Job(plan.prompt + head, lark, budget - len(head), sampling, grammar.last_tokens | early, self._client)
        preamble = min(MAX_PREAMBLE, budget // 4) if grammar.shape.answer else budget
        surplus = 0
        try:
            async with aclosing(self._model.engine.generate(job)) as steps:
                async for step in steps:
                    if not self.usage.completion:
                        yield Started()
                    if first and step.cached:
                        self.usage.cached = min(step.cached, len(plan.prompt))
                    tokens, head = [*head, *step.tokens], []
                    self.usage.completion += len(tokens)
                    if step.finish and early.intersection(tokens[-1:]):
                        tokens += grammar.last_tokens
                        if not reader.allows(tokens):
                            raise _StoppedShort
                    if reader.complete:  # only the engine's report of its usage is still to come
                        surplus += len(tokens)
                    else:
                        for piece in reader.feed(tokens):
                            yield piece
                    if step.finish and not reader.complete:
                        self.cut = step.finish == "length"
                        for piece in reader.finish(self.cut):
                            yield piece
                    overthinking = reader.thinking and len(reader.tokens) >= plan.thinking_budget
                    if step.finish or overthinking or reader.prose_tokens > preamble or surplus > _MAX_SURPLUS:
                        return
        except GrammarViolation as violation:
            raise EngineError(f"The engine did not obey the grammar: {violation}.") from None
        raise EngineError("The engine ended its reply without finishing the turn.")

    async def _closing_calls(self, shape: TurnShape, tokens: list[int]) -> list[Piece]:
        """The calls with which a thought ends, if the grammar would have allowed them after it."""
        reader = Reader(await self._model.planner.grammar(TurnShape(shape.tools, max_calls=shape.max_calls)))
        with suppress(GrammarViolation):
            return [piece for piece in reader.feed(tokens) + reader.finish(cut=False) if isinstance(piece, Written)]
        return []
