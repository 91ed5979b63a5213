"""One request in each API's words, and replies checked against the SDKs' own types."""

import json

from anthropic.types import Message, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
"""The route of each API whose body names the model and says whether to stream. Gemini's route does both."""
APIS = (*PATHS, "gemini")
"""Every chat API. A test that runs on them all finds its route with `path`."""

_WHOLE = {"chat": ChatCompletion, "messages": Message, "responses": Response, "gemini": GenerateContentResponse}
_EVENT = {"chat": ChatCompletionChunk, "messages": RawMessageStreamEvent, "responses": ResponseStreamEvent}
_EVENT = {api: TypeAdapter(kind) for api, kind in _EVENT.items()}
_HISTORY = {"chat": "messages", "messages": "messages", "responses": "input", "gemini": "contents"}


def path(api, request):
    """Returns the route for a request that `body` made."""
    if api != "gemini":
        return PATHS[api]
    verb = "streamGenerateContent?alt=sse" if request.get("stream") else "generateContent"
    return f"/v1beta/models/{request['model']}:{verb}"


def message(api, role, content):
    """Returns an entry of a history. `content` is a text or a list of parts."""
    if api != "gemini":
        return {"role": role, "content": content}
    parts = [{"text": content}] if isinstance(content, str) else list(map(_gemini_part, content))
    return {"role": "model" if role == "assistant" else role, "parts": parts}


def _gemini_part(part):
    return {"text": part["text"]} if isinstance(part, dict) and part.get("type") == "text" else part


def offer(api, tool):
    function = tool["function"]
    named, schema = {"name": function["name"], "description": function["description"]}, function["parameters"]
    return {
        "chat": tool,
        "messages": named | {"input_schema": schema},
        "responses": {"type": "function", **function},
        "gemini": {"functionDeclarations": [named | {"parametersJsonSchema": schema}]},
    }[api]


def body(api, text="Go.", tools=(), force=None, **extra):
    made = {"model": "gpt-4o", _HISTORY[api]: [message(api, "user", text)]}
    forced = {
        "chat": {"tool_choice": {"type": "function", "function": {"name": force}}},
        "messages": {"tool_choice": {"type": "tool", "name": force}},
        "responses": {"tool_choice": {"type": "function", "name": force}},
        "gemini": {"toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [force]}}},
    }
    return made | {"tools": [offer(api, tool) for tool in tools]} | (forced[api] if force else {}) | extra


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
        "gemini": [
            {"role": "model", "parts": [{"functionCall": {"id": call_id, "name": name, "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": call_id, "name": name} | _gemini_result(result)}]},
        ],
    }[api]


def _gemini_result(result):
    """Returns the field for a result. Only `parts` can hold a file."""
    has_file = isinstance(result, list) and any(isinstance(part, dict) and "inlineData" in part for part in result)
    return {"parts": list(map(_gemini_part, result))} if has_file else {"response": result}


def history(api, request):
    return request[_HISTORY[api]]


def whole(api, response):
    assert response.status_code == 200, response.text
    data = response.json()
    return _WHOLE[api].model_validate(_as_googles_client_reads(data) if api == "gemini" else data)


def _as_googles_client_reads(data):
    """The SDK's type forbids the unknown fields that its client drops."""
    return {key: data[key] for key in data.keys() - {"surecall"}}


def events(api, response):
    assert response.status_code == 200, response.text
    if api == "gemini":
        return _gemini_events(response)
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


def _gemini_events(response):
    """Splits the stream as Google's Go SDK does, for which anything but `data` ends it with an error."""
    blocks = list(filter(None, response.text.split("\n\n")))
    bare_error = None if blocks[-1].startswith("data: ") else json.loads(blocks.pop())
    assert all(block.startswith("data: ") for block in blocks), blocks
    found = [json.loads(block.removeprefix("data: ")) for block in blocks]
    assert bare_error == (found[-1] if "error" in found[-1] else None)
    for event in found:
        if "error" not in event:
            GenerateContentResponse.model_validate(_as_googles_client_reads(event))
    return found


def error(api, response):
    """The error of a reply, or the one that ends its stream, checked to have its API's shape."""
    data = events(api, response)[-1] if response.status_code == 200 else response.json()
    if api == "gemini":  # its own `code` is the HTTP status
        assert data["error"].keys() == {"code", "message", "status", "details"}
        return data["error"] | {"code": data["error"]["details"][0]["reason"]}
    assert {"type", "message"} <= data["error"].keys()
    assert (data.get("type") == "error") if api == "messages" else "param" in data["error"]
    return data["error"]
