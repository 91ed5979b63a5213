"""One request in each API's words, and replies checked against the SDKs' own types."""

import json

from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
_WHOLE = {"chat": ChatCompletion, "messages": Message, "responses": Response}
_EVENT = {"chat": ChatCompletionChunk, "messages": RawMessageStreamEvent, "responses": ResponseStreamEvent}
_EVENT = {api: TypeAdapter(kind) for api, kind in _EVENT.items()}


def offer(api, tool):
    function = tool["function"]
    anthropic = {
        "name": function["name"],
        "description": function["description"],
        "input_schema": function["parameters"],
    }
    return {"chat": tool, "messages": anthropic, "responses": {"type": "function", **function}}[api]


def body(api, text="Go.", tools=(), force=None, **extra):
    made = {"model": "gpt-4o", "input" if api == "responses" else "messages": [{"role": "user", "content": text}]}
    choices = {
        "chat": {"type": "function", "function": {"name": force}},
        "messages": {"type": "tool", "name": force},
        "responses": {"type": "function", "name": force},
    }
    return (
        made
        | {"tools": [offer(api, tool) for tool in tools]}
        | ({"tool_choice": choices[api]} if force else {})
        | extra
    )


def exchange(api, call_id, name, arguments, result):
    """A call and its result, as entries of a history."""
    text = json.dumps(arguments)
    return {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name, "arguments": text}}]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ],
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ],
        "responses": [
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": text},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ],
    }[api]


def history(api, request):
    return request["input" if api == "responses" else "messages"]


def whole(api, response):
    assert response.status_code == 200, response.text
    return _WHOLE[api].model_validate(response.json())


def events(api, response):
    assert response.status_code == 200, response.text
    found = []
    for block in filter(None, response.text.split("\n\n")):
        fields = dict(line.split(": ", 1) for line in block.split("\n"))
        if fields["data"] != "[DONE]":
            found.append(event := json.loads(fields["data"]))
            assert fields.get("event") == event.get("type")
            if api == "responses" or not ("error" in event or event.get("type") == "ping"):
                _EVENT[api].validate_python(event)
    if api == "responses":
        assert [event["sequence_number"] for event in found] == list(range(len(found)))
    return found


def error(api, response):
    """The error of a reply, or the one that ends its stream, checked to have its API's shape."""
    data = events(api, response)[-1] if response.status_code == 200 else response.json()
    assert {"type", "message"} <= data["error"].keys()
    assert (data.get("type") == "error") if api == "messages" else "param" in data["error"]
    return data["error"]
