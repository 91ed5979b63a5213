"""Seeded fuzzing: no input may give a 5xx, a crash or a hang."""

import json
import subprocess
from random import Random

import pytest

from gateway.engines.base import Step
from gateway.types import TokenLogprobs
from tests.support import wire
from tests.support.fuzzing import EFFORT, mutate
from tests.support.processes import ROOT
from tests.support.tools import FAN, TAGS

# The other routes share these routes' parsers, or have small ones, so they get fewer examples.
SETTINGS = """
parameters = {{"path.model" = "gpt-4o"}}
generation.max-examples = {few}

[[operations]]
include-path-regex = "^/v1/(chat/completions|messages|responses)$|^/v1beta/.*:generateContent$"
generation.max-examples = {many}
"""
GEMINI_SCHEMA = {
    "type": "OBJECT",
    "properties": {"a": {"type": "INTEGER", "enum": ["1"], "nullable": True}, "b": {"ref": "#/defs/b"}},
    "propertyOrdering": ["b", "a"],
    "defs": {"b": {"anyOf": [{"type": "ARRAY", "items": {"type": "STRING"}, "maxItems": "2"}]}},
}
GEMINI_SETTINGS = {
    "systemInstruction": {"parts": [{"inlineData": {"mimeType": "text/plain", "data": "YQ=="}}]},
    "generationConfig": {
        "temperature": 1,
        "seed": 1,
        "stopSequences": ["a"],
        "thinkingConfig": {"thinkingBudget": 5, "thinkingLevel": "LOW"},
        "responseMimeType": "application/json",
        "responseSchema": GEMINI_SCHEMA,
    },
}


@pytest.fixture
def terse(model, monkeypatch):
    """An engine that is always cut off at once, which every grammar allows."""

    async def generate(job):
        yield Step(
            [], "length", None, (), [TokenLogprobs(-1)] * (len(job.prompt) - 1) if job.wants_prompt_logprobs else ()
        )

    monkeypatch.setattr(model, "generate", generate)
    return model


@EFFORT
def test_schemathesis_finds_no_server_error(terse, tmp_path, effort):
    description = terse.http.get("/openapi.json").json()
    for schema in description["components"]["schemas"].values():
        if "model" in schema.get("required", ()):  # a random name would end nearly every request at a 404
            schema["properties"]["model"] = {"enum": ["gpt-4o"]}
    (tmp_path / "openapi.json").write_text(json.dumps(description))
    (tmp_path / "schemathesis.toml").write_text(SETTINGS.format(few=4 * effort, many=25 * effort))
    line = [ROOT / ".venv-tools/bin/st", "run", "openapi.json", "--url", terse.url, "--checks", "not_a_server_error"]
    line += ["--phases", "fuzzing", "--seed", "1", "--suppress-health-check", "all"]
    run = subprocess.run([*line, "--request-timeout", "20"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]
    assert f"Tested: {sum(map(len, description['paths'].values()))}" in run.stdout


@EFFORT
@pytest.mark.parametrize("api", wire.APIS)
def test_damaged_requests_get_an_answer_or_a_refusal(terse, api, effort):
    body = wire.body(api, [{"type": "text", "text": "Go."}], [FAN, TAGS], "set_fan", stream=True, temperature=1, seed=1)
    wire.history(api, body).extend(wire.exchange(api, "c", "set_fan", {"speed": 1}, [{"type": "text", "text": "ok"}]))
    custom = {"type": "custom", "name": "c", "format": {"type": "grammar", "syntax": "regex", "definition": "a+"}}
    if api != "gemini":
        body["tools"].append({"type": "namespace", "name": "n", "tools": [custom]} if api == "responses" else custom)
    else:
        body["tools"].append({"functionDeclarations": [{"name": "g", "parameters": GEMINI_SCHEMA}]})
        body |= GEMINI_SETTINGS
    random, statuses = Random(api), set()
    for _ in range(200 * effort):
        response = terse.http.post(wire.path(api, body), json=(damaged := mutate(body, random)))
        assert response.status_code < 500, damaged
        statuses.add(response.status_code)
    assert {200, 400} <= statuses
