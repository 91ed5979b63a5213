import json
from random import Random

import pytest

from gateway.types import Message, Request, Tool, ToolChoice
from grammars.formats.known import FORMATS
from grammars.formats.rendering import write_calls
from tests.support.templates import speaking
from tests.support.tools import tool

BITS = [
    "word ",
    "é",
    "世界",
    "😀",
    "\n",
    "    ",
    '"',
    "'",
    "\\",
    "\\n",
    "<b>",
    "</p",
    "{}",
    ", x=1",
    "\t",
    "0123456789",
]
SCHEMA = tool(
    "f",
    text={"type": "string"},
    count={"type": "integer"},
    either={"type": ["string", "integer"]},
    unit={"enum": ["celsius", "kelvin"]},
    rows={"type": "array", "items": {"type": "string"}},
)["function"]["parameters"]


def request(stream_arguments, choice=ToolChoice()):  # noqa: B008
    tools = (Tool("f", "", SCHEMA, ""),)
    return Request((Message("user", "Go."),), tools, choice, streamed=True, stream_arguments=stream_arguments)


@pytest.mark.parametrize("name", FORMATS)
def test_the_pieces_of_a_call_add_up_to_the_call_that_would_have_been_held(turn, name):
    random = Random(name)
    for attempt in range(6):
        model = speaking(name, markers_as_tokens=attempt % 2 == 0)
        text = "start" + "".join(random.choices(BITS, k=random.choice([0, 3, 150]))) + "end"
        forced = attempt > 3  # there the mask steers an enum
        members = {
            "text": text,
            "count": 4.0,
            "either": 7,
            "unit": "kelvin" if forced else "Kelvin",
            "rows": ["a", "b"],
        }
        written = write_calls(model.syntax.format, [("f", dict(random.sample([*members.items()], 5)))])
        choice = ToolChoice("named", ("f",)) if forced else ToolChoice()
        held, eager = (turn(model, request(setting, choice), written) for setting in (None, True))
        assert (held.pieces, eager.error) == ([], None)
        (call,), sent = eager.calls, "".join(piece.text for piece in eager.pieces)
        assert json.loads(call.arguments) == json.loads(held.calls[0].arguments)
        assert sent == call.arguments[: call.sent] != call.arguments
        assert {piece.id for piece in eager.pieces} <= {call.id}


@pytest.mark.parametrize("name", FORMATS)
def test_a_long_text_is_sent_while_it_is_written(turn, name):
    model = speaking(name, markers_as_tokens=True)
    members = {
        "text": "A line of some length.\n" * 40 + "End.",
        "count": 1,
        "either": "a",
        "unit": "kelvin",
        "rows": [],
    }
    outcome = turn(model, request(True), write_calls(model.syntax.format, [("f", members)]))
    assert max(len(piece.text) for piece in outcome.pieces) < 150 < 1000 < outcome.calls[0].sent


def test_a_model_that_repeats_itself_is_cut_between_calls(turn):
    model, members = speaking("hermes", True), {"text": "a", "count": 1, "either": 1, "unit": "kelvin", "rows": []}
    outcome = turn(model, request(True), write_calls(model.syntax.format, [("f", members)] * 12))
    assert (outcome.error, outcome.end.reason, len(outcome.calls)) == (None, "length", 10)
    assert {piece.id for piece in outcome.pieces} == {call.id for call in outcome.calls}
