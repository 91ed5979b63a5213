"""The first try is the model's own: the mask lets it write what it wants, and only what is certain is respelled."""

import asyncio
import json
from dataclasses import replace
from functools import partial

import pytest

from gateway.schemas.checker import SchemaChecker
from gateway.schemas.pool import Workers
from gateway.turn.validation import validate
from gateway.types import Tool, ToolChoice
from grammars import compile_arguments
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import Doubt, RawJson
from grammars.turn.spec import TurnSpec
from tests.support import masked
from tests.support.templates import prompter, speaking
from tests.support.turns import NAMED, TEXT, answering, arguments, asking, call, every_format, got, tagged

both_markers = pytest.mark.parametrize("tokens", [False, True])
INT, BOOL, MONEY = {"type": "integer"}, {"type": "boolean"}, {"enum": ["USD", "EUR"]}
NAMES = {"type": "array", "items": TEXT}
ACTION = {"oneOf": [arguments(kind={"const": "delete"}, force=BOOL), arguments(kind={"const": "copy"}, to=TEXT)]}
CLOSED = {"additionalProperties": False}


def closed(**properties):
    return arguments(**properties) | CLOSED


INVALID = [
    (MONEY, "JPY"),
    ({"enum": ["USD"]}, "JPY"),
    ({"anyOf": [{"const": "delete"}, {"const": "copy"}]}, "archive"),
    ({"anyOf": [{"const": "delete"}, INT]}, "archive"),
    (ACTION, {"kind": "archive"}),
    ({"enum": [True]}, False),
    ({"type": "string", "format": "date-time"}, "2027-03-05T15:00:00"),
    ({"type": "string", "format": "date-time"}, "2027-03-05"),
    ({"type": "string", "format": "time"}, "15:00"),
    (INT, None),
    (INT, "unknown"),
    (INT, {"from": 1, "to": 2}),
    (BOOL, "maybe"),
    (BOOL, 1),
    (MONEY, ["USD", "EUR"]),
    (NAMES, None),
    (NAMES, {"first": "a"}),
    (NAMES, [["Paris", "London"]]),
    ({"type": "array", "prefixItems": [INT], "items": False}, [1, 2]),
    (arguments(a=INT, b=INT), {"b": 1}),
    (closed(a=INT), {"a": 1, "owner": "b"}),
    (arguments(a=INT, b=False), {"a": 1, "b": 2}),
    ({"type": "object", "propertyNames": MONEY}, {"JPY": 400}),
    ({"type": "object", "additionalProperties": TEXT}, {"HOME": None}),
]
RESPELLED = [
    (arguments(a=INT, b=INT), {"b": None, "a": 1}, {"a": 1}),
    (closed(a=INT), {"a": 1, "owner": None}, {"a": 1}),
    (arguments(a={"type": ["integer", "null"]}, b=INT), {"b": 1}, {"b": 1, "a": None}),
    (arguments(a=INT, b=BOOL, c=TEXT), {"a": "42", "b": "true", "c": 12345}, {"a": 42, "b": True, "c": "12345"}),
    (MONEY, ["usd"], "USD"),
    (closed(first_name=TEXT), {"firstName": "Jo"}, {"first_name": "Jo"}),
    ({"type": "string", "format": "time"}, "15:00+02:00", "15:00:00+02:00"),
]


@pytest.fixture(scope="module")
def turn():
    """Runs one turn of a model that gets no second try."""
    with masked.turns() as run:
        yield partial(run, repairs=0)


def first_try(turn, model, request, script):
    """Returns the field at fault in a first try that the mask left alone."""
    outcome = turn(model, request, script)
    assert (outcome.steered, outcome.calls) == (False, []), (script, outcome)
    return outcome.repairs[0].field or ""


@every_format
@both_markers
def test_the_mask_picks_no_value(turn, name, tokens):
    model = speaking(name, tokens)
    for schema, value in INVALID:
        request = asking("Go.", arguments(v=schema, w=TEXT), NAMED)
        assert first_try(turn, model, request, call(model, v=value, w="x")).startswith("/v"), (schema, value)


@pytest.mark.parametrize("streamed", [False, True])
def test_nor_does_it_in_an_answer(turn, streamed):
    for schema, value in INVALID:
        for whole, script in [(arguments(v=schema), {"v": value}), *[(schema, value)] * (schema is not NAMES)]:
            outcome = turn(prompter("qwen3"), answering("Go.", whole, streamed), json.dumps(script))
            assert outcome.error, (whole, outcome)
            assert not outcome.steered, (whole, outcome)
            assert json.dumps(script).startswith(outcome.text)


@every_format
@both_markers
def test_the_mask_picks_no_key(turn, name, tokens):
    model = speaking(name, tokens)
    request = asking("Go.", arguments(v=INT, w=INT), NAMED)
    first_try(turn, model, request, call(model))
    first_try(turn, model, request, call(model, w=1))
    assert first_try(turn, model, request, call(model, owner=2, v=1)) == "/owner"
    assert first_try(turn, model, request, call(model, v=1, owner="b")) == "/owner"
    assert first_try(turn, model, request, call(model, v=1, again=2).replace("again", "v")) == "/v"
    assert first_try(turn, model, asking("Go.", {}, NAMED), call(model, owner="b")) == "/owner"
    request = asking("Go.", arguments(v=ACTION), NAMED)
    assert first_try(turn, model, request, call(model, v={"kind": "copy", "force": True})) == "/v/force"


@every_format
@both_markers
@pytest.mark.parametrize("mode", ["auto", "required"])
def test_the_mask_picks_no_tool(turn, name, tokens, mode):
    model, schema = speaking(name, tokens), arguments(path=TEXT)
    tools = (Tool("delete", "", schema, ""), Tool("read_file", "", schema, ""))
    request = replace(asking("Archive b.txt.", schema, ToolChoice(mode)), tools=tools)
    script = call(model, "archive", path="b.txt")
    is_in_prompt = (name, mode) == ("pythonic", "required")  # a head too short for the scripted model to notice
    outcome = turn(model, request, script.removeprefix("[") if is_in_prompt else script)
    assert (outcome.steered, outcome.calls, outcome.repairs[0].tool) == (False, [], "archive")
    for spelling in ("readFile", "functions.read_file"):
        outcome = turn(model, request, call(model, spelling, path="7"))
        assert ([sent.name for sent in outcome.calls], got(outcome)) == (["read_file"], [{"path": "7"}])


@every_format
@both_markers
def test_what_is_certain_is_respelled(turn, name, tokens):
    model = speaking(name, tokens)
    for schema, wrote, sent in RESPELLED:
        outcome = turn(model, asking("Go.", arguments(v=schema), NAMED), call(model, v=wrote))
        assert (got(outcome), outcome.steered) == ([{"v": sent}], False), (schema, outcome)
    schema = arguments(size=INT, age=INT, unit=MONEY, names=NAMES, version={"const": "v2"})
    script = call(model, age=None, Size=1, again=1, unit=None, names=None, version=None).replace("again", "size")
    outcome = turn(model, asking("Go.", schema, NAMED), script)
    assert (got(outcome), outcome.steered) == ([{"size": 1}], False), outcome


def test_a_stream_holds_only_what_is_sent_in_the_end(turn):
    model = prompter("qwen3")
    for schema, wrote, sent in RESPELLED:
        whole, written = arguments(v=schema, w=TEXT), {"v": wrote, "w": "x"}
        answer = turn(model, answering("Go.", whole), json.dumps(written))
        eager = turn(model, asking("Go.", whole, streamed=True, stream_arguments=True), call(model, **written))
        assert answer.text == eager.calls[0].arguments == json.dumps({"v": sent, "w": "x"})
        for early in ("".join(piece.text for piece in eager.pieces), "".join(answer.texts[:-1])):
            assert early.startswith(answer.text.removesuffix('"}'))


def test_an_unlisted_key_is_not_streamed(turn):
    model = prompter("qwen3")
    request = asking("Go.", arguments(v=INT), streamed=True, stream_arguments=True)
    outcome = turn(model, request, call(model, v=1, owner="b"))
    assert ("".join(piece.text for piece in outcome.pieces), outcome.calls) == ('{"v": 1', [])


@every_format
def test_a_constant_is_fixed(turn, name):
    model = speaking(name, markers_as_tokens=True)
    for constant, wrote in [("v2", "v22"), (2, 22)]:
        outcome = turn(model, asking("Go.", arguments(v={"const": constant}), NAMED), call(model, v=wrote))
        assert (got(outcome), outcome.steered) == ([{"v": constant}], True)


@pytest.mark.parametrize(("text", "sent"), [("None", {}), (" 5 ", {"age": 5}), ('"5"', {"age": 5})])
def test_raw_text_for_a_number_is_read_as_it_was_meant(turn, text, sent):
    model, request = speaking("qwen3-coder", True), asking("Go.", {"properties": {"age": INT}}, NAMED)
    assert got(turn(model, request, tagged(f"<parameter=age>\n{text}\n</parameter>"))) == [sent]


def checked(raw):
    async def run():
        syntax, workers = prompter("qwen3").syntax, Workers()
        schema = compile_arguments(arguments(a=INT, b=INT, c=INT, d=INT, unit=MONEY), mode="lenient")
        try:
            return await validate(SchemaChecker(workers), TurnGrammar(TurnSpec((("pay", schema),)), syntax), raw)
        finally:
            await workers.aclose()

    return asyncio.run(run())


def test_a_check_lists_every_fault_and_every_respelling():
    written = '{"a": 10k, "b": 1, "b": 2, "c": "many", "d": null, "x/y": 1, "unit": "usd"}'
    result = checked(RawJson("Pay", written, doubt=Doubt("unclear")))
    assert (result.tool, result.json) == ("pay", '{"a": "10k", "b": 1, "c": "many", "x/y": 1, "unit": "USD"}')
    assert [(problem.pointer, problem.keyword) for problem in result.problems] == [
        ("", "doubt"),
        ("/a", ""),
        ("/b", "duplicateKey"),
        ("/x~1y", "additionalProperties"),
        ("/c", "type"),
    ]
    assert result.changes == (
        ("", '"Pay"', '"pay"', "repaired"),
        ("/d", "null", None, "repaired"),
        ("/unit", '"usd"', '"USD"', "repaired"),
    )
    assert result == replace(result, changes=())


def test_an_unknown_tool_keeps_its_arguments():
    result = checked(RawJson("refund", '{"a": "5", "d": null}'))
    assert (result.json, [problem.keyword for problem in result.problems]) == ('{"a": "5", "d": null}', ["tool"])


def test_a_wrong_word_does_not_make_the_keys_of_its_case_unlisted(turn):
    model, either = prompter("qwen3"), {"anyOf": [closed(unit=MONEY, total=INT), closed(card=TEXT)]}
    script = call(model, v={"unit": "JPY", "total": 400})
    assert "has no key" not in turn(model, asking("Go.", arguments(v=either)), script).repairs[0].problem


@pytest.mark.parametrize("name", ["hermes", "qwen3-coder", "glm", "gemma4", "lfm"])
def test_a_tool_may_have_more_keys_than_the_grammar_follows(turn, name):
    model, kinds = speaking(name, markers_as_tokens=True), [INT, TEXT, NAMES]
    schema = arguments(**{f"k{n}": kinds[n % 3] | {"maxItems": n + 1} for n in range(900)})
    given = {"k899": ["a"], "k898": "7", "k897": 7, "k0": 1, "k101": ["b"]}
    outcome = turn(model, asking("Go.", schema, NAMED), call(model, **given))
    assert (got(outcome), outcome.steered) == ([given], False)
