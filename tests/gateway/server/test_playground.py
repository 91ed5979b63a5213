"""The playground, in a real browser, around a scripted engine."""

import json
import re
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

from gateway.service.access.keys import Access, digest
from tests.support.browser import chromium, visiting
from tests.support.models import SEER, picture
from tests.support.processes import GRANITE, wait_until
from tests.support.replies import BAD_TAGS, GOOD_TAGS
from tests.support.scripted import call, serving
from tests.support.templates import FOLDER
from tests.support.tools import FAN, TAGS, WEATHER, tool, user

SCHEMA = {"type": "object", "properties": {"a/b": {"type": "string"}}}
BROKEN = {"type": "object", "properties": {"a/b": {"type": "string", "pattern": "("}}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, model):
    with visiting(browser, model.url) as opened:
        expect(opened.locator("#tools-status")).to_have_text("Ready: 1 tool.")
        yield opened


@pytest.fixture
def keyed(model, monkeypatch):
    config = model.service.config
    with_key = type(config)(models=config.models, keys=[{"name": "ana", "sha256": digest("key-ana")}])
    monkeypatch.setattr(model.service, "access", Access(with_key))
    return model


def paste(page, value):
    page.get_by_label("Tools", exact=True).fill(json.dumps(value, indent=2))


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def reply(page, index=-1):
    """Once it has ended."""
    return page.locator(".assistant[aria-busy=false]").nth(index)


def test_a_tool_loop_by_keyboard(page, model):
    model.say(f"{call('get_weather', city='Paris')}\n{call('get_weather', city='Rome')}", "Rome is warmer.")
    send(page, "Paris or Rome?")
    cards = page.get_by_role("region", name="Call of get_weather")
    expect(cards).to_contain_text(['"city": "Paris"', '"city": "Rome"'])
    for index, result in enumerate(["11 degrees", "24 degrees"]):
        expect(cards.nth(index).get_by_label("Result")).to_be_focused()
        page.keyboard.insert_text(result)
        page.keyboard.press("Enter")
    expect(reply(page, 1)).to_contain_text("Rome is warmer.")
    assert model.prompt().index("11 degrees") < model.prompt().index("24 degrees")
    for index, job in enumerate(model.jobs):
        reply(page, index).get_by_text("Inspect this turn").click()
        assert reply(page, index).get_by_label("Prompt").text_content() == model.prompt(index)
        assert reply(page, index).get_by_label("Grammar").text_content() == job.grammar.rstrip()
        expect(reply(page, index)).to_contain_text(f"{len(job.prompt)} tokens in")


def test_a_schema_error_shows_at_its_place(page, model):
    paste(page, [WEATHER, tool("f", size={"type": "whole"})])
    lines = page.locator("#tools").input_value().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "whole" in text)
    expect(page.locator("#tools-status")).to_contain_text(f"Line {line}, column 13: f:")
    expect(page.locator("mark")).to_have_text('"type": "whole"')
    send(page, "Go.")
    expect(page.get_by_role("alert")).to_contain_text("The tools have a problem.")
    expect(page.locator("#draft")).to_have_value("Go.")
    assert not model.jobs
    page.locator("#tools").fill('[\n  {"name": "f",}\n]')
    expect(page.locator("#tools-status")).to_have_text("Line 2, column 16: Expected a name in double quotes.")


def test_a_repair_shows_its_value_and_reason(page, model):
    model.say(BAD_TAGS, GOOD_TAGS)
    paste(page, [TAGS])
    send(page, "Tag it.")
    expect(reply(page).locator(".repair")).to_contain_text("Repaired: an invalid call of set_tags")
    expect(reply(page).locator(".repair")).to_contain_text('at /tags: "a" is a duplicate')
    expect(reply(page).locator(".call")).to_contain_text(re.compile(r'\[\s*"a"\s*\]'))
    reply(page).get_by_text("Inspect this turn").click()
    expect(page.get_by_text("set_tags: #: all but markup and constants")).to_be_visible()


def test_a_refused_call_is_explained(page, model):
    model.say(call("set_fan", speed=9), '{"speed": 3}')
    paste(page, [FAN])
    page.get_by_label("Tool choice").select_option(label="set_fan")
    send(page, "Speed 9.")
    expect(reply(page)).to_contain_text("The call was refused")
    expect(reply(page).locator(".repair")).to_contain_text("at /speed: 9 is greater than the maximum of 3")


def test_a_key_is_asked_for_and_kept_out_of_code(browser, keyed):
    with visiting(browser, keyed.url, refusals=[401]) as page:
        page.get_by_label("Key", exact=True).fill("wrong")
        press(page, "Use this key")
        expect(page.get_by_role("alert")).to_contain_text("The gateway refused this key.")
        page.get_by_label("Key", exact=True).fill("key-ana")
        press(page, "Use this key")
        expect(page.get_by_role("dialog")).to_be_hidden()
        page.reload()
        press(page, "Send")
        expect(reply(page)).to_contain_text("Fine.")
        press(reply(page), "Code")
        expect(page.locator("#code")).to_contain_text("$SURECALL_API_KEY")
        assert "key-ana" not in page.content()


def test_a_conversation_survives_a_reload(page, model):
    model.say(call("set_fan", speed=2), "It is set.")
    paste(page, [FAN])
    page.get_by_label("System message").fill("Be brief.")
    send(page, "Speed 2.")
    reply(page).get_by_label("Result").fill("humming")
    page.reload()
    expect(reply(page).get_by_label("Result")).to_have_value("humming")
    expect(page.locator("#tools-status")).to_have_text("Ready: 1 tool.")
    press(page, "Send result")
    expect(reply(page, 1)).to_contain_text("It is set.")
    assert all(text in model.prompt() for text in ("Be brief.", "Set the fan speed.", "Speed 2.", "humming"))
    press(page, "New conversation")
    expect(page.locator(".message")).to_have_count(0)
    press(page, "Undo")
    expect(page.locator(".message")).to_have_count(3)


def test_markup_stays_text(page, model):
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"
    model.say(f"{markup}\n{call('get_weather', city=markup)}")
    send(page, markup)
    expect(reply(page).locator(".call")).to_contain_text(markup)
    expect(page.locator(".message > .text")).to_have_text([markup, markup])
    expect(page.locator("main").locator("img, script, b")).to_have_count(0)


def test_a_turn_streams_and_stops_and_an_edit_runs_again(page, model):
    model.say(["Once upon a time", rest := threading.Event(), " more"], "Short.")
    try:
        send(page, "A long story.")
        expect(page.locator(".assistant")).to_contain_text("Once upon a time")
        press(page, "Stop")
        expect(reply(page)).to_contain_text("Stopped before the end.")
        wait_until(lambda: not model.running)
    finally:
        rest.set()
    press(page.locator(".user"), "Edit")
    page.get_by_label("Edited text").fill("A short story.")
    press(page, "Save and run")
    expect(page.locator(".message > .text")).to_have_text(["A short story.", "Short."])
    assert "long story" not in model.prompt()


def test_a_pasted_request_runs_as_it_would_on_its_own_api_and_so_does_its_code(page, model):
    huge = {"type": "object", "properties": {"id": {"type": "integer", "maximum": 2**63 - 1}}}
    body = {
        "model": "claude-x",
        "system": "It's true: $HOME `pwd` \\ null",
        "max_tokens": 50,
        "top_k": 7,
        "stop_sequences": ["END"],
        "tools": [{"name": "find", "input_schema": huge}],
        "messages": [
            *user("Find it."),
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t1", "name": "find", "input": {"id": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "Grüße"}]},
        ],
    }
    model.http.post("/v1/messages", json=body).raise_for_status()
    paste(page, body)
    press(page, "Load its messages and settings")
    expect(page.get_by_label("Result")).to_have_value("Grüße")
    press(page, "Run")
    expect(reply(page, 1)).to_contain_text("Fine.")
    press(page, "Copy as code")
    expect(page.get_by_role("dialog")).to_be_visible()
    for language, program in (("curl", "bash"), ("Python", sys.executable)):
        page.get_by_label("Language").select_option(label=language)
        assert "Fine." in subprocess.check_output([program], input=page.locator("#code").text_content(), text=True)
    sent = [(job.prompt, job.grammar, job.max_tokens, job.sampling.top_k) for job in model.jobs]
    assert sent == [sent[0]] * 4


def test_a_json_answer_on_a_narrow_screen(page, model):
    model.say(answer := '{"name": "Ada", "born": 1815, "city": "London"}')
    page.set_viewport_size({"width": 360, "height": 640})
    press(page, "Tools and settings")
    page.get_by_label("Example").select_option(label="A JSON answer")
    expect(page.locator("#answer-status")).to_have_text("The schema is usable.")
    press(page, "Conversation")
    press(page, "Send")
    expect(reply(page)).to_contain_text(answer)
    assert "born" in model.jobs[0].hints.summary
    assert page.locator("html").evaluate("root => root.scrollWidth") == 360


def test_a_model_that_sees_gets_an_image(browser):
    with serving(name=SEER) as model, visiting(browser, model.url) as page:
        with page.expect_file_chooser() as chooser:
            press(page, "Add image")
        chooser.value.set_files({"name": "red.png", "mimeType": "image/png", "buffer": picture("red", (400, 20))})
        expect(page.get_by_alt_text("An attached image")).to_be_visible()
        send(page, "Which colour?")
        expect(reply(page).locator(".text")).to_have_text("Fine.")
        expect(page.locator(".user img")).to_have_js_property("naturalWidth", 400)
        assert len(model.jobs[0].images) == 1


def test_reasoning_is_folded_away(browser, tmp_path):
    source = (FOLDER / "qwen3_thinking_2507.jinja").read_text()
    template = tmp_path / "thinking.jinja"
    template.write_text(source.replace("<|im_end|>", "<|end_of_text|>").replace("<|im_start|>", "<|start_of_role|>"))
    with serving(chat_template=template) as model, visiting(browser, model.url) as page:
        model.say("Let me see.\n</think>\n\nHello.")
        press(page, "Send")
        expect(reply(page).locator(".text:visible")).to_have_text("Hello.")
        reply(page).get_by_text("Reasoning", exact=True).click()
        expect(reply(page).locator(".text:visible")).to_have_text(["Let me see.", "Hello."])


def test_a_model_that_is_loading_is_waited_for(browser, model, monkeypatch):
    monkeypatch.setattr(model.service.models, "states", lambda: {GRANITE: "loading"})
    with visiting(browser, model.url) as page:
        expect(page.locator("#banner")).to_contain_text("is still loading")
        expect(page.locator("#send")).to_be_disabled()
        monkeypatch.undo()
        expect(page.locator("#send")).to_be_enabled()
        expect(page.locator("#banner")).to_be_hidden()


@pytest.mark.parametrize(
    "shape",
    [
        lambda schema: [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        lambda schema: {"type": "function", "name": "f", "parameters": schema},
        lambda schema: [{"type": "web_search"}, {"type": "function", "name": "f", "parameters": schema}],
        lambda schema: [{"type": "web_search_20250305", "name": "web_search"}, {"name": "f", "input_schema": schema}],
        lambda schema: [{"functionDeclarations": [{"name": "f", "parameters": schema}]}],
        lambda schema: {"name": "f", "parameters": schema | {"type": "OBJECT"}},
        lambda schema: {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "f", "inputSchema": schema}]}},
        lambda schema: {"input": "Go.", "tools": [{"type": "function", "name": "f", "parameters": schema}]},
    ],
    ids=["chat", "one", "responses", "messages", "gemini", "declaration", "mcp", "request"],
)
def test_tools_are_read_in_every_shape(model, shape):
    reading = model.http.post("/playground/tools", json=shape(SCHEMA)).json()
    assert reading["tools"] == [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
    assert not reading["problems"]
    (problem,) = model.http.post("/playground/tools", json=(found := shape(BROKEN))).json()["problems"]
    for step in problem["path"]:
        found = found[int(step) if isinstance(found, list) else step]
    assert found == "("


@pytest.mark.parametrize("pasted", [7, [7], {}, {"tools": 7}, {"messages": 7}, [FAN, FAN]], ids=str)
def test_what_is_not_a_list_of_tools_is_a_problem(model, pasted):
    assert len(model.http.post("/playground/tools", json=pasted).json()["problems"]) == 1


def test_only_the_files_need_no_key(keyed):
    for path in ("/", "/playground/static/main.js"):
        assert [keyed.http.request(method, path).status_code for method in ("GET", "HEAD", "POST")] == [200, 200, 401]
    assert keyed.http.get("/").headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
    assert keyed.http.get("/playground/static/..%2F__init__.py").status_code == 404
    assert keyed.http.get("/playground/states").status_code == 401
    for route in ("inspect", "tools", "answer-schema"):
        assert keyed.http.post(f"/playground/{route}", json={}).status_code == 401


@pytest.mark.parametrize("header", [{"host": "rebound.example.com"}, {"origin": "https://other.example.com"}])
def test_without_keys_other_origins_are_refused(model, header):
    for path in ("/", "/playground/static/main.js", "/playground/states", "/docs", "/openapi.json"):
        assert model.http.get(path, headers=header).status_code == 403
