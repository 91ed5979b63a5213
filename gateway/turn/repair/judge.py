"""Asks the served model what the rules cannot tell, and reads its answer from the logprobs of one token.

Small models cannot answer these questions, and those that can differ in how sure they sound. So each model is
tested at its start on cases with known answers, which also gives its thresholds. A model that fails is never asked.
"""

import asyncio
import logging
import math
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from gateway.engines.base import Job, Step
from gateway.engines.supervisor import Supervisor
from gateway.errors import GatewayError
from gateway.prompt.prompter import Prompter
from gateway.turn.repair.questions import IS_OWN, IS_SAME, Question
from gateway.types import Message, Request, Sampling, Usage

log = logging.getLogger(__name__)

_MARGIN = 1.0
"""The log odds by which a verdict must beat the worst wrong answer of the test."""
_TOP_LOGPROBS = 20
_TEST_CLIENT = "judge"


@dataclass(frozen=True)
class Asker:
    """The client for whom a question is asked, and the usage that its tokens count toward."""

    client: str
    usage: Usage


class Judge:
    """One model as the judge of its own repairs."""

    def __init__(self, name: str, prompter: Prompter, engine: Supervisor[Job, Step], adapter: str | None) -> None:
        self._name = name
        self._prompter = prompter
        self._engine = engine
        self._adapter = adapter
        self._thresholds: dict[Question, float] | None = None

    @property
    def is_trusted(self) -> bool:
        return bool(self._thresholds)

    async def test(self) -> None:
        """Finds out, once, whether the model can be trusted, and logs the result."""
        if self._thresholds is not None:
            return
        self._thresholds = {}
        try:
            same = await self._threshold(IS_SAME)
            own = None if same is None else await self._threshold(IS_OWN)
        except GatewayError as error:
            log.warning("%s could not be tested as a judge of repairs (%s), so rules alone decide", self._name, error)
            return
        if same is None or own is None:
            log.info("%s did not pass the test for a judge of repairs, so rules alone decide", self._name)
            return
        self._thresholds = {IS_SAME: same, IS_OWN: own}
        log.info("%s passed the test for a judge of repairs, and decides where rules cannot", self._name)

    async def allows(self, question: Question, case: Sequence[str], asker: Asker, caution: float = 0) -> bool:
        """Returns whether the model is sure of the answer that lets a repair through. `caution` raises the bar."""
        if not self._thresholds:
            return False
        return await self._log_odds(question, case, asker) > self._thresholds[question] + caution

    async def _threshold(self, question: Question) -> float | None:
        """Returns the log odds that no wrong case of the test reaches, or None if half the right ones do not either."""

        async def log_odds(cases: Sequence[Sequence[str]]) -> list[float]:
            asker = Asker(_TEST_CLIENT, Usage())
            first = await self._log_odds(question, cases[0], asker)  # alone, so that the others find its prefix cached
            return [first, *await asyncio.gather(*(self._log_odds(question, case, asker) for case in cases[1:]))]

        middle = sorted(await log_odds(question.to_allow))[len(question.to_allow) // 2]
        if middle <= 0:
            return None
        threshold = max(0, max(await log_odds(question.to_refuse)) + _MARGIN)
        return threshold if middle > threshold else None

    async def _log_odds(self, question: Question, case: Sequence[str], asker: Asker) -> float:
        """Returns the log odds of the answer that allows a repair, against the other one."""
        prompt = await asyncio.to_thread(self._prompt, question.messages(case), asker.client)
        if len(prompt) >= self._engine.context_length:
            return -math.inf
        job = Job(
            prompt=prompt,
            grammar=None,
            max_tokens=2,  # the embedded engine does not cache the prompt of a job that ends with its first token
            sampling=Sampling(temperature=0),
            client=asker.client,
            adapter=self._adapter,
            logprobs=_TOP_LOGPROBS,
        )
        async with aclosing(self._engine.generate(job)) as steps:
            top = [entry for logprobs in [step.logprobs async for step in steps] for entry in logprobs[:1]]
        asker.usage.prompt += len(prompt)
        chances = {"yes": 0.0, "no": 0.0}
        for token, logprob in top[0].top if top else ():
            word = self._prompter.vocabulary.decode([token]).decode(errors="replace").strip().lower()
            if word in chances:
                chances[word] += math.exp(logprob)
        allowing = chances.pop(question.allowing_answer)
        # A model that begins with some other word has not answered, and that counts against the repair.
        refusing = max(*chances.values(), 1 - allowing, 1e-9)
        return math.log(allowing / refusing) if allowing else -math.inf

    def _prompt(self, messages: Sequence[Message], client: str) -> list[int]:
        rendered = self._prompter.render(Request(tuple(messages), effort="none")).rendered
        return self._prompter.tokenizer.encode(rendered + self._prompter.syntax.format.text_open, client)
