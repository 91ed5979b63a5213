"""Tools whose schema is implied, tool search, and compaction."""

import json

import pytest

from tests.support import wire
from tests.support.replies import FAN_2
from tests.support.scripted import call
from tests.support.tools import FAN, NOTE

SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {"type": "string"}}}}
DEFERRED = {"defer_loading": True}


def respond(model, **fields):
    return model.http.post("/v1/responses", json=wire.body("responses") | fields)


@pytest.mark.parametrize(
    ("kind", "arguments", "lacking"),
    [
        ("bash_20250124", {"command": "ls"}, {}),
        ("text_editor_20250728", {"command": "insert", "path": "a", "insert_line": 0, "insert_text": "b"}, "path"),
        ("text_editor_20250124", {"command": "insert", "path": "a", "insert_line": 0, "new_str": "b"}, "new_str"),
        ("text_editor_20250728", {"command": "view", "path": "a", "view_range": [1, -1]}, "path"),
        ("memory_20250818", {"command": "rename", "old_path": "a", "new_path": "b"}, "new_path"),
    ],
)
def test_anthropics_own_tools_are_offered_with_their_fields(model, kind, arguments, lacking):
    body = wire.body("messages") | {"tools": [{"type": kind, "name": "own"}]}
    model.say(call("own", **arguments), call("own", **{k: v for k, v in arguments.items() if lacking and k != lacking}))
    reply = model.http.post("/v1/messages", json=body)
    assert [(block.name, block.input) for block in wire.whole("messages", reply).content] == [("own", arguments)]
    assert "x-surecall-omitted" not in reply.headers
    assert "tool_use" not in model.http.post("/v1/messages", json=body).text


@pytest.mark.parametrize(
    ("tool", "arguments", "item", "result"),
    [
        ({"type": "shell"}, {"commands": ["ls"]}, "action", {"output": [{"stdout": "seen", "stderr": ""}]}),
        ({"type": "local_shell"}, {"command": ["ls", "-l"]}, "action", {"output": "seen"}),
        ({"type": "apply_patch"}, {"type": "delete_file", "path": "a"}, "operation", {"output": "seen"}),
        (SEARCH, {"query": "fan"}, "arguments", {"type": "tool_search_output", "tools": [{"name": "seen"}]}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_openais_own_tools_get_their_own_items(model, tool, arguments, item, result):
    kind, written = tool["type"], call(tool["type"], **arguments)
    model.say(written, written, "Done.")
    forced = {"tool_choice": {"type": kind}} if kind in ("shell", "apply_patch") else {}
    streamed = wire.events("responses", respond(model, tools=[tool], stream=True, **forced))[-1]["response"]
    wire.whole("responses", reply := respond(model, tools=[tool]))
    for (made,) in (streamed["output"], reply.json()["output"]):
        assert (made["type"], made["status"]) == (f"{kind}_call", "completed")
        assert made[item].items() >= arguments.items()
    answer = {"type": f"{kind}_call_output", "call_id": made["call_id"]} | result
    respond(model, tools=[tool], input=[answer], previous_response_id=reply.json()["id"])
    assert "seen" in model.prompt().partition(written)[2]


@pytest.mark.parametrize(
    ("kind", "field", "arguments"),
    [
        ("apply_patch", "operation", {"type": "delete_file", "path": "exec"}),
        ("local_shell", "action", {"command": ["ls"], "working_directory": "exec"}),
        ("shell", "action", {"commands": ["ls"], "type": "exec", "env": {}}),
    ],
)
def test_a_past_call_of_openais_own_tools_keeps_every_argument(model, kind, field, arguments):
    respond(model, input=[{"type": f"{kind}_call", "call_id": "a", field: arguments}, {"content": "Go on."}])
    assert call(kind, **arguments) in model.prompt()


def test_a_shell_in_a_container_is_hosted(model):
    tools = [{"type": "shell", "environment": {"type": "container_auto"}}, {"name": "f"}]
    assert respond(model, tools=tools).headers["x-surecall-omitted"] == "hosted_tools=1; name=shell"


def test_a_deferred_tool_is_hidden_until_a_search_gives_it_and_then_stays(model):
    fan, note = (wire.offer("responses", tool) | DEFERRED for tool in (FAN, NOTE))
    first = respond(model, tools=[SEARCH, fan, note])
    assert (first.headers["x-surecall-omitted"], "set_fan" in model.prompt()) == ("deferred_tools=2", False)
    found = [{"type": "tool_search_output", "call_id": "s", "tools": [fan]}]
    second = respond(model, tools=[SEARCH, note], input=found, previous_response_id=first.json()["id"])
    model.say(FAN_2)
    third = respond(model, tools=[SEARCH, note], previous_response_id=second.json()["id"])
    assert third.json()["output"][0]["name"] == "set_fan"
    assert "save_note" not in model.prompt()


def test_on_messages_a_result_names_the_tools_that_it_found(model):
    body = wire.body("messages")
    body["tools"] = [{"name": "find"}, *(wire.offer("messages", tool) | DEFERRED for tool in (FAN, NOTE))]
    model.http.post("/v1/messages", json=body)
    body["messages"] += wire.exchange("messages", "s", "find", {}, [{"type": "tool_reference", "tool_name": "set_fan"}])
    model.http.post("/v1/messages", json=body)
    assert [("set_fan" in job.grammar, "save_note" in job.grammar) for job in model.jobs] == [
        (False, False),
        (True, False),
    ]


@pytest.mark.parametrize(
    ("api", "search"), [("responses", "tool_search"), ("messages", "tool_search_tool_bm25_20251119")]
)
def test_under_a_hosted_search_deferred_tools_are_offered(model, api, search):
    body = wire.body(api) | {"tools": [{"type": search}, {"name": "f"}, wire.offer(api, FAN) | DEFERRED]}
    assert model.http.post(wire.PATHS[api], json=body).headers["x-surecall-omitted"] == f"hosted_tools=1; name={search}"
    assert "set_fan" in model.prompt()


HISTORY = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": "Set the fan."},
    *wire.exchange("responses", "c", "set_fan", {"speed": 2}, "a long result"),
]


def test_a_compacted_conversation_goes_on_from_its_summary(model):
    model.say("The fan is at 2 – done.", "Fine.")
    compacted = model.client.responses.compact(model="gpt-4o", input=HISTORY)
    assert "a long result" in model.prompt()
    assert [item.type for item in compacted.output] == ["message", "message", "compaction"]
    respond(model, input=[item.to_dict() for item in compacted.output])
    assert all(text in model.prompt() for text in ("Be brief.", "Set the fan.", "The fan is at 2 – done."))
    assert "a long result" not in model.prompt()


def test_a_trigger_gives_one_compaction_item_even_for_a_full_context(model):
    model.say("Summary.")
    long = [*HISTORY, *wire.exchange("responses", "d", "read", {}, "word " * 3000), {"type": "compaction_trigger"}]
    events = wire.events("responses", respond(model, input=long, tools=[wire.offer("responses", FAN)], stream=True))
    assert [event["item"]["type"] for event in events if event["type"].endswith("item.done")] == ["compaction"]
    assert (events[-1]["type"], events[-1]["surecall"]) == ("response.completed", {"omitted": "results=1"})
    respond(model, previous_response_id=events[-1]["response"]["id"])
    assert ("Summary." in model.prompt(), "word word" in model.prompt()) == (True, False)


def test_one_turn_that_outgrows_the_context_is_summarized_from_its_question_and_latest_calls(model):
    model.say("Summary.")
    rounds = (wire.exchange("responses", f"c{n}", "read", {}, f"result {n}: " + "word " * 30) for n in range(60))
    body = {"model": "gpt-4o", "input": [*HISTORY, *(item for items in rounds for item in items)]}
    reply = model.http.post("/v1/responses/compact", json=body | {"max_output_tokens": 50})
    assert reply.headers["x-surecall-omitted"].startswith("messages=")
    assert all(text in model.prompt() for text in ("Set the fan.", "result 50:", "result 59:", "write a summary"))
    assert model.jobs[0].max_tokens == 50


def test_no_summary_is_an_error(model):
    model.say(" \n" * 100)
    body = {"model": "gpt-4o", "input": HISTORY, "max_output_tokens": 16}
    assert model.http.post("/v1/responses/compact", json=body).status_code == 422


def test_a_summary_of_version_1_still_opens(model):
    respond(model, input=[{"type": "compaction", "encrypted_content": "surecall.1.R3LDvMOfZSE="}])
    assert "Grüße!" in model.prompt()


def test_a_response_has_all_that_open_responses_requires(model):
    model.say('{"a": 1}')
    format_ = {"type": "json_schema", "name": "a", "schema": {"type": "object"}}
    reply = respond(model, tools=[{"type": "function", "name": "f"}], text={"format": format_}, top_p=0.5).json()
    fixed = {"truncation": "disabled", "background": False, "service_tier": "default", "top_logprobs": 0}
    fixed |= {"temperature": 0, "top_p": 0.5, "presence_penalty": 0, "frequency_penalty": 0, "metadata": {}}
    fixed |= dict.fromkeys(("max_tool_calls", "max_output_tokens", "safety_identifier", "prompt_cache_key"))
    assert reply.items() >= fixed.items()
    assert reply["completed_at"] >= reply["created_at"]
    assert reply["reasoning"] == {"effort": None, "summary": None}
    assert reply["tools"] == [
        {"type": "function", "name": "f", "description": None, "parameters": None, "strict": None}
    ]
    assert reply["text"]["format"] == format_ | {"description": None, "strict": False}
    assert json.loads(reply["output"][0]["content"][0]["text"]) == {"a": 1}
