"""The Gemini API, through Google's own SDK."""

import json
import logging
import subprocess
from base64 import urlsafe_b64encode
from pathlib import Path

import pytest
from google.genai import errors, types

from gateway.api.gemini.schema import json_schema
from gateway.errors import EngineUnavailable
from gateway.service.access.keys import digest
from tests.support.processes import GRANITE
from tests.support.programs import program
from tests.support.replies import FAN_2
from tests.support.scripted import CONTEXT, call, serving
from tests.support.tools import FAN, NOTE, user

MODEL = "gemini-2.5-flash"
ROUTE = f"/v1beta/models/{MODEL}"
GO = {"contents": [{"parts": [{"text": "Go."}]}]}
DECLARED = [
    {"name": t["name"], "description": t["description"], "parameters_json_schema": t["parameters"]}
    for t in (FAN["function"], NOTE["function"])
]
TOOLS = [{"function_declarations": DECLARED}]


@pytest.fixture(params=["whole", "streamed"])
def ask(request, model):
    def chunks(contents="Go.", **config):
        if request.param == "whole":
            return [model.google.models.generate_content(model=MODEL, contents=contents, config=config)]
        return list(model.google.models.generate_content_stream(model=MODEL, contents=contents, config=config))

    return chunks


def parts(chunks):
    return [part for chunk in chunks for part in chunk.candidates[0].content.parts]


def test_text_and_parallel_calls(model, ask):
    model.say(f"On it.\n{FAN_2}\n{call('save_note', text='é')}")
    chunks = ask(tools=TOOLS)
    assert "".join(part.text or "" for part in parts(chunks)) == "On it."
    assert [(c.name, c.args) for c in chunks[-1].function_calls] == [
        ("set_fan", {"speed": 2}),
        ("save_note", {"text": "é"}),
    ]
    assert (chunks[-1].candidates[0].finish_reason, chunks[-1].model_version) == ("STOP", GRANITE)
    assert chunks[-1].usage_metadata.prompt_token_count == len(model.jobs[0].prompt)


def test_one_conversation_gives_the_prompt_that_chat_does(model):
    calls = [{"id": str(n), "function": {"name": name, "arguments": "{}"}} for n, name in enumerate("ab")]
    results = [{"role": "tool", "tool_call_id": str(n), "content": json.dumps({"r": n})} for n in range(2)]
    said = {"role": "assistant", "content": "On it.", "tool_calls": calls}
    model.chat([{"role": "system", "content": "Be brief."}, *user("Go."), said, *results], tools=[FAN, NOTE])
    streamed = [{"role": "model", "parts": [{"text": text}]} for text in ("On", " it.")]
    streamed.append({"role": "model", "parts": [{"function_call": {"name": name, "args": {}}} for name in "ab"]})
    answers = [{"function_response": {"name": name, "response": {"r": n}}} for name, n in (("b", 1), ("a", 0))]
    contents = [{"role": "user", "parts": [{"text": "Go."}]}, *streamed, {"role": "user", "parts": answers}]
    model.google.models.generate_content(
        model=MODEL, contents=contents, config={"system_instruction": "Be brief.", "tools": TOOLS}
    )
    assert model.prompt(1) == model.prompt(0)


@pytest.mark.parametrize(
    ("calling", "script", "callable_"),
    [
        ({"mode": "AUTO"}, "Fine.", ["set_fan", "save_note"]),
        ({"mode": "VALIDATED", "allowed_function_names": ["save_note"]}, "Fine.", ["save_note"]),
        ({"mode": "ANY", "allowed_function_names": ["set_fan"]}, FAN_2, ["set_fan"]),
        ({"mode": "NONE"}, "Fine.", []),
    ],
)
def test_function_calling_modes(model, ask, calling, script, callable_):
    model.say(script)
    ask(tools=TOOLS, tool_config={"function_calling_config": calling})
    assert [name for name in ("set_fan", "save_note") if name in model.jobs[0].grammar] == callable_
    assert ("quoting" in model.jobs[0].grammar) == (calling["mode"] != "ANY")


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"type": "STRING", "nullable": True, "max_length": "3"}, {"type": ["string", "null"], "maxLength": 3}),
        ({"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}, {"type": "integer", "enum": [1, 2]}),
        (
            {"type": "STRING", "enum": ["1"], "nullable": True},
            {"anyOf": [{"type": "string", "enum": ["1"]}, {"type": "null"}]},
        ),
        (
            {"any_of": [{"ref": "#/defs/a_b"}], "defs": {"a_b": {}}},
            {"anyOf": [{"$ref": "#/$defs/a_b"}], "$defs": {"a_b": {}}},
        ),
        (
            {"properties": {"min_items": {"items": {"type": "NUMBER"}}, "type": {}}, "propertyOrdering": ["type"]},
            {"properties": {"type": {}, "min_items": {"items": {"type": "number"}}}},
        ),
    ],
)
def test_its_own_schema_dialect(given, meant):
    assert json.dumps(json_schema(given)) == json.dumps(meant)


def test_a_bound_in_that_dialect_is_enforced(model, ask):
    model.say(call("f", n=[1, 2]), '{"n": [1]}')
    schema = types.Schema(
        type="OBJECT", properties={"n": types.Schema(type="ARRAY", items={"type": "INTEGER"}, max_items=1)}
    )
    with pytest.raises(errors.APIError, match=r"422.*at /n"):
        ask(
            tools=[{"function_declarations": [{"name": "f", "parameters": schema}]}],
            tool_config={"function_calling_config": {"mode": "ANY"}},
        )


@pytest.mark.parametrize(
    ("config", "script"),
    [
        ({"response_schema": {"type": "OBJECT", "properties": {"ok": {"type": "BOOLEAN"}}}}, '{"ok": true}'),
        ({"response_json_schema": {"type": "array", "items": {"type": "integer"}}}, "[1, 2]"),
        ({}, '{"any": 1}'),
        ({"response_mime_type": "text/x.enum", "response_schema": {"type": "STRING", "enum": ["red", "blue"]}}, "blue"),
    ],
)
def test_response_schemas(model, ask, config, script):
    model.say(script)
    config = {"response_mime_type": "application/json"} | config
    assert "".join(part.text for part in parts(ask(**config))) == script
    model.say("Hello")
    with pytest.raises(errors.APIError, match="did not obey"):
        ask(**config)


@pytest.mark.parametrize("shown", [True, False])
def test_thoughts(model, ask, shown):
    model.say("<think>Hm.</think>Hi.")
    chunks = ask(thinking_config={"include_thoughts": shown, "thinking_budget": -1})
    said = {kind: "".join(part.text for part in parts(chunks) if bool(part.thought) == kind) for kind in (True, False)}
    assert said == {True: "Hm." if shown else "", False: "Hi."}
    assert chunks[-1].usage_metadata.thoughts_token_count > 0


def test_settings_reach_the_engine(model, ask):
    model.say("one two three four")
    chunks = ask(temperature=0.5, top_k=3, seed=7, max_output_tokens=2, candidate_count=2, response_logprobs=True)
    assert [(job.sampling.temperature, job.sampling.top_k, job.sampling.seed) for job in model.jobs] == [
        (0.5, 3, 7),
        (0.5, 3, 8),
    ]
    assert [candidate.finish_reason for candidate in chunks[-1].candidates] == ["MAX_TOKENS"] * 2
    assert chunks[0].candidates[0].logprobs_result.chosen_candidates[0].token == "one"


def test_nothing_is_lost_in_silence(model):
    document = {"inline_data": {"mime_type": "text/plain", "data": urlsafe_b64encode(b"needle???>>>").decode()}}
    earlier = {"parts": [{"inlineData": {"mimeType": "audio/wav", "data": "AA"}}, {"executableCode": {"code": "1"}}]}
    body = {
        "contents": [earlier, {"role": "model", "parts": "Yes."}, {"parts": document}],
        "tools": [*TOOLS, {"googleSearch": {}}],
    }
    reply = model.http.post(f"{ROUTE}:generateContent", json=body)
    assert (
        reply.headers["x-surecall-omitted"]
        == "hosted_tools=1; name=googleSearch, audio=1, parts=1; name=executableCode"
    )
    assert "needle???>>>" in model.prompt()
    for refused in ({"cachedContent": "x"}, {"generationConfig": {"responseModalities": ["IMAGE"]}}):
        assert (
            model.http.post(f"{ROUTE}:generateContent", json=GO | refused).json()["error"]["status"]
            == "INVALID_ARGUMENT"
        )


def test_a_stream_without_sse_is_one_json_array(model):
    model.say("one two")
    reply = model.http.post(f"{ROUTE}:streamGenerateContent", json=GO)
    assert [chunk["candidates"][0]["content"]["parts"][0]["text"] for chunk in reply.json()] == ["one", " two", ""]


def test_errors_have_its_shape_also_inside_a_stream(model, ask):
    model.say(["one", 0.05, EngineUnavailable("Gone.")])
    with pytest.raises(errors.ServerError, match="503 UNAVAILABLE"):
        ask()
    with pytest.raises(errors.ClientError, match="404 NOT_FOUND"):
        model.google.models.generate_content(model="other", contents="Go.")


@pytest.mark.parametrize(("package", "said"), [("@google/genai", "Gone."), ("genai-1", "")])
def test_the_javascript_sdk_skips_keep_alives_and_throws_at_an_error(model, monkeypatch, package, said):
    """Release 1 reads an error's message only if nothing else arrives with it."""
    monkeypatch.setattr("gateway.api.replying.event_response.KEEP_ALIVE", 0.01)
    model.say(["one", 0.1, " two"], ["one", 0.1, EngineUnavailable("Gone.")])
    line = [program("node"), Path(__file__).with_name("stream.mjs"), package, model.url]
    whole, failed = json.loads(subprocess.check_output(line, timeout=60))
    assert whole == {"text": "one two", "error": None}
    assert failed["text"] == "one"
    assert failed["error"]
    assert said in failed["error"]


@pytest.mark.parametrize("field", [{"continuationToken": "YQ=="}, {"store": True}, {"cache_control": {"mode": "OFF"}}])
def test_a_field_that_needs_googles_services_is_refused(model, field):
    reply = model.http.post(f"{ROUTE}:generateContent", json=GO | field)
    assert (reply.status_code, "does not support" in reply.text) == (400, True)


def test_a_parts_settings_are_not_reported_as_content(model):
    settings = [name for name in types.Part.model_fields if name.endswith("_metadata") or name.startswith("media_")]
    part = {"text": "Go."} | {name: {} for name in settings}
    reply = model.http.post(f"{ROUTE}:generateContent", json={"contents": [{"parts": [part]}], "store": False})
    assert (reply.status_code, reply.headers.get("x-surecall-omitted")) == (200, None)


def test_counting_and_the_model_list(model):
    counted = model.google.models.count_tokens(model=MODEL, contents="Go.").total_tokens
    whole = model.http.post(f"{ROUTE}:countTokens", json={"generateContentRequest": GO | {"tools": TOOLS}}).json()
    model.chat()
    assert whole["totalTokens"] > counted == len(model.jobs[0].prompt)
    (listed,) = model.google.models.list()
    assert listed == model.google.models.get(model=MODEL)
    assert (listed.name, listed.input_token_limit) == (f"models/{GRANITE}", CONTEXT)
    assert model.google.models.generate_content(model=listed.name, contents="Go.").text == "Fine."


def test_a_key_in_the_query_works_and_reaches_no_log(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "gateway")
    caplog.set_level(logging.DEBUG, "uvicorn")
    settings = {"keys": [{"name": "a", "sha256": digest("right-secret")}], "audit": {"path": tmp_path / "audit"}}
    with serving(settings) as model:
        replies = [
            model.http.post(f"{route}?key={key}-secret", json=GO)
            for route in (f"{ROUTE}:generateContent", "/v1beta/no")
            for key in ("right", "wrong")
        ]
        assert model.http.post(
            f"{ROUTE}:generateContent", json=GO, headers={"x-goog-api-key": "right-secret"}
        ).is_success
    assert [reply.status_code for reply in replies] == [200, 401, 404, 401]
    assert " 401 " in caplog.text
    assert "secret" not in caplog.text + (tmp_path / "audit").read_text() + "".join(reply.text for reply in replies)
