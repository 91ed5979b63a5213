"""The real turn loop around a scripted model that, like a real one, can write only what the mask allows."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy
from llguidance import LLMatcher

from gateway.config import ModelConfig
from gateway.engines.base import Step
from gateway.engines.sessions.admission import Admission
from gateway.errors import Rejected
from gateway.schemas.checker import SchemaChecker
from gateway.schemas.pool import Workers
from gateway.turn.loop import Turn
from gateway.turn.model import ChatModel
from gateway.turn.plan import Planner
from gateway.turn.repair.questions import IS_OWN, IS_SAME
from gateway.types import Arguments, Call, Changes, Confidence, End, Repair, Text

CONTEXT = 100_000
WORDS = "That cannot be done."


class Masked:
    """It wants to write each of `scripts` in turn. What the mask forbids it leaves out, and so cuts a value short."""

    context_length = CONTEXT
    supports_images = False

    def __init__(self, syntax, scripts, explains=True):
        """One that `explains` says `WORDS` whenever it can neither call nor answer."""
        self.explains, self.prompts, self.sessions = explains, [], Admission()
        self.syntax, self.scripts, self.steered = syntax, list(scripts), False
        self.first_was_steered = None

    async def generate(self, job):
        vocabulary, format_ = self.syntax.vocabulary, self.syntax.format
        if job.grammar is None:  # a question for a judge, which it cannot answer
            yield Step([min(vocabulary.ends)], "stop")
            return
        if len(self.prompts) == 1:
            self.first_was_steered = self.steered
        self.prompts.append(vocabulary.visible(vocabulary.decode(job.prompt)).decode())
        script = self.scripts.pop(0) if len(self.scripts) > 1 else self.scripts[0]
        if script.startswith("{") and format_.has_message_headers:
            script = format_.text_open + script
        if self.explains and "OPEN_OBJECT" not in job.grammar:
            script = format_.text_open + WORDS + format_.text_close
        wanted = vocabulary.encode(self._after_head(job, script))
        matcher = LLMatcher(vocabulary.tokenizer, job.grammar, log_level=0)
        for spent in range(1, job.max_tokens + 1):
            allowed = numpy.frombuffer(matcher.compute_logit_bias(), numpy.uint8)
            assert not matcher.is_error(), matcher.get_error()
            if not wanted and matcher.is_accepting():
                yield Step([min(vocabulary.ends)], "stop")
                return
            id_ = self._choose(wanted, allowed)
            assert matcher.consume_token(id_), matcher.get_error()
            finish = "stop" if id_ in job.stop_tokens else "length" if spent == job.max_tokens else None
            yield Step([id_], finish)
            if finish:
                return

    async def healthy(self):
        return True

    def _choose(self, wanted, allowed):
        vocabulary = self.syntax.vocabulary
        while wanted:
            if allowed[id_ := wanted.pop(0)]:
                return id_
            text = vocabulary.decode([id_])
            if len(text) > 1 and not text.startswith(b"\xff"):  # it may be the split that is masked
                wanted[:0] = [piece for byte in text for piece in vocabulary.tokenizer.tokenize_bytes(bytes([byte]))]
            else:
                self.steered = True
        self.steered = True
        options = numpy.flatnonzero(allowed).tolist()
        return next((id_ for id_ in options if vocabulary.decode([id_]) in (b'"', b"}", b"]")), options[-1])

    def _after_head(self, job, script):
        """The prompt may hold the head of a forced call."""
        vocabulary = self.syntax.vocabulary
        prompt = vocabulary.decode(job.prompt[-200:])
        sizes = range(min(len(script), 120), 2, -1)
        return script[next((n for n in sizes if prompt.endswith(vocabulary.spell(script[:n]))), 0) :]


class Judging:
    """A trusted judge that gives the same answer to every case of a question, and keeps each case with its caution."""

    is_trusted = True

    def __init__(self, same=False, own=False):
        self.answers, self.cases = {IS_SAME: same, IS_OWN: own}, []

    async def allows(self, question, case, asker, caution=0):
        self.cases.append((case, caution))
        return self.answers[question]


@dataclass
class Outcome:
    calls: list = field(default_factory=list)
    pieces: list = field(default_factory=list)
    texts: list = field(default_factory=list)
    repairs: list = field(default_factory=list)
    changes: list = field(default_factory=list)
    scores: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    end: End | None = None
    error: Exception | None = None
    steered: bool = False
    """Whether the mask changed the first try."""

    @property
    def text(self):
        return "".join(self.texts)


@contextmanager
def turns():
    """Gives a function that runs one turn."""
    config = ModelConfig(name="scripted")

    async def run(prompter, request, *scripts, **settings):
        engine, outcome = Masked(prompter.syntax, scripts), Outcome()
        planner = planners.setdefault(prompter, Planner(prompter, schemas, lambda: CONTEXT, config, 100))
        model = ChatModel(
            config.name, planner, engine, config.sampling, config.repairs, "refuse", config.max_calls_per_turn
        )
        model = replace(model, **settings)
        request = replace(request, effort="none", max_tokens=request.max_tokens or 5000)
        kinds = {Call: outcome.calls, Arguments: outcome.pieces, Repair: outcome.repairs, Confidence: outcome.scores}
        try:
            async for event in Turn(model, request, await planner.plan(request)).events():
                if isinstance(event, Text):
                    outcome.texts.append(event.text)
                elif isinstance(event, End):
                    outcome.end = event
                elif isinstance(event, Changes):
                    outcome.changes += event.changes
                elif type(event) in kinds:
                    kinds[type(event)].append(event)
        except Rejected as error:
            outcome.error = error
        outcome.steered = engine.steered if engine.first_was_steered is None else engine.first_was_steered
        outcome.prompts = engine.prompts
        return outcome

    workers, planners = Workers(), {}
    schemas = SchemaChecker(workers)
    with asyncio.Runner() as runner:
        try:
            yield lambda *arguments, **settings: runner.run(run(*arguments, **settings))
        finally:
            runner.run(workers.aclose())
