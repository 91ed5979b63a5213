"""A value that only repeats itself is asked for again, and a run that the request asks for passes."""

import asyncio
import json
from dataclasses import dataclass, replace
from random import Random

import pytest

from gateway.config import ModelConfig
from gateway.errors import ToolCallFailed
from gateway.schemas.checker import SchemaChecker
from gateway.schemas.pool import Workers
from gateway.turn.loop import Turn
from gateway.turn.model import ChatModel
from gateway.turn.plan import Planner
from gateway.types import AnswerFormat, Call, Changes, Message, Repair, Request, Sampling, Text, Tool, ToolChoice
from grammars.formats.known import FORMATS
from grammars.formats.rendering import write_calls
from tests.support.masked import CONTEXT, Masked
from tests.support.templates import speaking

TEXT, ANY = {"type": "string"}, {}
SENTENCE = "I will write to you again as soon as I know more about it. "


class Recorded(Masked):
    def __init__(self, syntax, scripts):
        super().__init__(syntax, scripts, explains=False)
        self.jobs, self.steps = [], 0

    async def generate(self, job):
        self.jobs.append(job)
        async for step in super().generate(job):
            self.steps += 1
            yield step


@dataclass
class Reply:
    events: list
    engine: Recorded

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def calls(self):
        return [json.loads(call.arguments) for call in self.of(Call)]

    @property
    def text(self):
        return "".join(event.text for event in self.of(Text))

    @property
    def end(self):
        return self.events[-1]


@pytest.fixture(scope="module")
def run():
    async def turn(request, scripts, name):
        prompter, config = speaking(name, True), ModelConfig(name="scripted")
        format_ = prompter.syntax.format
        texts = [s if isinstance(s, str) else write_calls(format_, [("f", each) for each in s]) for s in scripts]
        engine, planner = Recorded(prompter.syntax, texts), Planner(prompter, schemas, lambda: CONTEXT, config, 100)
        model = ChatModel(config.name, planner, engine, config.sampling, 0, "refuse", config.max_calls_per_turn)
        request = replace(request, effort="none")
        return Reply([event async for event in Turn(model, request, await planner.plan(request)).events()], engine)

    workers = Workers()
    schemas = SchemaChecker(workers)
    with asyncio.Runner() as runner:
        yield lambda request, *scripts, name="hermes": runner.run(turn(request, scripts, name))
        runner.run(workers.aclose())


def schema(value):
    return {"type": "object", "properties": {"to": TEXT, "v": value, "last": TEXT}, "required": ["to"]}


def asking(value=ANY, said="Go.", **more):
    return Request((Message("user", said),), (Tool("f", "", schema(value), ""),), **more)


def answering(**more):
    return Request((Message("user", "Go."),), answer=AnswerFormat(schema(TEXT), ""), **more)


def nested(depth):
    return {"child": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("looping", "again"),
    [
        ("a" * 9000, "a"),
        (" " * 60_000, "b"),
        ("🦊" * 900, "🦊"),
        (SENTENCE * 200, SENTENCE),
        ([1] * 900, [1, 2]),
        ([{"name": "x", "size": 1}] * 200, [{"name": "y", "size": 1}]),
        ([f"item{n}" for n in range(900)], ["item0"]),
        (nested(300), nested(1)),
    ],
    ids=["letter", "space", "emoji", "sentence", "number", "object", "counting", "nesting"],
)
def test_a_loop_leaves_room_for_another_try_in_400_tokens(run, looping, again):
    reply = run(asking(max_tokens=400), [{"to": "Jo", "v": looping}], [{"to": "Al", "v": again, "last": "z"}])
    assert reply.calls == [{"to": "Jo", "v": again, "last": "z"}]
    assert reply.end.reason == "tool_calls"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("value", "looping", "again"),
    [
        (TEXT, "no " * 900, "no"),
        (TEXT, "so" + " \t" * 900 + ".", "no"),
        ({"type": "array", "items": {"type": "integer"}}, [1] * 900, [1, 2]),
    ],
    ids=["string", "space", "array"],
)
def test_only_the_looping_value_is_new_and_the_reply_says_so(run, name, value, looping, again):
    reply = run(asking(value, max_tokens=1024), [{"to": "Jo", "v": looping}], [{"to": "Al", "v": again}], name=name)
    assert reply.calls == [{"to": "Jo", "v": again}]
    repair, changes, _, _ = reply.events[-4:]
    assert (repair.tool, repair.field, repair.outcome, repair.tries) == ("f", "/v", "rechosen", 1)
    [change] = changes.changes
    assert (change.field, json.loads(change.sent), change.outcome) == ("/v", again, "rechosen")
    assert 0 < len(json.loads(change.wrote)) < 130


def test_complete_values_are_kept_at_every_depth(run):
    first = {"to": "Jo", "v": [{"id": 45}, {"id": 7, "tags": ["red", *["x"] * 900]}]}
    again = {"to": "Al", "v": [{"id": 450}, {"id": 8, "tags": ["blue", "x"], "n": 1}, {"id": 9}]}
    reply = run(asking(), [first], [again])
    assert reply.calls == [{"to": "Jo", "v": [{"id": 45}, {"id": 7, "tags": ["red", "x"], "n": 1}, {"id": 9}]}]
    assert reply.of(Changes)[0].changes[0].field == "/v/1/tags"


def test_a_key_that_comes_again_and_again(run):
    first = '<tool_call>\n{"name": "f", "arguments": {"to": "Jo", "v": {"a": 1' + ', "k": true' * 900
    reply = run(asking(), first, [{"to": "Al", "v": {"a": 2, "k": True}}])
    assert reply.calls == [{"to": "Jo", "v": {"a": 1, "k": True}}]


def test_a_loop_within_a_key_keeps_the_value_before_it(run):
    reply = run(asking(), [{"to": "Jo", "v": {"a": 1, "no " * 900: 2}}], [{"to": "Al", "v": {"a": 5, "no": 2}}])
    assert reply.calls == [{"to": "Jo", "v": {"a": 1, "no": 2}}]


def test_a_looping_list_that_the_next_try_lacks_is_not_sent_cut(run):
    reply = run(asking(), [{"to": "Jo", "v": ["red", *["x"] * 900]}], [{"to": "Al"}])
    assert reply.calls == [{"to": "Jo"}]
    assert reply.of(Changes)[0].changes[0].sent is None


def test_text_and_earlier_calls_are_sent_once(run):
    format_ = speaking("hermes", True).syntax.format
    first = "On it.\n" + write_calls(format_, [("f", {"to": "A"}), ("f", {"to": "B", "v": "no " * 900})])
    reply = run(asking(), first, [{"to": "changed"}, {"to": "b", "v": "no"}, {"to": "A"}, {"to": "C"}])
    assert (reply.text, reply.calls) == ("On it.", [{"to": "A"}, {"to": "B", "v": "no"}, {"to": "C"}])


def test_a_try_without_the_looping_call_does_not_end_the_turn_well(run):
    reply = run(asking(), [{"to": "A"}, {"to": "B", "v": "no " * 900}], [{"to": "A"}])
    assert (reply.calls, reply.end.reason) == ([{"to": "A"}], "length")


def test_the_joined_call_is_checked(run):
    with pytest.raises(ToolCallFailed, match="/v"):
        run(asking({"type": "string", "pattern": "^n"}), [{"to": "Jo", "v": "no " * 900}], [{"to": "Jo", "v": "x"}])


def test_a_loop_that_stays_ends_soon_and_all_tries_are_counted(run):
    reply = run(asking(max_tokens=1200), [{"to": "Jo", "v": "no " * 5000}])
    jobs = reply.engine.jobs
    assert (reply.calls, reply.end.reason) == ([], "length")
    assert [(repair.outcome, repair.tries) for repair in reply.of(Repair)] == [("cut", 2)]
    assert [job.sampling.frequency_penalty for job in jobs] == [0, 0.3, 0.6]
    assert all(job.prompt[: len(jobs[0].prompt)] == jobs[0].prompt for job in jobs)
    assert reply.engine.steps <= reply.end.usage.completion < 1100


def test_the_token_limit_holds_for_all_tries(run):
    reply = run(asking(max_tokens=200, choice=ToolChoice("required")), [{"to": "Jo", "v": "no " * 900}])
    assert (len(reply.engine.jobs), reply.end.usage.completion, reply.end.reason) == (2, 200, "length")


ROWS = "a,0,0\n" * 300
RANDOM = Random(0)


@pytest.mark.parametrize(
    ("said", "value", "written"),
    [
        ("Save a 20 by 20 table of zeros.", ANY, [[0] * 20] * 20),
        ("Save a flat 20x20 table of zeros.", ANY, [0] * 400),
        ("Save 500 zeros.", ANY, [0] * 500),
        ("Save five hundred zeros.", ANY, [0] * 500),
        ("Count from 1 to 900.", ANY, list(range(1, 901))),
        ("Go.", {"type": "array", "minItems": 400}, [0] * 400),
        ("Go.", {"type": "string", "minLength": 1500}, "no " * 500),
        ("Copy this: " + 'é "x"\ty\n\n' * 200, TEXT, 'é "x"\ty\n\n' * 200),
        (f"Convert this:\n{ROWS}", ANY, [{"name": "a", "x": 0, "y": 0}] * 300),
        ("Go.", TEXT, "    total += step(total)\n" * 12),
        ("Go.", ANY, [f"item{n}" for n in range(150)]),
        ("Go.", ANY, [RANDOM.randrange(1000) for _ in range(900)]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_real_run_passes(run, said, value, written):
    reply = run(asking(value, said), [{"to": "Jo", "v": written}])
    assert (reply.calls, len(reply.engine.jobs)) == ([{"to": "Jo", "v": written}], 1)


@pytest.mark.parametrize(("temperature", "calls"), [(1, [{"to": "Jo", "v": [0] * 200}]), (0, [])])
def test_a_run_that_was_asked_for_and_overshoots_gets_no_penalty(run, temperature, calls):
    request = asking(said="Save 200 zeros.", max_tokens=3000, sampling=Sampling(temperature=temperature))
    reply = run(request, [{"to": "Jo", "v": [0] * 2000}], [{"to": "Jo", "v": [0] * 200}])
    assert reply.calls == calls
    assert not any(job.sampling.frequency_penalty for job in reply.engine.jobs)


def test_prose_may_repeat_itself(run):
    assert run(asking(), "no " * 900 + "more").text == "no " * 900 + "more"


LOOPING_ANSWER = json.dumps({"to": "Jo", "v": "no " * 3000})


@pytest.mark.parametrize("first", [LOOPING_ANSWER, '{"to": "Jo", "v": "so' + " " * 60_000], ids=["word", "space"])
def test_a_whole_answer_is_asked_for_again(run, first):
    reply = run(answering(), first, '{"to": "Al", "v": "no"}')
    assert (json.loads(reply.text), reply.end.reason) == ({"to": "Jo", "v": "no"}, "stop")
    assert reply.of(Changes)[0].answer


def test_a_streamed_answer_is_cut(run):
    reply = run(answering(streamed=True), LOOPING_ANSWER, '{"to": "Al", "v": "no"}')
    assert (reply.end.reason, len(reply.engine.jobs)) == ("length", 1)
    assert LOOPING_ANSWER[:4000].startswith(reply.text)


def test_streamed_arguments_end_in_an_error(run):
    with pytest.raises(ToolCallFailed, match="Do not run it"):
        run(asking(streamed=True, stream_arguments=True), [{"to": "Jo", "v": "no " * 3000}], [{"to": "Jo"}])
