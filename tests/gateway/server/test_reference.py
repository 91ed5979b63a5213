"""`/openapi.json` is valid, has every route, and is true of what the routes read and answer."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from unittest.mock import ANY, patch
from urllib.parse import urljoin

import jsonschema_rs
import numpy as np
import pytest
from fastapi import FastAPI
from openapi_spec_validator import OpenAPIV31SpecValidator

from gateway.api import wire as reading
from gateway.errors import EngineError, ToolCallFailed
from gateway.server import reference
from gateway.server.app import create_app
from gateway.server.reference import schemas
from gateway.server.reference.operations import OPERATIONS
from gateway.service.access.keys import digest
from gateway.turn.loop import Turn
from gateway.types import Call, Change, Changes, End
from tests.support import wire
from tests.support.models import EMBEDDER, RERANKER
from tests.support.scripted import call, serving
from tests.support.templates import FOLDER
from tests.support.tools import FAN, TAGS

GEMINI = "/v1beta/models/{model}"
POSTS = [operation for operation in OPERATIONS.values() if operation.request]
_STANDARD = {"date", "server", "content-type", "content-length", "transfer-encoding", "cache-control"}
_STANDARD |= {"x-accel-buffering", "www-authenticate"}


class Pooling:
    """An embedder or a reranker that needs no torch, so that these tests also run on the image's packages."""

    context_length, supports_images = 512, False

    async def generate(self, job):
        yield np.full((len(job.inputs), 384) if job.query is None else len(job.inputs), 0.5, np.float32)

    async def healthy(self):
        return True


@pytest.fixture(scope="module")
def server():
    others = [{"name": EMBEDDER, "task": "embed"}, {"name": RERANKER, "task": "rerank"}]
    key = {"name": "all", "sha256": digest("unused"), "requests_per_minute": 10**6, "tokens_per_day": 10**9}
    with (
        patch("gateway.service.models.engines.start_pooling", lambda *_: nullcontext(Pooling())),
        serving({"keys": [key]}, others=others) as engine,
    ):
        engine.http.headers["x-api-key"] = "unused"
        yield engine


@pytest.fixture(scope="module")
def description(server):
    return server.http.get("/openapi.json", headers={"x-api-key": ""}).json()


@pytest.fixture(scope="module")
def send(server, description):
    """Sends a request, and holds its reply and that reply's headers to the description."""
    components = closed(description["components"])

    def send(path, body=None, method=None, status=200, fill=None, to=server, **options):
        method = method or ("get" if body is None else "post")
        reply = to.http.request(method, path.format(model="gpt-4o", **fill or {}), json=body, **options)
        assert reply.status_code == status, reply.text
        replies = description["paths"][path][method]["responses"]
        described = replies.get(str(status)) or replies[f"{status // 100}XX"]
        assert reply.headers.keys() - _STANDARD <= described["headers"].keys()
        kind = reply.headers["content-type"].partition(";")[0]
        validator = jsonschema_rs.Draft202012Validator(
            described["content"][kind]["schema"] | {"components": components}
        )
        values = values_of(kind, reply.text)
        assert values
        for value in values:
            validator.validate(value)
        return reply

    return send


def closed(schema):
    """The description lets replies gain fields. Here, a field that it does not name is a failure."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    return ({"additionalProperties": False} if "properties" in schema else {}) | {
        key: closed(value) for key, value in schema.items()
    }


def values_of(kind, text):
    if kind == "text/event-stream":
        return [json.loads(data) for data in re.findall(r"(?m)^data: (\{.*)", text)]
    return [json.loads(text) if kind == "application/json" else text]


def test_it_is_valid_openapi(description):
    OpenAPIV31SpecValidator(description).validate()


def test_every_route_but_the_pages_is_described(server, description, monkeypatch):
    routes = []  # FastAPI's releases differ in how an app keeps the routers that it includes
    monkeypatch.setattr(FastAPI, "include_router", lambda app, router: routes.extend(router.routes))
    create_app(server.service)
    served = {(method.lower(), route.path_format) for route in routes for method in route.methods - {"HEAD"}}
    described = {(method, path) for path, methods in description["paths"].items() for method in methods}
    pages = {"/", "/playground/static/{name}", "/openapi.json", "/docs", "/docs/{name}"}
    assert described == served - {("get", page) for page in pages}


def test_each_example_is_valid_and_is_answered_by_the_model_that_is_described(model, description, send, monkeypatch):
    parsed, validate = [], reading.validate
    monkeypatch.setattr(reading, "validate", lambda shape, *rest: parsed.append(shape) or validate(shape, *rest))
    bodies = {path: one["post"]["requestBody"] for path, one in description["paths"].items() if "post" in one}
    assert len(bodies) >= len(POSTS)
    for path, body in bodies.items():
        schema, example = (body["content"]["application/json"][key] for key in ("schema", "example"))
        jsonschema_rs.validate(schema | {"components": description["components"]}, example)
        parsed.clear()
        send(path, example)
        if schema:
            assert schema["$ref"] == f"#/components/schemas/{parsed[0].__name__}"


def test_fields_that_are_read_beside_the_models_own_are_described(description):
    chat = description["components"]["schemas"]["ChatRequest"]["properties"]
    assert chat["temperature"] == {"type": "number", "minimum": 0, "maximum": 2, "description": ANY}
    assert "`n_predict`" in chat["max_tokens"]["description"]
    assert "json_schema" in chat["response_format"]["description"]


def test_every_field_of_a_request_says_what_it_means():
    _, components = schemas.of_types(operation.request for operation in POSTS)
    fields = {(name, key): one for name, part in components.items() for key, one in part["properties"].items()}
    assert "`required`" in fields["ChatRequest", "tool_choice"]["description"]
    assert [
        key for key, one in fields.items() if not one.get("description", "").partition("Also read")[0].strip()
    ] == []


def test_the_page_is_found_with_a_slash_behind_any_prefix(server):
    moved = server.http.get("/docs/", headers={"x-api-key": ""})
    assert urljoin("https://example.com/llm/docs/", moved.headers["location"]) == "https://example.com/llm/docs"
    assert server.http.head("/docs/", follow_redirects=True).status_code == 200


SCRIPTS = {
    "text": ["Fine."],
    "calls": ["On it.\n" + call("set_fan", speed=2) + "\n" + call("set_fan", speed=3)],
    "repair": [call("set_tags", tags=["a", "a"]), '{"tags": ["a"]}'],
    "cut": ["word " * 200],
    "failure": [["So far ", 0.1, EngineError("It died.")]],
}


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", [*wire.PATHS, "gemini", "gemini as an array"])
def test_turns_are_as_described(model, send, api, stream, script):
    model.say(*SCRIPTS[script])
    if api in wire.PATHS:
        path, body = wire.PATHS[api], wire.body(api, tools=[FAN, TAGS], stream=stream, max_tokens=100)
        body["tools"].append({"type": "web_search"})
        body |= {"stream_options": {"include_usage": True}} | ({} if api == "messages" else {"top_logprobs": 2})
    else:
        path = GEMINI + (":streamGenerateContent" if stream else ":generateContent")
        body = {
            "contents": [{"parts": [{"text": "Go."}]}],
            "tools": [{"functionDeclarations": [FAN["function"], TAGS["function"]]}, {"googleSearch": {}}],
            "generationConfig": {"maxOutputTokens": 100, "responseLogprobs": True, "logprobs": 2},
        }
    status = 502 if script == "failure" and not stream else 200
    reply = send(path, body, status=status, params={"alt": "sse"} if api == "gemini" else {})
    assert "hosted_tools" in reply.headers["x-surecall-omitted"]
    assert ("outcome=" in reply.text + reply.headers.get("x-surecall-repairs", "")) == (script == "repair")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", wire.APIS)
def test_changes_and_rejections_are_as_described(model, send, monkeypatch, api, stream):
    async def events(turn):
        yield Changes((Change("/speed", "9", "2", "rechosen"),))
        yield Call("call_1", "set_fan", '{"speed": 2}')
        if next(choices) == 0:
            raise ToolCallFailed("Too fast.", "set_fan", '{"speed": 9}')
        yield End("tool_calls", turn.usage)

    choices = itertools.count()
    monkeypatch.setattr(Turn, "events", events)
    several = {"chat": {"n": 2}, "gemini": {"generationConfig": {"candidateCount": 2}}}.get(api, {})
    path = wire.PATHS.get(api) or GEMINI + (":streamGenerateContent" if stream else ":generateContent")
    body = wire.body(api, tools=[FAN], stream=stream, **several)
    reply = send(path, body, status=200 if several else 422, params={"alt": "sse"})
    assert all(f'"{name}"' in reply.text for name in ("rechosen", "rejected", "calls"))


@pytest.mark.parametrize("api", wire.PATHS)
def test_the_headers_that_are_described_are_read(model, description, send, api):
    model.say(call("set_fan", speed=2))
    settings = description["paths"][wire.PATHS[api]]["post"]["parameters"]
    headers = {setting["name"]: setting["schema"].get("enum", ["0"])[0] for setting in settings}
    body = wire.body(api, tools=[FAN], stream=True)
    assert len(send(wire.PATHS[api], body, headers=headers).text) > len(send(wire.PATHS[api], body).text)
    for name in ("x-surecall-out-of-bounds", "x-surecall-stream-arguments"):
        assert name in headers
        send(wire.PATHS[api], body, status=400, headers={name: "perhaps"})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("api", "tools", "written"),
    [
        ("chat", {"functions": [FAN["function"]]}, call("set_fan", speed=1)),
        ("chat", {"tools": [{"type": "custom", "name": "run"}]}, call("run", input="ls")),
        ("responses", {"tools": [{"type": "custom", "name": "run"}]}, call("run", input="ls")),
        ("responses", {"tools": [{"type": "shell"}]}, call("shell", commands=["ls"])),
        ("responses", {"tools": [{"type": "local_shell"}]}, call("local_shell", command=["ls"])),
        (
            "responses",
            {"tools": [{"type": "apply_patch"}]},
            call("apply_patch", type="delete_file", path="a"),
        ),
        (
            "responses",
            {"tools": [{"type": "tool_search", "execution": "client", "parameters": FAN["function"]["parameters"]}]},
            call("tool_search", speed=1),
        ),
    ],
)
def test_other_kinds_of_call_are_as_described(model, send, api, tools, written, stream):
    model.say(written)
    reply = send(wire.PATHS[api], wire.body(api, stream=stream) | tools)
    assert re.search(r'"(call_id|tool_calls|function_call)":', reply.text)


def test_reasoning_is_as_described(send, tmp_path):
    source, template = (FOLDER / "qwen3_thinking_2507.jinja").read_text(), tmp_path / "thinking.jinja"
    template.write_text(source.replace("<|im_end|>", "<|end_of_text|>").replace("<|im_start|>", "<|start_of_role|>"))
    asked = {"contents": {"parts": {"text": "Go."}}, "generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
    requests = [(GEMINI + verb, asked) for verb in (":generateContent", ":streamGenerateContent")]
    for api, path in wire.PATHS.items():
        requests += [(path, wire.body(api, stream=stream, thinking={"type": "enabled"})) for stream in (False, True)]
    with serving(chat_template=template) as thinker:
        thinker.say("Let me see.\n</think>\n\nHello.")
        for path, body in requests:
            assert re.search('"(reasoning_content|reasoning_text|thinking|thought)"', send(path, body, to=thinker).text)


@pytest.mark.parametrize("stream", [False, True])
def test_completions_are_as_described(model, send, stream):
    body = {"model": "gpt-4o", "prompt": "One two", "echo": True, "logprobs": 1, "stream": stream}
    assert "text_offset" in send("/v1/completions", body | {"stream_options": {"include_usage": True}}).text


def test_stored_responses_are_as_described(model, send):
    path, made = "/v1/responses/{response_id}", send("/v1/responses", wire.body("responses")).json()
    fill = {"response_id": made["id"]}
    assert send(path, fill=fill).json() == made
    send(path, method="delete", fill=fill)
    send(path, status=404, fill=fill)


@pytest.mark.parametrize("client", [{}, {"anthropic-version": "2023-06-01"}, {"x-goog-api-key": ""}])
def test_lists_health_and_a_missing_key_are_as_described(description, send, client):
    paths = [path for path, methods in description["paths"].items() if "get" in methods and "response_id" not in path]
    assert {"/v1/models", "/health", "/metrics"} <= set(paths)
    for path in paths:
        send(path, fill={"name": "gpt-4o"}, headers=client)
        is_open = description["paths"][path]["get"].get("security") == []
        send(path, status=200 if is_open else 401, fill={"name": "gpt-4o"}, headers=client | {"x-api-key": ""})


def test_it_is_built_once_when_asked_for_and_holds_up_no_other_request(monkeypatch):
    begun, may_end, builds = threading.Event(), threading.Event(), []

    def describe(routers):
        builds.append(routers)
        begun.set()
        return {"in time": may_end.wait(20)}

    monkeypatch.setattr(reference, "describe", describe)
    with serving() as fresh, ThreadPoolExecutor() as pool:
        assert not builds
        readers = [pool.submit(fresh.http.get, "/openapi.json") for _ in range(2)]
        assert begun.wait(20)
        assert fresh.http.get("/health/live").status_code == 200
        may_end.set()
        assert [reader.result().json() for reader in readers] == [{"in time": True}] * 2
    assert len(builds) == 1


@pytest.mark.parametrize("name", ["missing.js", "index.html", "%2e%2e/document.py", "swagger-ui"])
def test_only_the_pages_own_files_are_served(server, name):
    assert server.http.get(f"/docs/{name}").json()["error"]["code"] == "unknown_url"
