"""The playground's own routes."""

import logging

import pytest

from tests.support import wire
from tests.support.tools import FAN, tool, user

PREFILL = [*user("Go."), {"role": "assistant", "content": "Well"}]
BASH = {"type": "bash_20250124", "name": "bash"}
RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "b"}]}


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("messages", {"messages": user("Go."), "tools": [BASH]}),
        ("messages", {"messages": PREFILL, "max_tokens": 9}),
        ("messages", {"messages": user("Go."), "model": "claude-x", "max_tokens": 9}),
        ("messages", {"messages": user("Go."), "stop_sequences": ["x"]}),
        ("messages", {"messages": user("Go."), "tools": [FAN["function"]], "tool_choice": {"type": "any"}}),
        ("messages", {"messages": [RESULT]}),
        ("chat", {"messages": user("Go."), "tools": [tool("f", input_schema={}, tool_use_id={})]}),
        ("chat", {"messages": user("input_schema"), "max_tokens": 9}),
        ("chat", {"messages": PREFILL, "max_tokens": 9, "continue_final_message": True}),
        ("chat", {"messages": [{"role": "system", "content": "Be brief."}, *PREFILL], "max_tokens": 9}),
        ("chat", {"messages": [7, {"role": [], "content": [{"type": []}]}], "tools": 7}),
        ("responses", {"previous_response_id": "resp_1"}),
        ("gemini", {"contents": []}),
        ("chat", {"tools": [wire.offer("messages", FAN)]}),
        ("messages", {"tools": [BASH]}),
        ("responses", {"tools": [{"type": "apply_patch"}]}),
    ],
)
def test_a_request_is_taken_for_its_own_api(model, api, body):
    assert model.http.post("/playground/tools", json=body).json()["api"] == api


def test_an_api_that_does_not_chat_is_refused(model):
    refusal = model.http.post("/playground/inspect?api=completions", json=wire.body("chat"))
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "api")


def test_only_the_files_need_no_key(model, admit):
    admit(ana={})
    for path in ("/", "/playground/static/main.js", "/playground/static/chat/turn.js"):
        assert [model.http.request(method, path).status_code for method in ("GET", "HEAD", "POST")] == [200, 200, 401]
    assert model.http.get("/").headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert model.http.get("/playground/static/..%2F__init__.py").status_code == 404
    assert model.http.get("/playground/states").status_code == 401
    for route in ("inspect", "tools", "answer-schema", "as-chat"):
        assert model.http.post(f"/playground/{route}", json={}).status_code == 401


@pytest.mark.parametrize("header", [{"host": "rebound.example.com"}, {"origin": "https://other.example.com"}])
def test_without_keys_other_origins_are_refused(model, header):
    for path in ("/", "/playground/static/main.js", "/playground/states", "/docs", "/openapi.json"):
        assert model.http.get(path, headers=header).status_code == 403


def test_polling_does_not_fill_the_log(model, caplog):
    with caplog.at_level(logging.INFO, "gateway.server.gate"):
        for path in ("/playground/states", "/v1/models"):
            model.http.get(path)
    assert [record.fields["route"] for record in caplog.records if hasattr(record, "fields")] == ["/v1/models"]


def test_tools_that_a_request_may_not_have_together_are_a_problem(model):
    most = model.service.config.limits.tools
    for tools, path in [
        ([FAN, FAN], ["tools", "1", "function", "name"]),
        ([tool(f"f{number}") for number in range(most + 1)], ["tools"]),
    ]:
        (problem,) = model.http.post("/playground/tools", json={"tools": tools}).json()["problems"]
        assert problem["path"] == path
