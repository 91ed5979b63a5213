"""No value is changed on the way: a scripted model under the real grammar, in every format."""

import json
from dataclasses import replace
from decimal import Decimal
from random import Random

import pytest

from gateway.types import Tool, ToolChoice
from tests.support import values
from tests.support.fuzzing import EFFORT
from tests.support.masked import WORDS
from tests.support.templates import prompter, speaking
from tests.support.turns import NAMED, TEXT, answering, arguments, asking, call, every_format, got, tagged


@EFFORT
@every_format
def test_a_value_that_breaks_its_schema_never_comes_out_as_another(turn, name, effort):
    random = Random(name)
    for _ in range(30 * effort):
        model, (schema, value, nearest) = speaking(name, random.random() < 0.5), values.breaking(random)
        choice = random.choice([ToolChoice(), ToolChoice("required"), NAMED])
        request = asking(f"Use {json.dumps(value)}.", arguments(v=schema, w=TEXT), choice)
        outcome = turn(model, request, call(model, v=value, w="x"), json.dumps({"v": nearest}))
        case = (schema, value, choice, outcome)
        assert (outcome.calls, outcome.steered) == ([], False), case
        assert outcome.text == WORDS if choice.mode == "auto" else "at /v" in str(outcome.error), case


@EFFORT
@pytest.mark.parametrize("streamed", [False, True])
def test_nor_does_it_in_an_answer(turn, streamed, effort):
    random, model = Random(streamed), prompter("qwen3")
    for _ in range(100 * effort):
        schema, value, nearest = values.breaking(random)
        written = [json.dumps({"w": "x", "v": value}), json.dumps({"v": nearest})]
        outcome = turn(model, answering(f"Use {json.dumps(value)}.", arguments(v=schema, w=TEXT), streamed), *written)
        assert "at /v" in str(outcome.error), (schema, value, outcome)
        assert written[0].startswith(outcome.text)


def test_the_exact_grammar_does_change_them_and_says_so(turn):
    model = prompter("qwen3")
    request = asking("Send 2500.", arguments(v={"type": "integer", "maximum": 1000}), out_of_bounds="coerce")
    outcome = turn(model, request, call(model, v=2500), '{"v": 2500}')
    assert (got(outcome), outcome.repairs[0].outcome) == ([{"v": 250}], "coerced")
    assert outcome.changes == [("/v", "2500", "250", "coerced")]


@EFFORT
@every_format
def test_a_valid_value_arrives_equal_in_any_spelling(turn, name, effort):
    random = Random(name)
    for _ in range(20 * effort):
        model = speaking(name, random.random() < 0.5)
        (number, digits), (string, text) = values.spelled_number(random), values.valid_string(random)
        script = call(model, n=31337, s=text, both=[31337, text]).replace("31337", digits)
        if not model.syntax.format.keyed and random.random() < 0.5:
            script = script.replace(json.dumps(text, ensure_ascii=False), json.dumps(text).replace("/", "\\/"))
        schema = arguments(n=number, s=string, both={"type": "array", "prefixItems": [number, string]})
        outcome = turn(model, asking("Go.", schema, random.choice([ToolChoice(), NAMED])), script)
        assert (outcome.repairs, outcome.steered) == ([], False), (schema, script, outcome)
        arrived = json.loads(outcome.calls[0].arguments, parse_float=Decimal)
        assert arrived == {"n": Decimal(digits), "s": text, "both": [Decimal(digits), text]}
        assert number.get("type") != "integer" or type(arrived["n"]) is int


@every_format
@pytest.mark.parametrize("tokens", [False, True])
def test_a_number_is_not_cut_where_it_stops_being_json(turn, name, tokens):
    model = speaking(name, tokens)
    for text, meant, wrong in [("2,500", 2500, 2), ("50%", 0.5, 5), ("10k", 10000, 10)]:
        request, script = asking(f"Use {text}.", arguments(v={"type": "number"}), NAMED), call(model, v=31337)
        assert got(turn(model, request, script.replace("31337", text), json.dumps({"v": meant}))) == [{"v": meant}]
        assert text in str(turn(model, request, script.replace("31337", text), json.dumps({"v": wrong})).error)


@every_format
def test_a_key_after_a_number_may_be_digits(turn, name):
    model, years = speaking(name, markers_as_tokens=True), {"1": 2, "500": 3, "2024 q1": 4}
    outcome = turn(model, asking("Go.", arguments(v={"type": "object"})), call(model, v=years))
    assert (got(outcome), outcome.repairs) == ([{"v": years}], [])


@every_format
@pytest.mark.parametrize("tokens", [False, True])
def test_a_name_that_runs_on_is_not_cut_to_that_of_a_tool(turn, name, tokens):
    model = speaking(name, tokens)
    request = asking("Go.", arguments(v=TEXT))
    request = replace(request, tools=(*request.tools, Tool("f_a", "", arguments(v=TEXT), "")))
    outcome = turn(model, request, call(model, "f_all", v="x"))
    assert (outcome.calls, outcome.text, outcome.repairs[0].tool) == ([], WORDS, "f_all")
    assert [c.name for c in turn(model, request, call(model, "f_a", v="x")).calls] == ["f_a"]


def test_an_enum_of_words_does_not_steer(turn):
    model, schema = prompter("qwen3"), arguments(room={"enum": ["hall", "living_room"]})
    free = turn(model, asking("The garage lamp.", schema), call(model, room="garage"), '{"room": "hall"}')
    assert (free.calls, free.text, free.steered) == ([], WORDS, False)
    assert '["hall", "living_room"]' in free.repairs[0].problem
    forced = turn(model, asking("The small hall.", schema, NAMED), call(model, room="small hall"), '{"room": "hall"}')
    assert (forced.calls, forced.steered) == ([], False)
    respelled = turn(model, asking("Go.", schema), call(model, room="Living Room"))
    assert (got(respelled), respelled.repairs) == ([{"room": "living_room"}], [])


@every_format
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "integer"}, 10**3000),
        ({"type": "string", "maxLength": 5}, "a" * 3000),
        ({"type": "array", "maxItems": 2}, [1] * 3000),
    ],
    ids=["digits", "string", "items"],
)
def test_a_model_that_runs_on_is_ended_and_refused(turn, name, schema, value):
    model = speaking(name, markers_as_tokens=True)
    outcome = turn(model, asking("Go.", arguments(v=schema), NAMED, max_tokens=2500), call(model, v=value))
    assert (outcome.calls, outcome.repairs[0].outcome) == ([], "refused")


@pytest.mark.parametrize("name", ["glm", "deepseek-v4", "gemma4"])
@pytest.mark.parametrize(
    ("schema", "wrong", "valid"),
    [({"type": "integer", "minimum": 0, "maximum": 9}, 37, 3), ({"type": "string", "pattern": "^(?!b).$"}, "ab", "a")],
)
def test_a_value_that_can_take_no_more_may_meet_a_control_token(turn, name, schema, wrong, valid):
    model = speaking(name, markers_as_tokens=True)
    request = asking("Go.", arguments(v=schema), NAMED, out_of_bounds="coerce")
    assert got(turn(model, request, call(model, v=valid))) == [{"v": valid}]
    assert got(turn(model, request, call(model, v=wrong), json.dumps({"v": wrong}))) == [{"v": valid}]


FILE = arguments(path=TEXT, mode={"enum": ["append", "new"]}, size={"type": "integer"}, body=TEXT)


@pytest.mark.parametrize("tokens", [False, True])
@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("<parameter=path>\n</parameter>\n", ""),
        ("<parameter=path></parameter>\n", ""),
        ("<parameter=path>\n", ""),
        ("<parameter=path>\na.txt</parameter>\n", "a.txt"),
        ("<parameter=path>a.txt</parameter>", "a.txt"),
        ("<parameter=path>\na.txt\n", "a.txt"),
        ("<parameter=path>\na.txt\n</parameter>\n\n", "a.txt"),
        ("<parameter=path>\n a\n\n</parameter>\n", " a\n"),
        ("<parameter=path>\na\n</parameter>\nb\n</parameter>\n", "a\n</parameter>\nb"),
        ("<parameter=path>\n<parameter=x>\n1\n</parameter>\n</parameter>\n", "<parameter=x>\n1\n</parameter>"),
        ("<parameter=path>\n<parameter=path>\n1\n</parameter>\n", "<parameter=path>\n1"),
        ("<parameter=path>\n<parameter={{ n }}></function>\n</parameter>\n", "<parameter={{ n }}></function>"),
    ],
)
def test_a_raw_value_is_read_as_it_was_meant(turn, tokens, text, path):
    model = speaking("qwen3-coder", tokens)
    for rest, more in [
        ("<parameter=mode>\nappend\n</parameter>", {"mode": "append"}),
        ("<parameter=size>5</parameter>\n<parameter=mode>\nnew", {"size": 5, "mode": "new"}),
        ("", {}),
    ]:
        for choice in (ToolChoice(), NAMED):
            outcome = turn(model, asking("Go.", FILE, choice), tagged((text + rest).removesuffix("\n")))
            assert (got(outcome), outcome.repairs, outcome.steered) == ([{"path": path} | more], [], False)


@pytest.mark.parametrize("tokens", [False, True])
def test_a_turn_may_end_without_the_calls_last_tag(turn, tokens):
    model = speaking("qwen3-coder", tokens)
    outcome = turn(model, asking("Go.", FILE), call(model, path="a").removesuffix("\n</tool_call>"))
    assert (got(outcome), outcome.repairs, outcome.steered) == ([{"path": "a"}], [], False)


def test_in_doubt_about_where_a_value_ends_the_model_is_asked_again(turn):
    model, request = speaking("qwen3-coder", markers_as_tokens=True), asking("Go.", FILE, NAMED)
    invented = tagged("<parameter=path>\na\n</parameter>\n<parameter=owner>\nb\n</parameter>")
    assert got(turn(model, request, invented, call(model, path="a"))) == [{"path": "a"}]
    assert "names no other parameter" in str(turn(model, request, invented).error)
    confirmed = turn(model, asking("The template has <parameter=name> in it.", FILE, NAMED), invented)
    assert (got(confirmed), confirmed.repairs[0].tries) == ([{"path": "a\n</parameter>\n<parameter=owner>\nb"}], 1)
    inline = tagged("<parameter=path>\nuse <parameter=body> here\n</parameter>")
    assert "not clear" in str(turn(model, request, inline).error)


PAGE = {"type": "integer", "minimum": 100, "maximum": 500}
REPORT = arguments(title=TEXT, rows={"type": "array", "items": arguments(name=TEXT, size=PAGE)}, done={"const": True})


def test_an_answer_streams_all_but_a_value_that_is_yet_to_be_checked(turn):
    written = '{"title": "a long title", "rows": [{"name": "x", "size": 4.80e2}], "done": true,}'
    outcome = turn(prompter("qwen3"), answering("Go.", REPORT), written)
    assert outcome.text == '{"title": "a long title", "rows": [{"name": "x", "size": 480}], "done": true}'
    assert any(text.startswith(', "size": 480') for text in outcome.texts)
    assert len(outcome.texts) > 15


@pytest.mark.parametrize("size", [48, 4800])
def test_a_repair_goes_on_from_what_was_sent(turn, size):
    first = {"title": "t", "rows": [{"size": 100, "name": "x"}, {"name": "y", "size": size}]}
    outcome = turn(prompter("qwen3"), answering("Use any values.", REPORT), json.dumps(first), '{"size": 200}')
    assert outcome.text == json.dumps(first).replace(f"{size}}}", "200}")
    assert outcome.text.startswith(json.dumps(first).partition(f', "size": {size}')[0])


def test_a_repair_goes_on_from_an_empty_list_and_from_long_decimals(turn):
    schema, third = arguments(share={"type": "number"}, sizes={"type": "array", "items": PAGE}), "0." + "3" * 20
    scripts = f'{{"share": {third}, "sizes": [7]}}', '{"sizes": 100}'
    outcome = turn(prompter("qwen3"), answering("Use any values.", schema), *scripts)
    assert outcome.text == f'{{"share": {third}, "sizes": [100]}}'


@pytest.mark.parametrize("streamed", [False, True])
def test_a_cut_answer_ends_before_an_unchecked_value(turn, streamed):
    written = '{"title": "t", "rows": [{"size": 9999, "name": "' + "x" * 200
    outcome = turn(prompter("qwen3"), replace(answering("Go.", REPORT, streamed), max_tokens=100), written)
    assert (outcome.text, outcome.end.reason) == ('{"title": "t", "rows": [{', "length")
