"""What holds on every chat API."""

import json
import re
from random import Random
from unittest.mock import patch

import pytest

from tests.support import wire
from tests.support.processes import GRANITE
from tests.support.replies import BAD_TAGS, FAN_2
from tests.support.scripted import call
from tests.support.tools import FAN, NOTE, TAGS, tool

pytestmark = pytest.mark.parametrize("api", wire.APIS)
HOSTED = {"type": "web_search", "name": "web_search"}
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": "data:,"}},
    "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}},
    "responses": {"type": "input_image", "image_url": "data:,"},
    "gemini": {"inlineData": {"mimeType": "image/png", "data": "AA"}},
}
THINKING = {
    "messages": {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    "gemini": {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}},
}


def post(model, api, body, headers=None):
    return model.http.post(wire.path(api, body), json=body, headers=headers)


def test_replies_and_events_fit_the_sdks_types(model, api, monkeypatch):
    monkeypatch.setattr("gateway.api.replying.event_response.KEEP_ALIVE", 0.02)
    model.say(["<think>Well.</think>Sure.\n", 0.15, f"{FAN_2}\n{call('save_note', text='é')}"])
    thinking = THINKING.get(api, {})
    reply = wire.whole(api, post(model, api, wire.body(api, tools=[FAN, NOTE], **thinking)))
    stream = post(model, api, wire.body(api, tools=[FAN, NOTE], stream=True, **thinking))
    events = wire.events(api, stream)
    for text in (reply.model_dump_json(), str(events)):
        assert all(word in text for word in ("Well", "Sure", "set_fan", "é"))
        assert "<" not in text
    alive = [
        e
        for e in events
        if e.get("type") in ("ping", "response.in_progress") or e.get("choices", [{}])[0].get("delta") == {}
    ]
    blank_lines = stream.text.count("\n") - 2 * len(events)
    assert (blank_lines if api == "gemini" else len(alive)) > 2


def test_one_conversation_gives_one_prompt(model, api):
    result = {"output": "done"} if api == "gemini" else "done"  # its results are always JSON
    for name in ("chat", api):
        body = wire.body(name, "Fan?", [FAN, NOTE])
        wire.history(name, body).extend(wire.exchange(name, "call_1", "set_fan", {"speed": 2}, result))
        wire.history(name, body).extend([wire.message(name, "assistant", "Set."), wire.message(name, "user", "Thanks")])
        if name == "chat":
            body["messages"].insert(0, {"role": "system", "content": "Be kind."})
        rules = {"system": [{"type": "text", "text": "Be kind."}], "instructions": "Be kind."}
        rules["systemInstruction"] = {"parts": [{"text": "Be kind."}]}
        wire.whole(name, post(model, name, body | (rules if name != "chat" else {})))
    assert model.jobs[0].prompt == model.jobs[1].prompt
    assert all(text in model.prompt() for text in ("Be kind.", FAN_2, "done", "Thanks"))


@pytest.mark.parametrize("force", [None, "set_fan"])
def test_the_next_prompt_starts_with_all_that_the_engine_has_seen(model, api, force):
    model.say(FAN_2, "Done.")
    body = wire.body(api, "Fan?", [NOTE, FAN])
    wire.whole(api, post(model, api, wire.body(api, "Fan?", [NOTE, FAN], force)))
    wire.history(api, body).extend(wire.exchange(api, "call_1", "set_fan", {"speed": 2}, "done"))
    wire.whole(api, post(model, api, body))
    first, second = (job.prompt for job in model.jobs)
    narrows = api == "gemini" and force is not None  # it forces a call by allowing fewer tools, and only those show
    assert (second[: len(first)] == first) != narrows
    assert FAN_2 in model.prompt()


@pytest.mark.parametrize("stream", [False, True])
def test_an_invalid_forced_call_is_an_error(model, api, stream):
    model.say(BAD_TAGS, '{"tags": ["b"]}')
    response = post(model, api, wire.body(api, tools=[TAGS], force="set_tags", stream=stream))
    assert (response.status_code, wire.error(api, response)["code"]) == (200 if stream else 422, "tool_call_failed")
    assert "call_" not in response.text.replace("tool_call_failed", "")


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_call_is_not_sent(model, api, stream):
    model.say(FAN_2)
    limits = {"max_tokens": 9, "max_output_tokens": 9, "generationConfig": {"maxOutputTokens": 9}}
    text = post(model, api, wire.body(api, tools=[FAN], stream=stream, **limits)).text
    reasons = {"chat": "length", "messages": "max_tokens", "responses": "incomplete", "gemini": "MAX_TOKENS"}
    assert f'"{reasons[api]}"' in text
    assert "call_" not in text


def test_a_hosted_tool_is_left_out_and_cannot_be_forced(model, api):
    name, hosted = ("googleSearch", {"googleSearch": {}}) if api == "gemini" else ("web_search", HOSTED)
    body = wire.body(api, tools=[FAN])
    body["tools"].append(hosted)
    assert post(model, api, body).headers["x-surecall-omitted"] == f"hosted_tools=1; name={name}"
    assert name not in model.prompt()
    if api == "gemini":  # it can force only a function
        choice, why = {"toolConfig": wire.body(api, force=name)["toolConfig"]}, "not among the tools"
    else:
        choice, why = {"tool_choice": HOSTED | ({"type": "tool"} if api == "messages" else {})}, "hosted"
    forced = post(model, api, body | choice)
    assert (forced.status_code, why in wire.error(api, forced)["message"]) == (400, True)
    alone = post(model, api, body | {"tools": [hosted]})
    assert (alone.status_code, "only hosted" in wire.error(api, alone)["message"]) == (400, True)


def test_an_image_is_refused_from_the_user_and_replaced_in_a_result(model, api):
    refused = post(model, api, wire.body(api, [IMAGES[api]]))
    assert (refused.status_code, "cannot read this image" in wire.error(api, refused)["message"]) == (400, True)
    body = wire.body(api)
    wire.history(api, body).extend(
        wire.exchange(api, "c", "shot", {}, [{"type": "text", "text": "Saved."}, IMAGES[api]])
    )
    assert post(model, api, body).status_code == 200
    assert "Saved.\n[image omitted" in model.prompt()


@pytest.mark.parametrize("place", ["earlier", "after a result"])
def test_an_image_that_is_not_the_question_is_replaced_and_reported(model, api, place):
    image, body = wire.message(api, "user", [IMAGES[api]]), wire.body(api)
    if place == "earlier":
        wire.history(api, body).insert(0, image)
    else:
        wire.history(api, body).extend([*wire.exchange(api, "c", "shot", {}, "See below."), image])
    assert post(model, api, body).headers["x-surecall-omitted"] == "images=1"
    assert "[image omitted" in model.prompt()


@pytest.mark.parametrize(
    "result",
    [
        [{"id": 7, "total": 12.5}],
        [{"type": "invoice", "id": 7}, {"type": "image", "url": "a.png", "title": "Cat"}],
        [{"type": "text", "text": "Hi", "author": "Ann"}],
        [{"type": "file", "name": "a.txt", "source": "upload"}],
        {"type": "error", "celsius": 19},
        ["a", "b"],
        [[1, 2], None],
        [],
        0,
        False,
    ],
    ids=str,
)
def test_any_json_as_a_result_is_shown_as_its_text(model, api, result):
    body = wire.body(api)
    wire.history(api, body).extend(wire.exchange(api, "c", "find", {}, result))
    assert "x-surecall-omitted" not in post(model, api, body).headers
    assert f"<tool_response>\n{json.dumps(result)}\n</tool_response>" in model.prompt()


def test_results_follow_their_calls_however_the_client_spread_them(model, api):
    (a, of_a), (b, of_b), (c, of_c) = (wire.exchange(api, id_, f"tool_{id_}", {}, f"of {id_}") for id_ in "abc")
    again, of_again = wire.exchange(api, "a", "tool_d", {}, "of d")
    body = wire.body(api)
    wire.history(api, body).extend([a, b, c, of_c, wire.message(api, "user", "Hurry."), of_a, of_b, again, of_again])
    wire.whole(api, post(model, api, body))
    assert re.findall(r"tool_([a-d])\b", model.prompt()) == re.findall(r'of (\w)"?\n', model.prompt()) == [*"abcd"]
    assert model.prompt().index("of c") < model.prompt().index("Hurry.")


@pytest.mark.parametrize("schema", [{"properties": {"x": {"$ref": "#/no"}}}, {"city": {"type": "string"}}, False, 7])
def test_a_broken_tool_is_left_out_unless_it_is_forced_or_alone(model, api, schema):
    broken = {"type": "function", "function": {"name": "broken", "description": "", "parameters": schema}}
    model.say(FAN_2)
    for force in (None, "set_fan"):
        reply = post(model, api, wire.body(api, tools=[broken, FAN], force=force))
        assert reply.headers["x-surecall-omitted"] == "invalid_tools=1; name=broken"
        assert "broken" not in model.prompt()
    for tools, force in (([broken, FAN], "broken"), ([broken], None)):
        assert wire.error(api, post(model, api, wire.body(api, tools=tools, force=force)))["code"] == "invalid_schema"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("asked", "force", "header", "outcome", "tries"),
    [
        ("Use any value.", None, "", "rechosen", 1),
        ("Fan to 9.", None, "", "text", 2),
        ("Fan to 9.", "set_fan", "refuse", "refused", 1),
        ("Fan to 9.", "set_fan", "Coerce", "coerced", 1),
    ],
)
def test_a_reply_says_what_was_repaired(model, api, stream, asked, force, header, outcome, tries):
    model.say(call("set_fan", speed=9), '{"speed": 2}', "It cannot.")
    body = wire.body(api, asked, [FAN], force, stream=stream)
    response = post(model, api, body, headers={"x-surecall-out-of-bounds": header})
    note = wire.events(api, response)[-1]["surecall"]["repairs"] if stream else response.headers["x-surecall-repairs"]
    assert note == f"tool=set_fan; field=/speed; outcome={outcome}; tries={tries}"
    assert ("call_" in response.text.replace("tool_call_", "")) == (outcome in ("rechosen", "coerced"))


@pytest.mark.parametrize("stream", [False, True])
def test_a_second_try_that_changes_a_valid_field_never_comes_out(model, api, stream):
    random, order = Random(api), {"type": "string", "pattern": r"^ORD-\d{6}$"}
    offer = tool("f", id=order, dry_run={"type": "boolean"}, count={"type": "integer"})
    for changed in ({}, {"dry_run": False}, {"count": 45450}):
        first = dict(random.sample([("id", "482913"), ("dry_run", True), ("count", 45)], 3))
        again = dict(random.sample([("id", "ORD-482913"), *changed.items()], 1 + len(changed)))
        model.say(call("f", **first), json.dumps(again))
        response = post(model, api, wire.body(api, "Order 482913.", [offer], "f", stream=stream))
        # An engine that obeys the grammar cannot write another field. This one does, and the turn fails.
        assert ("ORD-482913" in response.text) == (not changed)
        assert "45450" not in response.text
        if not changed:
            report = (wire.events(api, response)[-1] if stream else response.json())["surecall"]
            assert report["changes"] == [
                {"call": 0, "field": "/id", "wrote": "482913", "sent": "ORD-482913", "outcome": "repaired"}
            ]


def test_that_header_holds_no_raw_text_and_stays_short(model, api):
    name = "ü, " * 80
    tries = [json.dumps({name: 0}, ensure_ascii=False), "No."]
    model.say("\n".join(call("f", **{name: n}) for n in range(1, 13)), *tries * 12)
    body = wire.body(api, tools=[tool("f", **{name: {"type": "integer", "maximum": 0}})])
    with patch.object(model.service.models.get(GRANITE).engine, "context_length", 20_000):
        *listed, rest = post(model, api, body).headers["x-surecall-repairs"].split(", ")
    assert (len(listed), rest) == (8, "more=4; outcome=text")
    assert all(entry.startswith("tool=f; field=/%C3%BC%2C%20") and len(entry) < 150 for entry in listed)


def test_an_unknown_way_to_treat_bounds_is_refused(model, api):
    response = post(model, api, wire.body(api), headers={"x-surecall-out-of-bounds": "clamp"})
    assert response.status_code == 400
    assert "x-surecall-out-of-bounds" in wire.error(api, response)["message"]
