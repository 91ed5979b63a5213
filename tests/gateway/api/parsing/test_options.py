"""Fields that other servers read work on every API, or are refused by name."""

import json

import pytest

from tests.support import wire
from tests.support.replies import FAN_2
from tests.support.tools import FAN
from tests.support.wire import PATHS

pytestmark = pytest.mark.parametrize("api", PATHS)
ROOMS = {"type": "object", "properties": {"rooms": {"type": "integer"}}, "required": ["rooms"]}


def post(model, api, **fields):
    return model.http.post(PATHS[api], json=wire.body(api) | fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_object", "schema": ROOMS}},
        {"response_format": {"type": "json_object", "json_schema": {"name": "a", "schema": ROOMS}}},
        {"response_format": {"type": "json_schema", "json_schema": ROOMS}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "strict": True} | ROOMS}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "parameters": ROOMS}}},
        {"response_format": {"type": "json_schema", "name": "a", "schema": json.dumps(ROOMS)}},
        {"response_format": {"schema": ROOMS}},
        {"text": {"format": {"type": "json_schema", "json_schema": {"name": "a", "schema": ROOMS}}}},
        {"output_config": {"format": {"type": "json_schema", "schema": ROOMS}}},
        {"output_format": {"type": "json_schema", "schema": ROOMS}},
        {"structured_outputs": {"json": ROOMS, "regex": None, "disable_any_whitespace": False}},
        {"guided_json": json.dumps(ROOMS), "response_format": {"type": "json_object"}},
        {"json_schema": ROOMS},
        {"format": ROOMS},
    ],
    ids=lambda fields: str(fields)[:70],
)
def test_an_answers_schema_is_found_in_every_spelling(model, api, fields):
    model.say('{"rooms": 3}')
    wire.whole(api, post(model, api, **fields))
    assert "rooms" in model.jobs[0].hints.summary
    assert '"rooms"' in model.prompt()


@pytest.mark.parametrize("name", ["parameters", "input_schema", "inputSchema", "schema"])
@pytest.mark.parametrize("shape", ["flat", "nested", "beside"])
def test_a_tools_schema_is_found_in_every_spelling(model, api, name, shape):
    named, schema = {"name": "set_fan"}, {name: FAN["function"]["parameters"]}
    shapes = {"flat": named | schema, "nested": {"function": named | schema}, "beside": {"function": named} | schema}
    model.say(FAN_2)
    assert "speed" in wire.whole(api, post(model, api, tools=[shapes[shape]])).model_dump_json()
    assert "speed" in model.jobs[0].hints.summary


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"response_format": {"type": "json_object", "shape": ROOMS}}, "response_format.shape"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "x": ROOMS}}}, "json_schema.x"),
        ({"response_format": {"type": "json_schema", "properties": {}}}, "response_format.properties"),
        ({"response_format": {"type": "text", "schema": ROOMS}}, "its type is text"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
        ({"guided_json": ROOMS["properties"]}, "under `properties`"),
        ({"guided_json": ROOMS, "guided_regex": "a"}, "different answers"),
        ({"tools": [{"name": "f", "arguments": ROOMS}]}, "tools[0].arguments"),
        ({"tools": [{"name": "f", "parameters": ROOMS, "input_schema": {"type": "object"}}]}, "different schemas"),
        ({"structured_outputs": {"structural_tag": "{}"}}, "structured_outputs.structural_tag"),
        ({"structured_outputs": {"json": ROOMS, "whitespace_pattern": " "}}, "whitespace_pattern"),
        ({"guided_grammar": 'root ::= "a"'}, "GBNF"),
        ({"guided_regex": "(a"}, "regular expression"),
        ({"guided_choice": []}, "guided_choice"),
        ({"guided_choice": ["a"], "tools": [{"name": "f"}]}, "combined with tools"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"continue_final_message": True}, "continued"),
        ({"web_search_options": {}}, "only hosted"),
        ({"enable_search": True}, "only hosted"),
        *(({name: value}, name) for name, value in {"min_tokens": 5, "mirostat": 2, "moderation": {}}.items()),
    ],
    ids=lambda value: str(value)[:50],
)
def test_what_cannot_be_honoured_is_refused_by_name(model, api, fields, says):
    refused = post(model, api, **fields)
    assert (refused.status_code, says in wire.error(api, refused)["message"]) == (400, True), refused.text
    assert not model.jobs


@pytest.mark.parametrize(
    ("fields", "valid", "invalid"),
    [
        ({"guided_choice": ["yes", 'a "b"\n']}, 'a "b"\n', "yes!"),
        ({"structured_outputs": {"choice": ["yes", "yes, but"]}}, "yes, but", "no"),
        ({"structured_outputs": {"regex": r" ?\d{3}-\d+"}}, " 555-01", "555-"),
        ({"guided_grammar": 'start: "(" start ")" | "x"'}, "((x))", "((x)"),
    ],
    ids=range(4),
)
def test_a_text_answer_matches_its_choices_regex_or_grammar(model, api, fields, valid, invalid):
    model.say(valid, invalid)
    assert json.dumps(valid) in wire.whole(api, post(model, api, **fields)).model_dump_json()
    assert post(model, api, **fields).status_code == 502


def test_plain_json_mode_shows_no_schema(model, api):
    model.say('{"a": 1}')
    wire.whole(api, post(model, api, response_format={"type": "json_object"}))
    assert "JSON object" in model.prompt()
    assert '"type"' not in model.prompt()


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"])
def test_a_token_limit_in_any_spelling_and_minus_one_for_none(model, api, name):
    for limit in (7, -1):
        wire.whole(api, post(model, api, **{name: limit}))
    assert [job.max_tokens for job in model.jobs] == [7, model.context_length - len(model.jobs[1].prompt)]


def test_a_final_assistant_message_can_be_continued(model, api):
    body = wire.body(api, continue_final_message=True, add_generation_prompt=False)
    wire.history(api, body).append({"role": "assistant", "content": "One, two,"})
    wire.whole(api, model.http.post(PATHS[api], json=body))
    assert model.prompt().endswith("<|end_of_role|>One, two,")


def test_reasoning_can_be_kept_out_of_the_reply(model, api):
    model.say("<think>Hmm.</think>Fine.")
    assert "Hmm" in post(model, api, enable_thinking=True).text
    for fields in ({"reasoning": {"exclude": True}}, {"include_reasoning": False}):
        reply = post(model, api, enable_thinking=True, **fields).text
        assert ("Hmm" in reply, "Fine." in reply) == (False, True)
