"""A long conversation's next prompt starts as its last one did."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count
from os.path import commonprefix

import pytest

from gateway.prompt import layout
from gateway.service.access.keys import digest
from gateway.types import AnswerFormat, Call, Message, Request, Tool, ToolChoice
from grammars.formats.known import FORMATS
from grammars.formats.rendering import write_calls
from tests.support import wire
from tests.support.masked import turns
from tests.support.scripted import call, serving
from tests.support.templates import NAMES, checkpoint, prompter, speaking
from tests.support.tools import tool

RESULT = "Line 7 of the file holds the word that was asked for. " * 24
TEXT = {"type": "string"}
SCHEMA = {"type": "object", "properties": {"summary": TEXT}, "required": ["summary"]}
READ, WRITE, SEARCH, DEPLOY = (
    tool(name, f"About {name}.", path=TEXT) for name in ("read", "write", "search", "deploy")
)
_serials = count()


def kept(before, after):
    return len(commonprefix([before, after])) / len(before)


@pytest.fixture(scope="module")
def model():
    keys = [{"name": name, "sha256": digest(name)} for name in ("one", "two")]
    keys.append({"name": "reader", "sha256": digest("reader"), "deny_tools": ["write"]})
    with serving({"keys": keys}, context=8000) as engine:
        yield engine


def body(api, calls=12, tools=(READ, WRITE, SEARCH), **extra):
    """A conversation that the gateway has not seen."""
    made = wire.body(api, f"Task {next(_serials)}.", tools, **extra)
    for _ in range(calls):
        go_on(api, made)
    return made


def go_on(api, request, name="read", result=RESULT):
    history = wire.history(api, request)
    history += wire.exchange(api, f"call{len(history)}", name, {"path": f"{len(history)}.txt"}, result)
    return request


def send(model, api, request, *scripts, key="one"):
    """Returns the reply, with the prompt of each job as `prompts`."""
    model.say(*scripts or ["Fine."])
    reply = model.http.post(wire.path(api, request), json=request, headers={"x-api-key": key})
    assert reply.status_code == 200, reply.text
    reply.prompts = [model.prompt(index) for index in range(len(model.jobs))]
    return reply


def prompt(model, api, request, *scripts, **options):
    return send(model, api, request, *scripts, **options).prompts[0]


def allowed(*names, mode="auto"):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}}


def gemini_mode(mode, **fields):
    return {"toolConfig": {"functionCallingConfig": {"mode": mode, **fields}}}


NONE = {
    "chat": {"tool_choice": "none"},
    "responses": {"tool_choice": "none"},
    "messages": {"tool_choice": {"type": "none"}},
    "gemini": gemini_mode("NONE"),
}
ANSWER = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    "responses": {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    "gemini": {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": SCHEMA}},
}
NARROWED = {
    "chat": allowed("write"),
    "responses": {"tool_choice": {"type": "allowed_tools", "tools": [{"type": "function", "name": "write"}]}},
    "gemini": gemini_mode("VALIDATED", allowedFunctionNames=["write"]),
}
JSON = '{"summary": "Fine."}'
ROWS = [
    *((api, change, "Fine.", layout.notes.only_tools([])) for api, change in NONE.items()),
    *((api, change, JSON, json.dumps(SCHEMA)) for api, change in ANSWER.items()),
    *((api, change, "Fine.", layout.notes.only_tools(["write"])) for api, change in NARROWED.items()),
]


@pytest.mark.parametrize("was_seen", [True, False], ids=["seen", "from another gateway"])
@pytest.mark.parametrize(("api", "change", "script", "note"), ROWS)
def test_a_new_setting_goes_to_the_end_and_leaves_again(model, api, change, script, note, was_seen):
    request = body(api)
    before = prompt(model, api, request, key="one" if was_seen else "two")
    changed = prompt(model, api, go_on(api, request) | change, script)
    assert changed.startswith(before)
    assert note in changed.rpartition(RESULT)[2]
    after = prompt(model, api, go_on(api, request))
    assert kept(changed, after) > 0.97
    assert note not in after


@pytest.mark.parametrize(
    ("question", "choice", "step"),
    [
        (None, "auto", "Give it from the result above, unless you need another tool."),
        (None, "none", "Give it from the result above."),
        ("And the next file?", "auto", "Call a tool first if the request above needs one."),
        ("And the next file?", "none", json.dumps(SCHEMA)),
    ],
)
def test_a_late_schema_names_its_keys_and_ends_with_the_next_step(model, question, choice, step):
    request = body("chat") | ANSWER["chat"] | {"tool_choice": choice}
    if question:
        request["messages"] += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": question}]
    note = prompt(model, "chat", request, JSON).rpartition("A final answer is")[2]
    assert "needs the keys summary." in note
    assert note.partition("<")[0].rstrip().endswith(step)


@pytest.mark.parametrize(("schema", "script"), [({"type": "array"}, "[]"), (True, "1"), ({"required": []}, "{}")])
def test_a_late_schema_need_not_have_keys(model, schema, script):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    assert "needs the keys" not in prompt(model, "chat", body("chat", response_format=form), script)


@pytest.mark.parametrize(("api", "change", "script", "note"), ROWS)
def test_a_short_history_gets_the_plain_prompt(model, api, change, script, note):
    request = go_on(api, body(api, calls=0), result="Short.")
    changed = prompt(model, api, request | change, script)
    assert changed.rpartition("Short.")[2].count("<|start_of_role|>") == 1
    assert ("About read." in changed) == (script == JSON)


@pytest.mark.parametrize(("change", "script"), [(ANSWER["chat"], JSON), (allowed("read"), "Fine.")])
def test_a_setting_that_every_request_has_stays_at_the_start(model, change, script):
    request = body("chat", calls=0) | change
    prompts = [prompt(model, "chat", request, script)]
    prompts += (prompt(model, "chat", go_on("chat", request), script) for _ in range(5))
    assert all(map(str.startswith, prompts[1:], prompts))


def deferred(api):
    return wire.offer(api, DEPLOY) | {"defer_loading": True}


def found_by_search(api, request):
    if api == "messages":
        go_on(api, request, "search", [{"type": "tool_reference", "tool_name": "deploy"}])
    else:
        request["input"] += [
            {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "deploy"}},
            {"type": "tool_search_output", "call_id": "s", "tools": [deferred(api)]},
        ]


def added_by_item(api, request):
    addition = {"type": "tool_addition", "tool": {"definition": wire.offer(api, DEPLOY)}}
    items = {"messages": {"role": "system", "content": [addition]}}
    items["responses"] = {"type": "additional_tools", "tools": [wire.offer(api, DEPLOY)]}
    wire.history(api, go_on(api, request)).append(items[api])


@pytest.mark.parametrize("bring", [found_by_search, added_by_item])
@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_found_tool_is_defined_where_it_arose_by_any_gateway(model, api, bring):
    request = body(api)
    request["tools"].insert(1, deferred(api))
    before = prompt(model, api, request)
    bring(api, request)
    reply = send(model, api, request, call("deploy", path="x"))
    assert "About deploy." in reply.prompts[0].removeprefix(before)
    assert "About deploy." not in before
    assert reply.prompts[0].startswith(before)
    assert '"deploy"' in reply.text
    later = prompt(model, api, go_on(api, request, "deploy"))
    assert later.startswith(reply.prompts[0])
    assert prompt(model, api, request, key="two") == later


@pytest.mark.parametrize("api", wire.APIS)
def test_tools_in_another_order_and_an_added_one_move_nothing(model, api):
    request = body(api)
    before = prompt(model, api, request)
    request["tools"] = [wire.offer(api, DEPLOY), *request["tools"][::-1]]
    added = prompt(model, api, go_on(api, request))
    assert added.startswith(before)
    assert added.count("About deploy.") == 1
    assert prompt(model, api, go_on(api, request)).startswith(added)
    of_another_key = prompt(model, api, request, key="two")
    assert of_another_key.index("About deploy.") < of_another_key.index("About search.") < of_another_key.index(RESULT)


def test_a_tool_that_is_taken_back_stays_in_sight_and_cannot_be_called(model):
    request = body("messages")
    before = prompt(model, "messages", request)
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "write"}}
    request["messages"].append({"role": "system", "content": [removal]})
    reply = send(model, "messages", request, call("write", path="x"), "I cannot.")
    assert kept(before, reply.prompts[0]) > 0.99
    assert reply.json()["content"] == [{"type": "text", "text": "I cannot."}]


def test_a_denied_tool_and_one_that_the_client_dropped_are_not_shown(model):
    request = body("chat")
    assert "About write." not in prompt(model, "chat", request | NONE["chat"], key="reader")
    prompt(model, "chat", request)
    assert "About write." not in prompt(model, "chat", go_on("chat", request) | {"tools": [READ]})


def test_first_tools_after_a_long_chat_get_the_templates_own_instructions(model):
    request = body("chat", calls=0, tools=())
    request["messages"][0]["content"] += RESULT * 3
    prompt(model, "chat", request)
    request["messages"] += [{"role": "assistant", "content": "Read."}, {"role": "user", "content": "Now call."}]
    assert prompt(model, "chat", request | {"tools": [READ]}).index("About read.") < 500


def test_shared_examples_keep_the_answers_schema_at_the_start(model):
    request = body("chat", calls=0, tools=()) | ANSWER["chat"]
    request["messages"][:0] = [{"role": "user", "content": RESULT * 3}, {"role": "assistant", "content": JSON}]
    assert prompt(model, "chat", request, JSON).index(json.dumps(SCHEMA)) < 500


def test_the_cache_is_given_up_before_any_message(model):
    large = tool("large", "word " * 5000)
    reply = send(model, "chat", body("chat", tools=[READ, large]) | NONE["chat"])
    assert "word word" not in reply.prompts[0]
    assert reply.prompts[0].count(RESULT) == 12


def test_a_history_that_is_shortened_anyway_keeps_its_start_and_its_whole_note(model):
    request = go_on("responses", body("responses", calls=40, truncation="auto"), result=RESULT * 20)
    before = prompt(model, "responses", request)
    schema = {"type": "object", "description": "Far longer than the end of a shortened result. " * 90}
    reply = send(model, "responses", request | {"text": {"format": {"type": "json_schema", "schema": schema}}}, "{}")
    assert json.dumps(schema) in reply.prompts[0]
    assert kept(before, prompt(model, "responses", request | NONE["responses"])) > 0.99


def test_the_note_follows_the_last_result_in_whatever_order_they_came(model):
    request = body("chat")
    (calls, one), (other, two) = (wire.exchange("chat", id_, "read", {}, f"Result {id_}.") for id_ in "ab")
    request["messages"] += [calls | {"tool_calls": calls["tool_calls"] + other["tool_calls"]}, two, one]
    assert layout.notes.only_tools([]) in prompt(model, "chat", request | NONE["chat"]).partition("Result b.")[2]


def test_the_same_messages_with_fewer_tools_do_not_disturb_the_conversation(model):
    request = body("chat")
    before = prompt(model, "chat", request)
    prompt(model, "chat", request | {"tools": [READ]})
    assert prompt(model, "chat", go_on("chat", request)).startswith(before)


@pytest.mark.parametrize("change", [NONE["messages"], ANSWER["messages"]])
def test_a_count_agrees_with_the_prompt(model, change):
    request = body("messages") | change
    counted = model.http.post("/v1/messages/count_tokens", json=request, headers={"x-api-key": "one"})
    send(model, "messages", request, JSON)
    assert counted.json()["input_tokens"] == len(model.jobs[0].prompt)


def test_a_repair_and_an_explanation_continue_the_prompt(model):
    bounded = tool("read", "About read.", line={"type": "integer", "maximum": 5})
    request = body("chat", tools=[bounded])
    request["messages"][0]["content"] += " Read line 900."
    reply = send(model, "chat", request, call("read", line=900), '{"line": 5}', "There are five lines.")
    first, *others = reply.prompts
    assert len(others) == 2
    assert all(other.startswith(first) for other in others)
    assert reply.json()["choices"][0]["message"]["content"] == "There are five lines."


def test_a_compaction_continues_the_prompt(model):
    request = body("responses")
    before = prompt(model, "responses", request)
    go_on("responses", request)["input"].append({"type": "compaction_trigger"})
    assert prompt(model, "responses", request, "A summary.").startswith(before)


def test_newly_selected_tools_come_with_the_later_turn():
    subjects = {
        "get_weather": "Get the weather forecast.",
        "play_music": "Play a song.",
        "send_email": "Send an email.",
    }
    request = body("chat", tools=[READ, *(tool(*entry) for entry in subjects.items())])
    request["messages"][0]["content"] = "Will it rain? Check the weather."
    with serving(context=8000, select_tools={"keep": 1}) as model:
        before = prompt(model, "chat", request)
        request["messages"] += [{"role": "assistant", "content": "No."}, {"role": "user", "content": "Play a song."}]
        reply = send(model, "chat", request, call("play_music"))
    assert "play_music" not in before
    assert reply.prompts[0].startswith(before)
    assert reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "play_music"
    assert reply.headers["x-surecall-omitted"] == "tools=1"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("change", [NONE["chat"], allowed("read"), allowed("read", "search", mode="required")])
def test_a_model_that_begins_a_withheld_call_is_asked_again_without_that_tool(model, change, stream):
    second = "Fine." if change == NONE["chat"] else call("read", path="b")
    reply = send(model, "chat", body("chat", stream=stream) | change, call("write", path="a"), second)
    assert ["About write." in prompt for prompt in reply.prompts] == [True, False]
    assert '"write"' not in reply.text
    assert ('"read"' in reply.text) == (second != "Fine.")
    if not stream:
        assert reply.json()["usage"]["prompt_tokens"] <= len(model.jobs[1].prompt)


def test_words_before_a_withheld_call_stay_apart_from_the_reply(model):
    reply = send(model, "chat", body("chat") | NONE["chat"], "One moment.\n" + call("write", path="a"), "Fine.")
    assert reply.json()["choices"][0]["message"]["content"] == "One moment.\n\nFine."


def test_a_tool_that_had_to_be_hidden_stays_so_in_a_repair(model):
    write = call("write", path="a")
    reply = send(model, "chat", body("chat") | allowed("search"), write, write, "I cannot.")
    assert ["About write." in prompt for prompt in reply.prompts] == [True, False, False]


def test_a_withheld_call_after_an_allowed_one_is_left_out_and_reported(model):
    script = "\n".join([call("read", path="a"), call("write", path="b"), call("read", path="c")])
    reply = send(model, "chat", body("chat") | allowed("read"), script).json()
    sent = [json.loads(entry["function"]["arguments"]) for entry in reply["choices"][0]["message"]["tool_calls"]]
    assert sent == [{"path": "a"}, {"path": "c"}]
    assert reply["surecall"]["omitted"] == "disallowed_calls=1; name=write"


@pytest.fixture(scope="module")
def turn():
    with turns() as run:
        yield run


def neutral(calls=12):
    tools = (Tool(f["name"], f["description"], f["parameters"], "") for f in (t["function"] for t in (READ, WRITE)))
    messages = [Message("system", "Be exact."), Message("user", f"Task {next(_serials)}.")]
    for number in range(calls):
        made = Call(f"call{number:05}", "read", json.dumps({"path": f"{number}.txt"}))
        messages += (Message("assistant", "", (made,), reasoning="Read on."), Message("tool", RESULT, call_id=made.id))
    return Request(tuple(messages), tuple(tools))


def changes(request):
    """Each row's request, for a history that has gained a call."""
    found = Tool("deploy", "About deploy.", DEPLOY["function"]["parameters"], "", is_found=True)
    *earlier, result = request.messages
    with_found = (*earlier, replace(result, found_tools=("deploy",)))
    return [
        request,
        replace(request, choice=ToolChoice("none")),
        replace(request, answer=AnswerFormat(SCHEMA, "")),
        replace(request, choice=ToolChoice("auto", ("write",))),
        replace(request, messages=with_found, tools=(found, *request.tools)),
        replace(request, messages=(*request.messages, Message("system", "Be brief."))),
    ]


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_named_format_keeps_its_prompt_and_withholds_a_tool(turn, format_name):
    model, request = speaking(format_name, True), neutral(13)
    before = turn(model, replace(request, messages=request.messages[:-2]), "").prompts[0]
    for changed in changes(request):
        assert kept(before, turn(model, changed, JSON).prompts[0]) > 0.99
    read, write = (written_call(model, name) for name in ("read", "write"))
    outcome = turn(model, replace(request, choice=ToolChoice("auto", ("write",))), read, write)
    assert ([made.name for made in outcome.calls], outcome.text, outcome.steered) == (["write"], "", False)


def test_a_model_that_is_asked_again_thinks_within_the_same_budget(tmp_path):
    thought = f"<think>\n{'x' * 300}\n</think>\n\n"

    def script(prompt):
        reply = call("write", path="a") if "About write." in prompt else "The answer."
        return [reply if prompt.endswith("</think>") else thought + reply]

    checkpoint("qwen3").tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    with serving(context=30_000, source=str(tmp_path)) as model:
        reply = send(model, "chat", body("chat", max_tokens=400) | NONE["chat"], script).json()
    assert reply["choices"][0]["message"]["content"] == "The answer."


@pytest.mark.parametrize("name", ["qwen3", "glm5", "gptoss", "mistral_nemo", "qwen2_5"])
def test_the_repair_of_an_answer_continues_the_prompt(turn, name):
    tags = {"type": "object", "properties": {"tags": {"type": "array", "items": TEXT, "uniqueItems": True}}}
    request = replace(neutral(), answer=AnswerFormat(tags, ""))
    first, second, *_ = turn(prompter(name), request, '{"tags": ["a", "a"]}', '{"tags": ["a"]}').prompts
    assert kept(first, second) > 0.97
    assert '["a", "a"]' in second


def written_call(model, name):
    return write_calls(model.syntax.format, [(name, {"path": "x"})])


@pytest.mark.parametrize("name", NAMES)
def test_every_template_takes_a_note_and_keeps_all_before_it(name):
    model, request = prompter(name), neutral(3)
    before = model.render(request, request.tools).rendered
    noted = replace(request, messages=(*request.messages, Message("system", "A late note.")))
    start, _, end = model.render(noted, request.tools).rendered.rpartition(RESULT.strip())
    assert before.startswith(start)
    assert "A late note." in end
    assert "About read." not in end
    assert "functions" not in end


@pytest.mark.parametrize("name", ["gptoss", "llama3_2", "smollm3"])
def test_the_templates_date_stays_and_a_note_gives_the_new_one(turn, name, monkeypatch):
    request, tomorrow = neutral(13), datetime.now() + timedelta(days=1)
    before = turn(prompter(name), replace(request, messages=request.messages[:-2]), "").prompts[0]
    monkeypatch.setattr(layout, "datetime", type("Clock", (), {"now": lambda: tomorrow}))
    after = turn(prompter(name), request, "").prompts[0]
    assert kept(before, after) > 0.99
    assert tomorrow.date().isoformat() in after.rpartition(RESULT.strip())[2]
    assert kept(before, turn(prompter(name), replace(request, client="another"), "").prompts[0]) < 0.1
