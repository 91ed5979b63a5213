"""Runs plans on the engine and reads what comes back, within one turn's token budget."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.engines.base import Engine, Job
from gateway.errors import EngineError
from gateway.plan import Plan
from gateway.types import Sampling, Started
from grammars.reader import GrammarViolation, Piece, Reader

MAX_PREAMBLE = 64
"""Tokens of prose that a model which owes JSON may write on its way to a call."""


class Generation:
    """`cut` says that the latest run reached the token limit."""

    def __init__(self, engine: Engine, client: str, budget: int) -> None:
        self._engine = engine
        self._client = client
        self._budget = budget
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.cut = False

    async def run(self, plan: Plan, sampling: Sampling) -> AsyncGenerator[Started | Piece]:
        budget = min(plan.max_tokens, self._budget - self.completion_tokens)
        self.cut = budget < 1
        if self.cut:
            return
        self.prompt_tokens += len(plan.prompt)
        reader = Reader(plan.grammar)
        job = Job(plan.prompt, plan.grammar.lark, budget, sampling, self._client)
        try:
            async with aclosing(self._engine.generate(job)) as steps:
                async for step in steps:
                    if not self.completion_tokens:
                        yield Started()
                    self.completion_tokens += len(step.tokens)
                    for piece in reader.feed(step.tokens):
                        yield piece
                    if reader.complete:
                        return
                    if plan.grammar.shape.answer and reader.prose_tokens > min(MAX_PREAMBLE, budget // 4):
                        return
                    if step.finish:
                        self.cut = step.finish == "length"
                        for piece in reader.finish(self.cut):
                            yield piece
                        return
        except GrammarViolation as violation:
            raise EngineError(f"The engine did not obey the grammar: {violation}.") from None
        raise EngineError("The engine ended its reply without finishing the turn.")
