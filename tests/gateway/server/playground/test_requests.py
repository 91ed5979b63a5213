"""What the playground shows is what it sends."""

import json
import re
import subprocess
import sys
from functools import partial

import anthropic
import openai
import pytest
from google import genai
from playwright.sync_api import expect

from tests.support import wire
from tests.support.playground import chosen, fact, load, paste, paste_in, playground, press, reply, run, send, type_in
from tests.support.replies import FAN_2
from tests.support.scripted import CONTEXT, call
from tests.support.tools import FAN, tool, user

PDF = "JVBERi0xLjQK"
FILES = {
    "chat": {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}},
    "responses": {"type": "input_file", "file_data": f"data:application/pdf;base64,{PDF}"},
    "messages": {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PDF}},
    "gemini": {"inlineData": {"mimeType": "application/pdf", "data": PDF}},
}
HOSTED = {"messages": {"type": "web_search_20250305", "name": "web_search"}, "gemini": {"googleSearch": {}}}
ODD = tool("pay", **{"b": {"type": "number", "maximum": 1000.0}, "2": {"const": 2**63 - 1}, "1": {}, "__proto__": {}})
SEED = 2**62 + 1
RULES = "It's true: $HOME `pwd` \\ null\r\nGrüße"
OWN_FIELDS = {
    "chat": {"seed": SEED, "n": 2, "logprobs": True, "stop": ["END"]},
    "responses": {"seed": SEED, "instructions": RULES, "top_logprobs": 1},
    "messages": {"seed": SEED, "system": [{"type": "text", "text": RULES}], "max_tokens": 50, "top_k": 7},
    "gemini": {
        "system_instruction": {"parts": [{"text": RULES}]},
        "generation_config": {"seed": SEED, "candidate_count": 2, "response_logprobs": True},
    },
}


@pytest.fixture
def page(browser, model):
    with playground(browser, model.url, refusals=[400, 404, 422]) as opened:
        yield opened


def awkward(api, **extra):
    """A request with all that a translation would alter or lose."""
    body = wire.body(api, [{"type": "text", "text": "Pay it."}, FILES[api]], [ODD, FAN], **OWN_FIELDS[api] | extra)
    body["tools"] += [HOSTED.get(api, {"type": "web_search"}), wire.offer(api, tool("broken", a={"$ref": "#/no"}))]
    wire.history(api, body).extend(wire.exchange(api, "call_1", "pay", {"b": 1000.0, "2": 0, "1": 1e22}, "Paid."))
    return body


def asked(model):
    """All that the engine was asked since the last time."""
    jobs, model.jobs = model.jobs, []
    return sorted(str((model.tokenizer.decode(j.prompt), j.grammar, j.max_tokens, j.sampling)) for j in jobs)


def compare(page, model, api, body):
    """Sends `body` directly and through the page, holds the two to be the same, and returns the status."""
    direct = model.http.post(wire.path(api, body), json=body)
    prompt, expected = model.jobs and model.prompt(), asked(model)
    load(page, body)
    expect(page.locator("#api")).to_have_value(api)
    turn = run(page)
    expect(fact(turn, "Status")).to_have_text(str(direct.status_code))
    assert asked(model) == expected
    if prompt:
        assert turn.get_by_label("Prompt").text_content() == prompt
        omitted = direct.headers.get("x-surecall-omitted")
        expect(turn.locator(".left-out li")).to_have_text(omitted.split(", ") if omitted else [])
    if direct.is_error:
        expect(turn.locator(".notice.bad")).to_contain_text(direct.json()["error"]["message"])
        expect(turn).not_to_contain_text("The model got all")
    return direct.status_code


@pytest.mark.parametrize("api", wire.APIS)
def test_a_pasted_request_has_the_prompt_the_omissions_and_the_status_of_a_direct_one(page, model, api):
    own = {"system": "Hm."} if api == "messages" else {}
    for stream in (False, True):
        assert compare(page, model, api, awkward(api, stream=stream)) == 200
        expect(reply(page, -1).locator("> .text")).to_have_text("Fine.")
        expect(reply(page, -1).locator(".left-out")).to_contain_text("hosted_tools=1")
        expect(page.locator(".user")).to_contain_text("Also sent")
        expect(page.locator(".choice")).to_have_count(int(api in ("chat", "gemini")))
        expect(page.get_by_label("Logprobs")).to_have_count(int(api != "messages"))
    assert compare(page, model, api, wire.body(api, tools=[FAN], force="absent")) == 400
    assert compare(page, model, api, wire.body(api, tools=[FAN, FAN])) == 400
    assert compare(page, model, api, wire.body(api, model="claude/none", **own)) == 404
    assert compare(page, model, api, wire.body(api, "word " * CONTEXT, **own)) == 400
    expect(reply(page).get_by_label("Prompt")).to_contain_text("word word")
    model.say(lambda prompt: '{"speed": 3}' if "maximum of 3" in prompt else call("set_fan", speed=9))
    model.http.post(wire.path(api, body := wire.body(api, "Speed 9.", [FAN], "set_fan")), json=body)
    load(page, body)
    expect(fact(run(page), "Status")).to_have_text("422")
    expect(reply(page)).to_contain_text('Not sent: set_fan {"speed": 9}')


def test_what_only_one_api_has_is_sent_as_it_is(page, model):
    stored = model.http.post("/v1/responses", json=wire.body("responses", "Remember me.")).json()
    asked(model)
    prefill = [*user("Go."), {"role": "assistant", "content": "Well"}]
    schema = {"type": "json_schema", "json_schema": {"name": "n", "description": "A count.", "schema": {"const": 1.0}}}
    for api, fields, status in [
        ("responses", {"input": "Who?", "previous_response_id": stored["id"]}, 200),
        ("responses", {"input": "Who?", "previous_response_id": "resp_unknown"}, 404),
        ("responses", {"input": "Search.", "tools": [{"type": "web_search"}]}, 400),
        ("messages", {"messages": prefill, "max_tokens": 9}, 200),
        ("messages", {"messages": user("Go."), "tools": [{"type": "bash_20250124", "name": "bash"}]}, 200),
        ("chat", {"messages": user("Go."), "tools": [tool("f", input_schema={})]}, 200),
        ("chat", {"messages": [{"role": "system", "content": RULES}, *user("Go.")], "response_format": schema}, 200),
        ("chat", {"messages": [None, 7, {"content": [{"type": 7}]}], "tools": FAN}, 400),
    ]:
        model.say("1.0")
        assert compare(page, model, api, {"model": "gpt-4o"} | fields) == status


def test_the_assumed_api_is_shown_and_can_be_changed(page, model):
    body = {"model": "gpt-4o", "messages": [*user("Go."), {"role": "assistant", "content": "Well"}], "max_tokens": 9}
    paste(page, body)
    expect(chosen(page.get_by_label("Read it as"))).to_have_text("Anthropic Messages")
    page.get_by_label("Read it as").select_option("chat")
    press(page, "Load this request")
    expect(fact(run(page), "Request")).to_have_text("POST /v1/chat/completions")
    assert not model.prompt().endswith("Well")
    page.get_by_label("API", exact=True).select_option("messages")
    expect(fact(run(page, reply(page, 1), "Run again"), "Request")).to_have_text("POST /v1/messages")
    assert (model.prompt()[-4:], model.jobs[-1].max_tokens) == ("Well", 9)


@pytest.mark.parametrize("api", wire.APIS)
def test_a_result_is_sent_as_its_card_shows_it(page, model, api):
    page.get_by_label("API", exact=True).select_option(api)
    for stream in (True, False):
        model.say("On it.\n" + call("get_weather", city="Paris"), "Fine.")
        page.get_by_label("Stream").set_checked(stream)
        press(page, "New conversation")
        send(page, "Paris?")
        type_in(result := reply(page).get_by_label("Result"), "rainy")
        send(page, "Well?")
        expect(reply(page, 1)).to_contain_text("Fine.")
        assert all(text in model.prompt() for text in ("On it.", '{"city": "Paris"}', "rainy", "Well?"))
        type_in(result, "sunny")
        run(page, reply(page, 1), "Run again")
        assert ("sunny" in model.prompt(), "rainy" in model.prompt()) == (True, False)


@pytest.mark.parametrize("api", wire.APIS)
def test_a_pasted_conversation_is_edited_in_place_and_its_code_runs(page, model, api):
    body = awkward(api)
    wire.history(api, body).append(wire.exchange(api, "call_2", "set_fan", {"speed": 1}, "")[0])
    load(page, body)
    type_in(page.get_by_label("Result of"), "Declined.")
    type_in(page.get_by_label("Result", exact=True), "Humming.")
    press(reply(page), "Edit")
    paste_in(page.get_by_label("Arguments of pay"), '{"b": 5.50}')
    press(page, "Save")
    run(page)
    assert all(text in model.prompt() for text in ("Declined.", "Humming.", "5.50", "Pay it."))
    expected = asked(model)
    press(reply(page, -1), "Code")
    for language, program in (("curl", "bash"), ("Python", sys.executable)):
        page.get_by_label("Language").select_option(label=language)
        press(page, "Copy")
        expect(page.locator("#code-status")).to_have_text("Copied.")
        code = page.evaluate("navigator.clipboard.readText()")
        assert "Fine." in subprocess.check_output([program], input=code, text=True)
        assert asked(model) == expected
    page.keyboard.press("Escape")
    press(page.locator(".user"), "Edit")
    type_in(page.get_by_label("Edited text"), "Read it.")
    expect(run(page, button="Save and run")).to_contain_text("cannot read this file")
    expect(page.locator(".user .text:visible")).to_have_text("Read it.")


@pytest.mark.parametrize("api", wire.APIS)
def test_the_controls_show_and_set_the_requests_own_fields(page, model, api):
    model.say(lambda prompt: FAN_2 if "set_fan" in prompt else "Fine.")
    body = json.dumps(wire.body(api, tools=[FAN], force="set_fan"))
    load(page, body.replace("toolConfig", "tool_config").replace("allowedFunctionNames", "allowed_function_names"))
    expect(choice := chosen(page.get_by_label("Tool choice"))).to_have_text("set_fan")
    page.locator("#tools").press("Control+a")
    page.keyboard.press("Control+x")
    expect(choice).to_have_text("set_fan (not among the tools)")
    page.keyboard.press("Control+v")
    expect(choice).to_have_text("set_fan")
    expect(run(page).locator(".call")).to_have_count(1)
    page.get_by_label("Tool choice").select_option(label="Must not call")
    page.get_by_text("Sampling and reasoning").click()
    for label, text in {"Seed": str(SEED), "Temperature": "0.50", "Token limit": "40", "System message": "Hm."}.items():
        type_in(page.get_by_label(label), text)
    press(page, "New conversation")
    send(page, "Go.")
    expect(reply(page)).to_contain_text("tokens in")
    expect(reply(page).locator("> .text")).to_have_text("Fine.")
    paste(page, [FAN])
    page.get_by_label("API", exact=True).select_option(wire.APIS[wire.APIS.index(api) - 1])
    run(page, reply(page), "Run again")
    for job in model.jobs[1:]:
        assert (job.sampling.seed, job.sampling.temperature, job.max_tokens) == (SEED, 0.5, 40)
    assert model.prompt(1) == model.prompt(2)
    assert "Hm." in model.prompt()


def test_a_json_answer_and_geminis_tools_are_sent_in_any_api(page, model):
    page.get_by_label("Example").select_option(label="A meeting (Gemini)")
    expect(fact(run(page, button="Send"), "Request")).to_contain_text(":streamGenerateContent")
    assert "schedule_meeting" in model.prompt()
    page.get_by_label("Example").select_option(label="A JSON answer")
    model.say(answer := '{"name": "Ada", "born": 1815, "city": "London"}')
    run(page, button="Send")
    for api in wire.APIS[1:]:
        page.get_by_label("API", exact=True).select_option(api)
        expect(run(page, reply(page), "Run again").locator("> .text")).to_have_text(answer)
    assert ["born" in job.hints.summary for job in model.jobs] == [True] * 4


@pytest.mark.parametrize("api", wire.APIS)
def test_sending_one_pasted_result_keeps_the_turns_others(page, model, api):
    calls, results = zip(*(wire.exchange(api, id_, f"set_{id_}", {}, f"Set {id_}.") for id_ in "abc"), strict=True)
    body = wire.body(api)
    wire.history(api, body).extend([*calls, *results[:2], wire.message(api, "assistant", "Later.")])
    load(page, body)
    for box, text in [(page.get_by_label("Result of").first, "New a."), (page.locator(".call .result"), "New c.")]:
        with page.expect_response("**/playground/inspect?*"):
            type_in(box, f"{text}\n")
        assert [part in model.prompt() for part in (text, "Set b.", "Later.")] == [True, True, False]


def test_a_new_conversation_does_not_go_on_from_a_stored_response(page, model):
    stored = model.http.post("/v1/responses", json=wire.body("responses", "Remember me.")).json()
    load(page, {"input": "Who?", "previous_response_id": stored["id"], "max_output_tokens": 9})
    press(page, "New conversation")
    type_in(page.locator("#draft"), "Hello.")
    run(page, button="Send")
    assert ("Remember me." in model.prompt(), model.jobs[-1].max_tokens) == (False, 9)


def test_a_change_of_api_keeps_the_stop_sequences_and_the_schemas_description(page, model):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "description": "A count.", "schema": {"const": 1}}}
    model.say("1")
    load(page, wire.body("chat", response_format=schema))
    run(page)
    page.get_by_label("API", exact=True).select_option("responses")
    run(page, reply(page), "Run again")
    assert ["A count." in model.prompt(index) for index in (0, 1)] == [True, True]
    for stop in ("\n", "123"):
        load(page, wire.body("chat", stop=stop))
        for api in ("messages", "gemini", "responses", "chat"):
            page.get_by_label("API", exact=True).select_option(api)
        assert json.loads(page.locator("#fields").input_value()) == {"stop": [stop]}


def test_a_value_that_no_control_can_hold_is_marked_and_not_replaced(page, model):
    load(page, wire.body("chat", model=7, stream="yes"))
    expect(page.locator("mark")).to_have_text(['"model": 7', '"stream": "yes"'])
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("Set model with its control")
    assert not model.jobs


def test_a_forced_tool_is_called_missing_only_if_all_tools_are_known(page):
    choice = chosen(page.get_by_label("Tool choice"))
    load(page, {"messages": user("Go."), "functions": [FAN["function"]], "function_call": {"name": "set_fan"}})
    expect(choice).to_have_text("set_fan")
    load(page, wire.body("chat", force="set_fan") | {"tools": [FAN, {"type": "function", "function": {}}]})
    expect(page.locator("#tools-status .problem")).to_be_visible()
    expect(choice).to_have_text("set_fan")


def test_a_request_as_an_sdk_wrote_it_is_the_same_as_a_direct_one(page, model):
    def set_fan(speed: int) -> str:
        """Sets the fan."""
        return "Humming."

    def record(request):
        api = next((api for api, path in wire.PATHS.items() if path == request.url.path), "gemini")
        bodies[api] = {"model": "gpt-4o"} | json.loads(request.read())

    bodies, hooks = {}, {"event_hooks": {"request": [record]}}
    client = model.client.with_options(http_client=openai.DefaultHttpxClient(**hooks))
    claude = model.claude.with_options(http_client=anthropic.DefaultHttpxClient(**hooks))
    converse = partial(claude.messages.create, max_tokens=50)
    google = genai.Client(api_key="unused", http_options={"base_url": model.url, "client_args": hooks})
    model.say(lambda prompt: "Fine." if "Humming." in prompt else FAN_2)
    for api, create, said in [
        ("chat", client.chat.completions.create, lambda turn: [turn.choices[0].message]),
        ("responses", client.responses.create, lambda turn: turn.output),
        ("messages", converse, lambda turn: [wire.message("messages", "assistant", turn.content)]),
    ]:
        body = wire.body(api, "Speed 2.", [FAN])
        turn = create(**body)
        (call_id,) = re.findall(r"call_\w{20,}", turn.to_json())
        wire.history(api, body).extend([*said(turn), wire.exchange(api, call_id, "set_fan", {}, "Humming.")[1]])
        create(**body)
    config = {"tools": [set_fan], "system_instruction": "Be brief."}
    google.chats.create(model="gpt-4o", config=config).send_message("Speed 2.")
    asked(model)
    for api in wire.APIS:
        assert compare(page, model, api, bodies[api]) == 200
        expect(page.get_by_label("Result of")).to_have_value(re.compile("Humming."))
