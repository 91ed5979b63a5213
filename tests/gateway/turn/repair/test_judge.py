"""A model is trusted as a judge only if it passes its test, and only past the threshold that the test gives."""

import asyncio
import logging
import math
from functools import cache

import pytest

from gateway.engines.base import ModelSource, Step
from gateway.errors import EngineError
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from gateway.turn.repair.judge import Asker, Judge
from gateway.turn.repair.questions import IS_OWN, IS_SAME
from gateway.types import TokenLogprobs, Usage
from tests.support.processes import GRANITE

CASE = ("room", '"lounge"', '"living_room"')


@cache
def prompter():
    return Prompter(Checkpoint.load(ModelSource(GRANITE)))


class Answering:
    """An engine whose log odds for the allowing answer depend on whether the test allows or refuses a case."""

    context_length = 100_000

    def __init__(self, to_allow, to_refuse, otherwise=0, yes="yes"):
        self.vocabulary, self.jobs = prompter().vocabulary, 0
        self.log_odds, self.otherwise, self.yes = (to_allow, to_refuse), otherwise, yes

    async def generate(self, job):
        self.jobs += 1
        prompt = self.vocabulary.decode(job.prompt).decode(errors="ignore")
        question = IS_SAME if IS_SAME.instruction in prompt else IS_OWN
        log_odds = self.otherwise
        for cases, value in zip((question.to_allow, question.to_refuse), self.log_odds, strict=True):
            log_odds = value if any(question.form.format(*case) in prompt for case in cases) else log_odds
        for_yes = log_odds if question.allowing_answer == "yes" else -log_odds
        (yes, *_), (no, *_) = self.vocabulary.encode(self.yes), self.vocabulary.encode("no")
        top = ((yes, -math.log1p(math.exp(-for_yes))), (no, -math.log1p(math.exp(for_yes))))
        yield Step([yes], "length", logprobs=[TokenLogprobs(top[0][1], top)])


def judged(engine):
    async def run():
        judge = Judge("model", prompter(), engine, None)
        await judge.test()
        await judge.test()
        return judge.is_trusted, await judge.allows(IS_SAME, CASE, Asker("", Usage()))

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        ((5, -5, 0.5), (True, True)),
        ((5, -5, -0.5), (True, False)),
        ((5, 2, 2.5), (True, False)),
        ((5, 2, 3.5), (True, True)),
        ((5, 4.5, 9), (False, False)),
        ((-1, -9, 9), (False, False)),
        ((5, -5, 9, "{"), (False, False)),
    ],
)
def test_a_verdict_must_beat_every_wrong_answer_of_the_test(engine, expected, caplog):
    with caplog.at_level(logging.INFO):
        assert judged(Answering(*engine)) == expected
    assert caplog.text.count("passed the test" if expected[0] else "did not pass the test") == 1


def test_a_weak_model_is_found_out_in_a_few_steps_and_then_never_asked():
    judged(engine := Answering(-1, -1))
    assert engine.jobs == len(IS_SAME.to_allow)


def test_an_engine_that_fails_the_test_still_starts():
    class Failing(Answering):
        async def generate(self, job):
            raise EngineError("no logprobs")
            yield

    assert judged(Failing(0, 0)) == (False, False)
