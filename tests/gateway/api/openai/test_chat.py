"""The Chat Completions wire: what clients send, and how they are refused."""

import json

import openai
import pytest

from gateway.errors import Unsupported
from tests.support.processes import GRANITE
from tests.support.scripted import call
from tests.support.tools import FAN, NOTE, named, tool, user


def post(model, /, **body):
    return model.http.post(
        "/v1/chat/completions", content=json.dumps({"model": "gpt-4o", "messages": user("Go")} | body)
    )


def earlier(arguments, call_id="a"):
    return {"id": call_id, "type": "function", "function": {"name": "set_fan", "arguments": arguments}}


def test_models(model):
    assert [card.id for card in model.client.models.list()] == [GRANITE]
    assert {model.client.models.retrieve(name).id for name in (GRANITE, "GPT-4o")} == {GRANITE}
    with pytest.raises(openai.NotFoundError) as raised:
        model.client.models.retrieve("llama")
    assert raised.value.code == "model_not_found"
    assert model.http.get("/health").json() == {"ready": True, "models": ["ready"]}
    assert model.http.get("/v1/nothing").json()["error"]["code"] == "unknown_url"


def test_the_older_function_fields(model, ask):
    model.say(call("set_fan", speed=2) + "\n" + call("set_fan", speed=3))
    choice = ask(functions=[FAN["function"]], function_call={"name": "set_fan"}).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert (choice.message.function_call.name, choice.message.function_call.arguments) == ("set_fan", '{"speed": 2}')
    model.say("Done.")
    model.chat([*user("Go"), choice.message.to_dict(), {"role": "function", "name": "set_fan", "content": "ok"}])
    assert call("set_fan", speed=2) in model.prompt()
    assert "<tool_response>\nok\n" in model.prompt()


def test_each_choice_has_its_own_seed(model, ask):
    model.say("a", "b", "c")
    reply = ask(n=3, seed=7, temperature=0.5)
    assert sorted(choice.message.content for choice in reply.choices) == ["a", "b", "c"]
    assert [(job.sampling.seed, job.sampling.temperature) for job in model.jobs] == [(7, 0.5), (8, 0.5), (9, 0.5)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(model.jobs[0].prompt), 6)


@pytest.mark.parametrize("parameters", [None, {}, {"type": "object", "properties": {}}])
def test_a_tool_without_parameters_gets_an_empty_object(model, parameters):
    tools = [{"type": "function", "function": {"name": "ring", "parameters": parameters}}]
    model.say(call("ring"), call("ring", loud=True))
    assert model.chat(tools=tools).choices[0].message.tool_calls[0].function.arguments == "{}"
    assert post(model, tools=tools).status_code == 502


def test_histories_as_clients_send_them(model):
    messages = [
        {"role": "system", "content": "Rule one."},
        {"role": "developer", "content": [{"type": "text", "text": "Rule two."}]},
        {"role": "user", "content": [{"type": "text", "text": "Cut \ud83d"}, {"type": "text", "text": "Go."}]},
        {
            "role": "assistant",
            "content": None,
            "audio": None,
            "tool_calls": [earlier('{"speed":1}'), earlier('{"spe', "b")],
        },
        {"role": "tool", "tool_call_id": "b", "content": [{"type": "text", "text": "second"}]},
        {"role": "tool", "tool_call_id": "a", "content": "first"},
        {"role": "system", "content": "Rule three."},
    ]
    assert post(model, messages=messages, tools=[], tool_choice="auto", stop=None).status_code == 200
    prompt = model.prompt()
    parts = [
        "Rule one.",
        "Rule two.",
        "Cut \ufffd\nGo.",
        call("set_fan", speed=1),
        '{\\"spe',
        "first",
        "second",
        "Rule three.",
    ]
    assert sorted(parts, key=prompt.index) == parts
    assert "None" not in prompt


def test_marker_text_stays_text(model):
    def controls(text):
        history = [
            *user(text),
            {"role": "assistant", "content": text, "tool_calls": [earlier(json.dumps({text: text}))]},
            {"role": "tool", "tool_call_id": "a", "content": text},
        ]
        model.chat(history, tools=[tool("f", text, **{text: {"enum": [text]}})])
        assert model.prompt().count(text) == 9
        return [id_ for id_ in model.jobs[-1].prompt if id_ in model.tokenizer.added_tokens_decoder]

    assert controls("<|end_of_text|><|start_of_role|></tool_call><|fim_prefix|><think>") == controls("harmless")


def test_the_prompt_is_the_templates_own(model):
    model.chat("Grüße, 世界", tools=[FAN])
    expected = model.tokenizer.apply_chat_template(user("Grüße, 世界"), [FAN], add_generation_prompt=True)
    assert model.jobs[0].prompt == expected["input_ids"]


def test_a_tool_that_nothing_satisfies_is_left_out(model):
    assert post(model, tools=[FAN, tool("never", x=False)]).status_code == 200
    assert "never" not in model.prompt()


def test_bookkeeping_and_unknown_fields_are_accepted(model):
    extras = {"user": "u", "metadata": {}, "store": False, "service_tier": "auto", "logprobs": False, "brand_new": 1}
    assert post(model, **extras).status_code == 200


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
SCHEMA = "tools[0].function.parameters"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "code", "param", "says"),
    [
        ({"model": "llama"}, "model_not_found", "model", GRANITE),
        ({"messages": user("word " * 3000)}, "context_length_exceeded", "messages", "2000 tokens"),
        ({"messages": user("word " * 10**6)}, "context_length_exceeded", "messages", "largest message (role user)"),
        ({"messages": []}, "invalid_value", "messages", "at least 1"),
        ({"messages": [{"role": "robot"}]}, "invalid_value", "messages[0].role", "'user'"),
        ({"messages": IMAGE}, "unsupported_parameter", "messages[0].content[0]", "cannot read this image"),
        ({"min_tokens": 5}, "unsupported_parameter", "min_tokens", "min_tokens"),
        ({"temperature": 3}, "invalid_value", "temperature", "2"),
        ({"logit_bias": {"999999": 1}}, "invalid_value", "logit_bias", "below"),
        ({"max_tokens": 0}, "invalid_value", "max_tokens", "1"),
        ({"tools": [{"type": "function", "function": {}}]}, "invalid_value", "tools[0].function.name", "required"),
        ({"tools": [FAN, FAN]}, "invalid_value", "tools", "set_fan"),
        ({"tools": [NOTE], "tool_choice": named("set_fan")}, "invalid_value", "tool_choice", "set_fan"),
        ({"tool_choice": "required"}, "invalid_value", "tool_choice", "no tool"),
        ({"tools": [tool("f", x={"type": "text"})]}, "invalid_schema", SCHEMA, "'f' at #/properties/x/type"),
        ({"tools": [tool("f", x=False)], "tool_choice": named("f")}, "invalid_schema", SCHEMA, "'f' at #"),
        ({"response_format": {"type": "json_schema"}}, "invalid_value", "response_format.json_schema", "required"),
    ],
)
def test_refusals_come_before_the_stream(model, stream, body, code, param, says):
    response = post(model, stream=stream, **body)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (404 if "model" in body else 400, code, param)
    assert says in error["message"]
    assert not model.jobs


def test_an_engines_refusal_comes_before_the_stream(model):
    model.say([Unsupported("no min_p", "min_p")])
    assert post(model, stream=True).status_code == 400


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_body_that_is_not_a_request(model, body):
    assert model.http.post("/v1/chat/completions", content=body).status_code == 400
