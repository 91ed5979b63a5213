"""Seeded fuzzing: no input may give a 5xx, a crash or a hang."""

import json
import subprocess
from random import Random

import pytest
from pydantic.json_schema import models_json_schema

from gateway.api.chat.request import ChatRequest
from gateway.api.messages.request import MessagesRequest
from gateway.api.responses.request import ResponsesRequest
from gateway.engines.base import Step
from tests.support import wire
from tests.support.fuzzing import EFFORT, mutate
from tests.support.processes import ROOT
from tests.support.tools import FAN, TAGS


@pytest.fixture
def terse(model, monkeypatch):
    """An engine that is always cut off at once, which every grammar allows."""

    async def generate(job):
        yield Step([], "length")

    monkeypatch.setattr(model, "generate", generate)
    return model


@EFFORT
def test_schemathesis_finds_no_server_error(terse, tmp_path, effort):
    shapes = {"chat": ChatRequest, "messages": MessagesRequest, "responses": ResponsesRequest}
    _, schemas = models_json_schema(
        [(s, "validation") for s in shapes.values()], ref_template="#/components/schemas/{model}"
    )
    paths = {}
    for path, shape in [
        *((wire.PATHS[api], s) for api, s in shapes.items()),
        ("/v1/messages/count_tokens", MessagesRequest),
    ]:
        schemas["$defs"][shape.__name__]["properties"]["model"] = {"enum": ["gpt-4o"]}
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}
        paths[path] = {
            "post": {"requestBody": {"required": True, "content": content}, "responses": {"200": {"description": ""}}}
        }
    spec = {
        "openapi": "3.1.0",
        "info": {"title": "", "version": ""},
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }
    (tmp_path / "openapi.json").write_text(json.dumps(spec))
    line = [ROOT / ".venv-tools/bin/st", "run", "openapi.json", "--url", terse.url, "--checks", "not_a_server_error"]
    line += ["--phases", "fuzzing", "--seed", "1", "-n", str(25 * effort), "--suppress-health-check", "all"]
    run = subprocess.run([*line, "--request-timeout", "20"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]


@EFFORT
@pytest.mark.parametrize("api", wire.PATHS)
def test_damaged_requests_get_an_answer_or_a_refusal(terse, api, effort):
    body = wire.body(api, [{"type": "text", "text": "Go."}], [FAN, TAGS], "set_fan", stream=True, temperature=1, seed=1)
    wire.history(api, body).extend(wire.exchange(api, "c", "set_fan", {"speed": 1}, [{"type": "text", "text": "ok"}]))
    custom = {"type": "custom", "name": "c", "format": {"type": "grammar", "syntax": "regex", "definition": "a+"}}
    body["tools"].append({"type": "namespace", "name": "n", "tools": [custom]})
    random, statuses = Random(api), set()
    for _ in range(200 * effort):
        response = terse.http.post(wire.PATHS[api], json=(damaged := mutate(body, random)))
        assert response.status_code < 500, damaged
        statuses.add(response.status_code)
    assert {200, 400} <= statuses
