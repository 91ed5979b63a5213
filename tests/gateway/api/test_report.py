"""The `surecall` object: changes, rejected JSON, and choices that outlive a rejected one."""

import json
from decimal import Decimal

import anthropic
import openai
import pytest
from google.genai import errors as google_errors
from pydantic import BaseModel, Field

from gateway.turn.loop import Turn
from gateway.types import Call, Change, Changes, End
from tests.support import wire
from tests.support.replies import FAN_2
from tests.support.scripted import call, serving
from tests.support.tools import FAN, user

LONG = "1000.00000000000000001"
FAN_9 = call("set_fan", speed=9)
ASK = "Set the fan to 9."
EVERY_API = pytest.mark.parametrize("api", wire.APIS)
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server():
    with serving(repairs=0) as engine:
        yield engine


@pytest.fixture
def inject(monkeypatch):
    """Makes every turn yield `changes` before its event number `index` of the type `kind`."""
    events = Turn.events

    def inject(changes, kind=Call, index=0):
        async def with_changes(turn):
            seen = 0
            async for event in events(turn):
                if isinstance(event, kind):
                    if seen == index:
                        yield changes
                    seen += 1
                yield event

        monkeypatch.setattr(Turn, "events", with_changes)

    return inject


def post(model, api, headers=None, **options):
    request = wire.body(api, ASK, [FAN], **options)
    return model.http.post(wire.path(api, request), json=request, headers=headers)


def last(api, response):
    """Returns a body or a stream's last event, with exact numbers, once the SDK's types have taken the reply."""
    text = response.text
    if "event-stream" in response.headers["content-type"]:
        wire.events(api, response)
        text = [line for line in text.split("\n") if line.startswith("data: {")][-1].removeprefix("data: ")
    elif response.status_code == 200:
        wire.whole(api, response)
    return json.loads(text, parse_float=Decimal)


def with_pause(calls):
    """Returns a script of forced calls that lets a stream begin. The prompt has the first call's head."""

    def script(prompt):
        rest = calls.removeprefix(prompt[prompt.rindex("<tool_call>") :])
        return [rest[:3], 0.05, rest[3:]]

    return script


def forced(api):
    choices = {"chat": "required", "responses": "required", "messages": {"type": "any"}}
    return {"tool_choice": choices[api]} if api in choices else {"force": "set_fan"}


@EVERY_API
@BOTH_WAYS
def test_a_plain_reply_has_no_object(model, api, stream):
    model.say(FAN_2)
    assert "surecall" not in post(model, api, stream=stream).text


@EVERY_API
@BOTH_WAYS
@pytest.mark.parametrize("eager", ["true", "false"])
def test_changes_name_their_call_and_keep_every_digit(model, inject, api, stream, eager):
    changes = Change("/speed", LONG, "3", "rechosen"), Change("/é", '{"a":\n["\u2028"]}', None, "repaired")
    inject(Changes(changes), index=1)
    model.say(f"{FAN_2}\n{call('set_fan', speed=3)}")
    response = post(model, api, {"x-surecall-stream-arguments": eager}, stream=stream)
    assert last(api, response)["surecall"]["changes"] == [
        {"call": 1, "field": "/speed", "wrote": Decimal(LONG), "sent": 3, "outcome": "rechosen"},
        {"call": 1, "field": "/é", "wrote": {"a": ["\u2028"]}, "sent": None, "outcome": "repaired"},
    ]
    assert LONG not in str(response.headers)


@pytest.mark.parametrize("wrote", ["NaN", "[1,", "9" * 5000], ids=["constant", "broken", "huge"])
def test_an_answers_change_has_no_call_and_what_is_no_json_is_a_string(model, inject, wrote):
    inject(Changes((Change("/a", wrote, "1", "coerced"),), answer=True), End)
    entry = {"call": None, "field": "/a", "wrote": wrote, "sent": 1, "outcome": "coerced"}
    assert model.chat(n=2).to_dict()["surecall"] == {"changes": [entry | {"choice": 0}, entry | {"choice": 1}]}


@BOTH_WAYS
def test_a_stored_response_has_the_object(model, inject, stream):
    inject(Changes((Change("/speed", LONG, "2", "repaired"),)))
    model.say(FAN_2)
    sent = last("responses", post(model, "responses", stream=stream))
    sent = sent["response"] if stream else sent
    assert sent["surecall"]["changes"][0]["wrote"] == Decimal(LONG)
    assert last("responses", model.http.get(f"/v1/responses/{sent['id']}")) == sent


def test_each_sdk_reaches_the_object_on_a_reply(model, inject):
    inject(Changes((Change("", "1", "2", "repaired"),), answer=True), End)
    raw = model.google.models.generate_content(
        model="gemini-x", contents="Go.", config={"should_return_http_response": True}
    )
    replies = [
        model.chat().to_dict(),
        model.client.responses.create(model="gpt-4o", input="Go.").to_dict(),
        model.claude.messages.create(model="claude-x", messages=user("Go."), max_tokens=50).to_dict(),
        json.loads(raw.sdk_http_response.body),
    ]
    assert [reply["surecall"]["changes"][0]["sent"] for reply in replies] == [2] * 4


@EVERY_API
@BOTH_WAYS
def test_a_refusal_carries_the_json_the_valid_calls_and_the_usage(model, api, stream):
    model.say(FAN_2)
    prompt_tokens = model.chat(ASK, tools=[FAN], tool_choice="required").usage.prompt_tokens
    model.say(with_pause(f"{FAN_2}\n{FAN_9}"))
    response = post(model, api, stream=stream, **forced(api))
    assert response.status_code == (200 if stream else 422)
    notes = last(api, response)["surecall"]
    message = wire.error(api, response)["message"]
    assert notes["rejected"] == [{"tool": "set_fan", "json": '{"speed": 9}', "message": message}]
    assert [(one["tool"], one["json"]) for one in notes["calls"]] == [("set_fan", '{"speed": 2}')]
    written = len(model.tokenizer.encode(f"{FAN_2}\n{FAN_9}", add_special_tokens=False)) + 1
    assert notes["usage"]["prompt_tokens"] == prompt_tokens
    assert notes["usage"]["completion_tokens"] == pytest.approx(written, abs=1)  # the pause may split a token
    assert "outcome=refused" in notes["repairs"]


@BOTH_WAYS
@EVERY_API
def test_each_sdk_reaches_the_object_on_its_exception(model, api, stream):
    model.say(with_pause(FAN_9))
    tools = [wire.offer(api, FAN)]
    options = {"model": "gpt-4o", "tools": tools, "stream": stream, **forced(api)}
    google = model.google.models
    config = {"tools": tools, "tool_config": {"function_calling_config": {"mode": "ANY"}}}
    ask = {
        "chat": lambda: model.chat(ASK, **options),
        "responses": lambda: model.client.responses.create(input=ASK, **options),
        "messages": lambda: model.claude.messages.create(messages=user(ASK), max_tokens=500, **options),
        "gemini": lambda: (google.generate_content_stream if stream else google.generate_content)(
            model="gemini-x", contents=ASK, config=config
        ),
    }[api]
    with pytest.raises((openai.APIError, anthropic.APIError, google_errors.APIError)) as raised:
        list(ask())
    body = raised.value.details if api == "gemini" else raised.value.body
    assert body["surecall"]["rejected"][0]["json"] == '{"speed": 9}'


class Fan(BaseModel):
    speed: int = Field(le=3)


def by_seed(model, *texts):
    """Has choice number i write `texts[i]`. The request's seed must be 0."""
    model.say(lambda prompt: [texts[model.jobs[-1].sampling.seed]])


@BOTH_WAYS
@pytest.mark.parametrize("bad", [0, 1, 2])
def test_the_openai_sdk_parses_the_valid_choices_beside_a_rejected_one(model, stream, bad):
    by_seed(model, *(json.dumps({"speed": 9 if index == bad else index}) for index in range(3)))
    options = {"model": "gpt-4o", "messages": user(ASK), "response_format": Fan, "n": 3, "seed": 0}
    if stream:
        with model.client.chat.completions.stream(**options, stream_options={"include_usage": True}) as events:
            notes = [event.chunk for event in events if event.type == "chunk"][-1].surecall
            reply = events.get_final_completion()
        refused = reply.choices.pop(bad).message
        assert (refused.parsed, refused.refusal) == (None, notes["rejected"][0]["message"])
    else:
        reply = model.client.chat.completions.parse(**options)
        notes = reply.surecall
    assert {one.index: one.message.parsed.speed for one in reply.choices} == {n: n for n in range(3) if n != bad}
    assert [(one["choice"], one["tool"], one["json"]) for one in notes["rejected"]] == [(bad, None, '{"speed": 9}')]
    each = len(model.tokenizer.encode('{"speed": 9}', add_special_tokens=False))
    assert reply.usage.completion_tokens == 3 * (each + 1)
    assert "usage" not in notes


@BOTH_WAYS
def test_a_rejected_candidate_says_so(model, stream):
    model.say(lambda prompt: FAN_2 if model.jobs[-1].sampling.seed else FAN_9)
    settings = {"candidateCount": 2, "seed": 0}
    reply = last("gemini", post(model, "gemini", stream=stream, force="set_fan", generationConfig=settings))
    rejected, valid = reply["candidates"]
    assert (rejected["finishReason"], rejected["content"]["parts"]) == ("MALFORMED_FUNCTION_CALL", [{"text": ""}])
    assert (valid["finishReason"], valid["content"]["parts"][0]["functionCall"]["args"]) == ("STOP", {"speed": 2})
    entry = {"choice": 0, "tool": "set_fan", "json": '{"speed": 9}', "message": rejected["finishMessage"]}
    assert reply["surecall"]["rejected"] == [entry]


def test_a_rejected_choice_leaves_no_open_call_in_a_stream(model):
    model.say(lambda prompt: FAN_2 if model.jobs[-1].sampling.seed else FAN_9)
    eager = {"x-surecall-stream-arguments": "true"}
    reply = model.streamed(messages=ASK, tools=[FAN], tool_choice="required", n=2, seed=0, extra_headers=eager)
    rejected, valid = (choice.message for choice in reply.choices)
    assert (rejected.tool_calls, valid.tool_calls[0].function.arguments) == (None, '{"speed": 2}')


@pytest.mark.parametrize("api", ["chat", "gemini"])
@BOTH_WAYS
def test_a_request_fails_if_every_choice_is_rejected(model, api, stream):
    model.say(FAN_9)
    several = {"n": 2} if api == "chat" else {"generationConfig": {"candidateCount": 2}}
    response = post(model, api, stream=stream, force="set_fan", **several)
    assert wire.error(api, response)["code"] == "tool_call_failed"
    assert [one["choice"] for one in last(api, response)["surecall"]["rejected"]] == [0, 1]
