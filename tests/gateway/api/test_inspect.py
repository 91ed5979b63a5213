import json
import re
import subprocess

from tests.support.processes import SURECALL
from tests.support.replies import BAD_TAGS, GOOD_TAGS
from tests.support.scripted import CONTEXT
from tests.support.tools import FAN, TAGS, user


def test_inspect_shows_what_the_server_sends(model, tmp_path):
    body = {"model": "gpt-4o", "messages": user("Grüße"), "tools": [TAGS]}
    (tmp_path / "request.json").write_text(json.dumps(body, indent=1), "utf-8-sig", newline="\r\n")
    printed = subprocess.check_output([SURECALL, "inspect", "request.json"], cwd=tmp_path, text=True)
    model.http.post("/v1/chat/completions", json=body)
    (job,) = model.jobs
    assert re.search(r"== Format\nhermes", printed)
    assert f"== Prompt ({len(job.prompt)} tokens)\n{model.prompt()}\n" in printed
    assert job.grammar in printed
    assert "set_tags: #: all but markup and constants" in printed


def test_a_running_gateway_shows_even_a_prompt_that_is_too_long(model):
    body = {"model": "gpt-4o", "messages": user("word " * CONTEXT), "tools": [FAN]}
    inspection = model.http.post("/playground/inspect", json=body).json()
    assert inspection["prompt_tokens"] > CONTEXT
    assert inspection["left_to_validator"] == ["set_fan: #: all but markup and constants"]
    assert not model.jobs


def test_a_repair_is_explained_on_request_in_a_comment_that_clients_pass_over(model):
    body, explain = {"model": "gpt-4o", "messages": user("Go."), "tools": [TAGS]}, {"x-surecall-explain": "true"}

    def repairs(stream, headers):
        model.say(BAD_TAGS, GOOD_TAGS)
        reply = model.http.post("/v1/chat/completions", json=body | {"stream": stream}, headers=headers)
        return [json.loads(found) for found in re.findall(r": repair (.*)", reply.text)]

    (repair,) = repairs(True, explain)
    assert (repair["tool"], repair["field"], repair["outcome"]) == ("set_tags", "/tags", "repaired")
    assert '"a" is a duplicate' in repair["problem"]
    assert repairs(True, {}) == repairs(False, explain) == []
    model.say(BAD_TAGS, GOOD_TAGS)
    chunks = list(model.chat(tools=[TAGS], stream=True, extra_headers=explain))
    assert chunks[-1].choices[0].finish_reason == "tool_calls"
