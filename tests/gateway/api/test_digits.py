"""A long number keeps its digits, in a reply and in what a request's history holds."""

import json

import pytest

from tests.support import wire
from tests.support.scripted import call
from tests.support.tools import tool

LONG = "0.12345678901234567890123456789"
NUMBERS = [LONG, "123456789012345678901234567890.5", "9" * 60, "19.90"]
PAY = tool("pay", amount={"type": "number"})
SEARCH = {"type": "tool_search", "execution": "client", "parameters": PAY["function"]["parameters"]}


def with_number(value, number):
    """Returns `value` as JSON, with `number` for each string `N`."""
    return json.dumps(value).replace('"N"', number)


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", wire.APIS)
def test_a_calls_number_is_sent_as_written(model, api, stream, number):
    model.say(call("pay", amount="N").replace('"N"', number))
    request = wire.body(api, tools=[PAY], stream=stream)
    response = model.http.post(wire.path(api, request), json=request)
    (wire.events if stream else wire.whole)(api, response)
    assert f":{number}}}" in response.text.replace(" ", "")


def test_geminis_array_stream_keeps_the_digits(model):
    model.say(call("pay", amount="N").replace('"N"', LONG))
    response = model.http.post("/v1beta/models/gemini-x:streamGenerateContent", json=wire.body("gemini", tools=[PAY]))
    assert f'"args": {{"amount": {LONG}}}' in response.text


@pytest.mark.parametrize("stream", [False, True])
def test_a_built_in_tools_item_keeps_the_digits_and_so_does_the_store(model, stream):
    model.say(call("tool_search", amount="N").replace('"N"', LONG))
    response = model.http.post("/v1/responses", json=wire.body("responses", stream=stream) | {"tools": [SEARCH]})
    assert f'"arguments":{{"amount":{LONG}}}' in response.text.replace(" ", "")
    made = wire.events("responses", response)[-1]["response"] if stream else response.json()
    assert f'"arguments": {{"amount": {LONG}}}' in model.http.get(f"/v1/responses/{made['id']}").text


@pytest.mark.parametrize("text", ["Go.", "\ud83d"], ids=["plain", "half an emoji"])
@pytest.mark.parametrize("number", [*NUMBERS, "1e400"])
@pytest.mark.parametrize("api", wire.APIS)
def test_a_result_reaches_the_prompt_as_written(model, api, number, text):
    request = wire.body(api, text, tools=[PAY])
    wire.history(api, request).extend(wire.exchange(api, "call_1", "pay", {"amount": 1}, {"balance": "N"}))
    wire.whole(api, model.http.post(wire.path(api, request), content=with_number(request, number)))
    assert f'{{"balance": {number}}}' in model.prompt()


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("api", wire.APIS)
def test_a_past_calls_arguments_reach_the_prompt_as_written(model, api, number):
    request = wire.body(api, tools=[PAY])
    wire.history(api, request).extend(wire.exchange(api, "call_1", "pay", {"amount": 777}, "Paid."))
    wire.whole(api, model.http.post(wire.path(api, request), content=json.dumps(request).replace("777", number)))
    assert f'{{"amount": {number}}}' in model.prompt()


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_settings_and_schemas_may_have_long_decimals_even_in_a_history(model, api):
    first, added = (wire.offer(api, tool(name, amount={"type": "number", "maximum": "N"})) for name in ("pay", "tip"))
    request = wire.body(api, temperature="N") | {"tools": [first]}
    addition = {"role": "user", "content": [{"type": "tool_addition", "tool": {"definition": added}}]}
    wire.history(api, request).append(addition if api == "messages" else {"type": "additional_tools", "tools": [added]})
    wire.whole(api, model.http.post(wire.path(api, request), content=with_number(request, LONG)))
    assert model.jobs[0].sampling.temperature == float(LONG)
    assert model.prompt().count(f'"maximum": {float(LONG)}') == 2
