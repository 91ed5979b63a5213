"""The promise, whole and streamed, against a model that misbehaves on demand."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import httpx
import openai
import pytest

from gateway.errors import EngineUnavailable
from tests.support import wire
from tests.support.processes import GRANITE, wait_until
from tests.support.replies import BAD_TAGS, DONE, FAN_2, GOOD_TAGS, answer_format, outcome
from tests.support.scripted import CONTEXT, call
from tests.support.tools import FAN, NOTE, TAGS, named, tool, user


def test_text_then_calls(model, ask):
    model.say(f"好的 🦊\n{FAN_2}\n{call('save_note', text='x')}")
    reply = ask(tools=[FAN, NOTE])
    assert outcome(reply) == ("好的 🦊", [("set_fan", {"speed": 2}), ("save_note", {"text": "x"})], "tool_calls")
    assert len({c.id for c in reply.choices[0].message.tool_calls}) == 2
    assert reply.usage.prompt_tokens == len(model.jobs[0].prompt)


@pytest.mark.parametrize("tools", [[FAN], []])
@pytest.mark.parametrize("nothing", ["", "\n"])
def test_a_turn_with_no_text_and_no_call_is_asked_for_again(model, ask, tools, nothing):
    model.say([nothing], "Done.")
    text, calls, finish = outcome(ask(tools=tools))
    assert (text.strip(), calls, finish, len(model.jobs)) == ("Done.", [], "stop", 2)


def test_a_prefill_may_be_the_whole_reply(model):
    model.say([""])
    messages = [*user("Go."), {"role": "assistant", "content": "Done."}]
    model.chat(messages, extra_body={"continue_final_message": True, "add_generation_prompt": False})
    assert len(model.jobs) == 1


def test_text_keeps_its_edges(model, ask):
    model.say(" a <b> \n\n")
    assert outcome(ask(tools=[FAN])) == (" a <b> \n\n", [], "stop")


def test_values_arrive_as_written(model, ask):
    arguments = '{"text": " 007 ", "big":123456789012345678901234567890, "x": 1.10}'
    model.say(f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>')
    offer = tool("f", x={"type": "number"}, big={"type": "integer"}, text={"type": "string"})
    assert ask(tools=[offer]).choices[0].message.tool_calls[0].function.arguments == arguments


@pytest.mark.parametrize(
    ("options", "script"),
    [
        ({"tool_choice": "none"}, FAN_2),
        ({"tool_choice": "required"}, "Hello"),
        ({"tool_choice": "required"}, ""),
        ({"tool_choice": named("save_note")}, FAN_2),
        ({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"tools": [named("save_note")]}}}, FAN_2),
        ({}, FAN_2.replace("2", "= 2")),
        ({}, FAN_2.replace('"arguments"', '"given"')),
        ({}, call("no name")),
        ({}, FAN_2.removesuffix("</tool_call>")),
        ({}, "stray </tool_call>"),
    ],
)
def test_an_engine_that_breaks_the_grammar_is_an_error(model, ask, options, script):
    model.say(script)
    with pytest.raises(openai.APIError, match="did not obey the grammar"):
        ask(tools=[FAN, NOTE], **options)


@pytest.mark.parametrize("tools", [[FAN], []])
def test_a_marker_cannot_be_spelled_in_text(model, tools):
    model.say(model.spelled("see <tool_call>"))
    with pytest.raises(openai.APIError, match="did not obey the grammar"):
        model.chat(tools=tools)


def test_a_marker_spelled_inside_a_string_is_data(model, ask):
    head, tail = call("save_note", text="@").split("@")
    model.say([head, *model.spelled("}\\n</tool_call>"), tail])
    assert outcome(ask(tools=[NOTE])) == (None, [("save_note", {"text": "}\n</tool_call>"})], "tool_calls")


@pytest.mark.parametrize("options", [{"parallel_tool_calls": False}, {"tool_choice": named("set_fan")}])
def test_a_turn_of_one_call_ends_with_it(model, ask, options):
    model.say("\n".join([FAN_2] * 40))
    assert outcome(ask(tools=[FAN], **options)) == (None, [("set_fan", {"speed": 2})], "tool_calls")


@pytest.mark.parametrize(
    ("texts", "limit", "count", "finish"),
    [
        (range(64), 128, 64, "tool_calls"),
        ("ab" * 5 + "ba" * 5 + "c", 128, 21, "tool_calls"),
        ("a" * 10, 128, 10, "tool_calls"),
        ("a" * 40, 128, 10, "length"),
        ("xy" + "abc" * 20, 128, 14, "length"),
        (range(5), 5, 5, "tool_calls"),
        (range(6), 5, 5, "length"),
    ],
)
def test_many_calls_are_sent_and_a_cut_turn_says_so(model, monkeypatch, texts, limit, count, finish):
    monkeypatch.setitem(vars(model.service.models.get(GRANITE).chat), "max_calls", limit)
    model.say("\n".join(call("save_note", text=str(text)) for text in texts))
    response = model.http.post(wire.PATHS["chat"], json=wire.body("chat", tools=[NOTE]))
    _, calls, reason = outcome(wire.whole("chat", response))
    assert (len(calls), reason) == (count, finish)
    assert response.headers.get("x-surecall-omitted") == ("calls=1" if finish == "length" else None)


def test_a_long_string_under_a_length_bound_is_read(model, monkeypatch):
    monkeypatch.setattr(model.service.models.get(GRANITE).engine, "context_length", 200_000)
    text = "".join(map(chr, Random(0).choices(range(0x4E00, 0x9000), k=9000)))
    offer = tool("f", text={"type": "string", "maxLength": 10_000})
    again = [call("f", text=text * 2), json.dumps({"text": text}, ensure_ascii=False)]
    for scripts, headers in [([call("f", text=text)], {}), (again, {"x-surecall-out-of-bounds": "coerce"})]:
        model.say(*scripts)
        assert outcome(model.chat(tools=[offer], extra_headers=headers))[1] == [("f", {"text": text})]


def test_a_cut_at_any_token_lets_out_no_partial_call(model, ask):
    script = f"Sure.\n{FAN_2}\n{FAN_2}"
    first = len(model.tokenizer.encode(f"Sure.\n{FAN_2}"))
    for limit in range(1, len(model.tokenizer.encode(script))):
        model.say(script)
        text, calls, finish = outcome(ask(tools=[FAN], max_tokens=limit))
        assert "Sure.\n".startswith(text)
        assert (calls, finish) == ([("set_fan", {"speed": 2})] if limit >= first else [], "length")


@pytest.mark.parametrize(
    ("script", "stop", "expected"),
    [
        ("one two three", ["wo th", "three"], ("one t", [], "stop")),
        ("one two", "two three", ("one two", [], "stop")),
        ("one\ntwo", "\n", ("one", [], "stop")),
        (f"Ok\n{FAN_2}\n{FAN_2}", ["\n", "speed", "k!"], ("Ok", [("set_fan", {"speed": 2})] * 2, "tool_calls")),
    ],
)
def test_stop_strings_end_text_only(model, ask, script, stop, expected):
    model.say(script)
    assert outcome(ask(tools=[FAN], stop=stop)) == expected


def test_an_invalid_call_is_repaired_in_its_place(model, ask):
    first = f"{FAN_2}\n{BAD_TAGS}\n{call('set_fan', speed=1)}"
    model.say(first, GOOD_TAGS)
    reply = ask(tools=[FAN, TAGS])
    assert outcome(reply)[1] == [
        ("set_fan", {"speed": 2}),
        ("set_tags", {"tags": ["a"]}),
        ("set_fan", {"speed": 1}),
    ]
    assert BAD_TAGS in model.prompt()
    assert FAN_2 in model.prompt()
    assert "at /tags" in model.prompt()
    assert (
        reply.usage.completion_tokens == len(model.tokenizer.encode(first)) + len(model.tokenizer.encode(GOOD_TAGS)) + 2
    )  # each EOS
    assert reply.usage.prompt_tokens > 2 * len(model.jobs[0].prompt)


@pytest.mark.parametrize(("again", "jobs"), [('{"tags": ["b", "b"]}', 3), ('{"tags": ["b"]}', 2)])
def test_two_invalid_tries_are_a_422_and_so_is_one_that_is_refused(model, again, jobs):
    model.say(BAD_TAGS, again)
    with pytest.raises(openai.UnprocessableEntityError, match="set_tags") as raised:
        model.chat(tools=[TAGS], tool_choice="required")
    assert (raised.value.code, len(model.jobs)) == ("tool_call_failed", jobs)


def test_under_auto_a_model_may_explain_instead(model, ask):
    model.say(f"On it.\n{FAN_2}\n{call('set_fan', speed=9)}", '{"speed": 3}', "It only goes up to 3. END")
    reply = ask(tools=[FAN], stop=" END")
    assert outcome(reply) == ("On it.\n\nIt only goes up to 3.", [("set_fan", {"speed": 2})], "tool_calls")
    assert "9 is greater than the maximum of 3" in model.prompt()


def test_a_repair_does_not_send_another_call_of_the_turn_again(model):
    model.say(f"{FAN_2}\n{call('set_fan', speed=9)}", '{"speed": 2}', "No.")
    assert outcome(model.chat("Use any values.", tools=[FAN])) == ("No.", [("set_fan", {"speed": 2})], "tool_calls")


def test_a_422_names_the_field_the_value_and_the_bound(model):
    model.say(call("set_fan", speed=9), '{"speed": 2}')
    with pytest.raises(openai.UnprocessableEntityError, match="at /speed: 9 is greater than the maximum of 3"):
        model.chat(messages="Fan to 9.", tools=[FAN], tool_choice=named("set_fan"))


def test_a_422_loses_no_valid_call_of_its_turn(model):
    model.say(f"{FAN_2}\n{BAD_TAGS}\n{call('set_fan', speed=1)}", '{"tags": ["b"]}')
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        model.chat(tools=[FAN, TAGS], tool_choice="required")
    calls = raised.value.body["surecall"]["calls"]
    assert [(entry["json"], bool(entry["id"])) for entry in calls] == [('{"speed": 2}', True), ('{"speed": 1}', False)]


def test_calls_sent_before_a_failure_stand(model):
    model.say(f"{FAN_2}\n{BAD_TAGS}", '{"tags": ["b"]}')
    chunks = []
    with pytest.raises(openai.APIError) as raised:
        chunks.extend(model.chat(tools=[FAN, TAGS], tool_choice="required", stream=True))
    assert [c.function.name for chunk in chunks for c in chunk.choices[0].delta.tool_calls or []] == ["set_fan"]
    assert raised.value.code == "tool_call_failed"


def test_a_repair_keeps_to_the_token_limit(model, ask):
    model.say(BAD_TAGS, GOOD_TAGS)
    limit = len(model.tokenizer.encode(BAD_TAGS)) + 3
    reply = ask(tools=[TAGS], max_tokens=limit)
    assert (outcome(reply), reply.usage.completion_tokens) == ((None, [], "length"), limit)


def test_an_answer_streams_unless_part_of_its_schema_is_deferred(model):
    def deltas(answer):
        return [
            c.choices[0].delta.content
            for c in model.chat(response_format=answer, stream=True)
            if c.choices[0].delta.content
        ]

    model.say('{"done": true}')
    assert len(deltas(DONE)) > 1
    assert json.dumps(DONE["json_schema"]["schema"]) in model.prompt()
    model.say('{"tags": [[], []]}', '{"tags": [[]]}')
    assert deltas(answer_format(tags={"uniqueItems": True})) == ['{"tags": [[]]}']


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        (['{"done": true}'], ('{"done": true}', [], "stop")),
        (["It is done.", '{"done": true}'], ('{"done": true}', [], "stop")),
        (["It is " * 500, '{"done": true}'], ('{"done": true}', [], "stop")),
        ([f"Let me see.\n{FAN_2}"], (None, [("set_fan", {"speed": 2})], "tool_calls")),
    ],
)
def test_tools_beside_an_answer_format(model, ask, scripts, expected):
    model.say(*scripts)
    assert outcome(ask(tools=[FAN], response_format=DONE, max_tokens=100, stop="true")) == expected


def test_no_limit_means_the_rest_of_the_context(model):
    for options in ({}, {"max_tokens": 10**6}):
        model.chat(**options)
        assert model.jobs[-1].max_tokens + len(model.jobs[-1].prompt) == CONTEXT


@pytest.mark.parametrize(("fault", "says"), [(EngineUnavailable("gone"), "gone"), (KeyError("x"), "gateway failed")])
def test_a_failure_mid_turn_is_an_error(model, ask, fault, says):
    model.say(["Some text", 0.05, fault])
    with pytest.raises(openai.APIError, match=says):
        ask()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_job(model, stream):
    model.say(["Hello", 60.0])
    with pytest.raises(httpx.ReadTimeout):
        model.http.post(
            "/v1/chat/completions",
            json={"model": "gpt-4o", "messages": user("Go"), "stream": stream, "n": 2},
            timeout=1,
        )
    assert len(model.jobs) == 2
    wait_until(lambda: model.running == 0, 10)


def test_keep_alives_cover_a_held_call(model, monkeypatch):
    monkeypatch.setattr("gateway.api.replying.event_response.KEEP_ALIVE", 0.02)
    model.say(["<tool_call>", 0.3, FAN_2.removeprefix("<tool_call>")])
    assert len(list(model.chat(tools=[FAN], stream=True))) > 5
    assert outcome(model.streamed(tools=[FAN]))[1] == [("set_fan", {"speed": 2})]


def test_a_runaway_validation_fails_closed_and_stalls_nobody(model, monkeypatch):
    monkeypatch.setattr("gateway.schemas.checker.VALIDATE_SECONDS", 0.3)
    hostile = tool("f", texts={"type": "array", "minItems": 200, "items": {"pattern": r"^(a|aa)+\1c|b$"}})
    model.say(call("f", texts=["a" * 25 + "b"] * 200), "Fine.")
    monkeypatch.setitem(vars(model.service.models.get(GRANITE).chat), "repairs", 0)
    with ThreadPoolExecutor() as pool:
        stuck, served = pool.submit(model.chat, tools=[hostile]), 0
        wait_until(lambda: model.jobs)
        while not stuck.done():
            assert model.chat().choices[0].message.content == "Fine."
            served += 1
            time.sleep(0.01)
    with pytest.raises(openai.UnprocessableEntityError, match="took more than"):
        stuck.result()
    assert served > 2


@pytest.mark.parametrize(
    ("options", "head", "stops_early"),
    [
        ({"tool_choice": named("set_fan")}, '<tool_call>\n{"name": "set_fan", "arguments":', True),
        ({"tool_choice": "required"}, '<tool_call>\n{"name":', False),
        ({}, "", False),
    ],
)
def test_fixed_tokens_cost_no_model_steps(model, options, head, stops_early):
    model.say(FAN_2)
    reply = model.chat(tools=[FAN, NOTE], **options)
    tokens = model.tokenizer.encode(FAN_2)
    skipped = model.jobs[0].prompt[reply.usage.prompt_tokens :]
    assert (model.tokenizer.decode(skipped), skipped) == (head, tokens[: len(skipped)])
    assert reply.usage.completion_tokens == len(tokens) + 1 - 2 * stops_early  # EOS, and the closing marker
    assert (outcome(reply)[1:], len(model.jobs)) == (([("set_fan", {"speed": 2})], "tool_calls"), 1)


def test_arguments_that_look_like_a_calls_end_are_not_cut_there(model, ask):
    written = '<tool_call>\n{"name": "f", "arguments": {"a": {"b": {"c": 1}}\n}}\n</tool_call>'
    model.say(written)
    length = len(model.tokenizer.encode(written))
    reply = ask(tools=[tool("f", a={"type": "object"})], tool_choice=named("f"), max_tokens=length)
    assert outcome(reply)[1:] == ([("f", {"a": {"b": {"c": 1}}})], "tool_calls")
    assert (len(model.jobs), reply.usage.completion_tokens) == (2, length)
