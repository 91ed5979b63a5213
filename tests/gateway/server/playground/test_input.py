"""Typing, pasting, clicking and reading in the playground."""

import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import accessibility_faults
from tests.support.playground import paste, paste_in, playground, press, reply, send, type_in
from tests.support.processes import wait_until
from tests.support.replies import BAD_TAGS, GOOD_TAGS
from tests.support.scripted import call
from tests.support.tools import TAGS, WEATHER, tool

SCHEMA = {"type": "object", "properties": {"a/b": {"type": "string", "pattern": "("}}}
LONG = "A line.\n" * 60


@pytest.fixture
def pause():
    """An event at which a script waits."""
    yield (event := threading.Event())
    event.set()


def test_every_text_box_takes_keys_and_the_clipboard(page, model):
    tried = set()

    def try_each(within):
        for box in within.locator("textarea:visible, input:visible:not([type=checkbox])").all():
            before = box.input_value()
            paste_in(box, "1")
            box.press_sequentially("23")
            box.press("ArrowLeft")
            box.press("Backspace")
            expect(box).to_have_value("13")
            tried.add(box.evaluate("box => box.ariaLabel ?? box.labels[0].firstChild.data.trim()"))
            paste_in(box, before) if before else [box.press(key) for key in ("Control+a", "Delete")]

    model.say("On it.\n" + call("get_weather", city="Paris"))
    press(page, "Send")
    expect(reply(page)).to_contain_text("Paris")
    page.get_by_text("Sampling and reasoning").click()
    page.get_by_label("Answer format").select_option("json_schema")
    try_each(page)
    press(reply(page), "Save as case")
    try_each(page.get_by_role("dialog"))
    page.keyboard.press("Escape")
    press(reply(page), "Edit")
    try_each(page.locator(".editing"))
    assert len(tried) == 14, tried


def test_a_tool_loop_by_keyboard(page, model):
    model.say(f"{call('get_weather', city='Paris')}\n{call('get_weather', city='Rome')}", "Rome is warmer.")
    send(page, "Paris or Rome?")
    cards = page.get_by_role("region", name="Call of get_weather")
    expect(cards).to_contain_text(['"city": "Paris"', '"city": "Rome"'])
    for index, result in enumerate(["11 degrees", "24 degrees"]):
        expect(cards.nth(index).get_by_label("Result")).to_be_focused()
        page.keyboard.type(result + "\n")
    expect(reply(page, 1)).to_contain_text("Rome is warmer.")
    assert model.prompt().index("11 degrees") < model.prompt().index("24 degrees")
    for index, job in enumerate(model.jobs):
        reply(page, index).get_by_text("Inspect this turn").click()
        assert reply(page, index).get_by_label("Prompt").text_content() == model.prompt(index)
        assert reply(page, index).get_by_label("Grammar").text_content() == job.grammar.rstrip()


def test_a_double_click_starts_one_turn_which_can_be_stopped_and_edited(page, model, pause):
    model.say(["Once upon a time", pause, " more"], "Short.")
    page.get_by_role("button", name="Send").dblclick(delay=30)
    expect(page.locator(".assistant[aria-busy=true]")).to_contain_text("Once upon a time")
    press(page, "Stop")
    expect(reply(page)).to_contain_text("Stopped before the end.")
    wait_until(lambda: not model.running)
    press(page.locator(".user"), "Edit")
    type_in(page.get_by_label("Edited text"), "A short story.\n")
    expect(page.locator(".message > .text")).to_have_text(["A short story.", "Short."])
    assert "Paris" not in model.prompt()


def test_an_input_method_keeps_its_own_enter_and_escape(page, model, pause):
    def compose_and_press(key):
        session.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
        session.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": key, "code": key})
        session.send("Input.insertText", {"text": "你"})

    session = page.context.new_cdp_session(page)
    model.say(["Hello", pause, "."])
    send(page, "Hi")
    expect(page.locator(".assistant")).to_contain_text("Hello")
    compose_and_press("Escape")
    pause.set()
    expect(reply(page).locator("> .text")).to_have_text("Hello.")
    press(page.locator(".user"), "Edit")
    for key in ("Escape", "Enter"):
        compose_and_press(key)
    expect(page.get_by_label("Edited text")).to_have_value("Hi你你")
    page.keyboard.press("Escape")
    expect(page.locator(".user .text:visible")).to_have_text("Hi")


def test_a_selection_stays_while_a_reply_streams_and_ends(page, model, pause):
    model.say(["Wonderful things", pause, " happen."])
    press(page, "Send")
    expect(text := page.locator(".assistant > .text")).to_have_text("Wonderful things")
    text.dblclick(position={"x": 10, "y": 10})
    pause.set()
    expect(reply(page)).to_contain_text("tokens in")
    page.keyboard.press("Control+c")
    assert page.evaluate("navigator.clipboard.readText()") == "Wonderful"


def test_one_who_reads_above_is_not_pulled_down_to_a_new_call(page, model, pause):
    model.say([LONG + "The end.", pause, "\n" + call("get_weather", city="Paris")])
    press(page, "Send")
    expect(page.locator(".working")).to_be_in_viewport()
    expect(page.locator(".assistant")).to_contain_text("The end.")
    page.locator("#scroller").hover()
    page.mouse.wheel(0, -5000)
    expect(page.locator("#scroller")).to_have_js_property("scrollTop", 0)
    pause.set()
    expect(reply(page)).to_contain_text("tokens in")
    expect(page.locator("#scroller")).to_have_js_property("scrollTop", 0)


def test_a_mistake_in_the_tools_is_shown_at_its_place(page):
    status = page.locator("#tools-status")
    paste(page, [WEATHER, tool("f", size={"type": "whole"})])
    lines = page.locator("#tools").input_value().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "whole" in text)
    expect(status).to_contain_text(f"Line {line}, column 13: f:")
    for text, problem in {
        '[\n  {"name": "f",}\n]': "Line 2, column 16: Expected a name in double quotes.",
        r'{"pattern": "^\d+$"}': r"Line 1, column 15: In JSON a backslash is written twice, as in \\d.",
        '{"name": "f\n}': "Line 1, column 10: This string is not closed on its line.",
    }.items():
        paste(page, text)
        expect(status).to_have_text(problem)
    for shape in [
        {"type": "function", "name": "one", "parameters": SCHEMA},
        [{"type": "web_search"}, {"type": "function", "name": "responses", "parameters": SCHEMA}],
        [{"type": "web_search_20250305", "name": "web_search"}, {"name": "messages", "input_schema": SCHEMA}],
        [{"function_declarations": [{"name": "gemini", "parameters": SCHEMA}]}],
        {"name": "declaration", "parameters": SCHEMA | {"type": "OBJECT"}},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "mcp", "inputSchema": SCHEMA}]}},
        {"input": "Go.", "tools": [{"type": "function", "name": "request", "parameters": SCHEMA}]},
    ]:
        paste(page, shape)
        expect(page.locator("mark")).to_have_text('"pattern": "("')


def test_markup_stays_text(page, model):
    markup = "<img src=x onerror=alert(1)><b>bold</b>"
    model.say(f"{markup}\n{call('get_weather', city=markup)}")
    send(page, markup)
    expect(reply(page).locator(".call")).to_contain_text(markup)
    expect(page.locator(".message > .text")).to_have_text([markup, markup])
    press(page, "History")
    expect(page.locator("#history")).to_contain_text(markup)
    expect(page.locator("main, dialog").locator("img, b")).to_have_count(0)


@pytest.mark.parametrize(("width", "height"), [(360, 640), (640, 360), (844, 390)])
def test_a_phone_has_room_for_the_conversation(browser, model, width, height):
    model.say(call("get_weather", city="Paris" * 30), "Sunny.")
    with playground(browser, model.url, viewport={"width": width, "height": height}, has_touch=True) as page:
        page.get_by_role("button", name="Send").tap()
        expect(reply(page).get_by_label("Result")).to_be_in_viewport()
        page.keyboard.type("warm\n")
        expect(reply(page, 1).locator("> .text")).to_be_in_viewport()
        expect(page.locator("#draft")).to_be_in_viewport(ratio=1)
        assert page.locator("#scroller").bounding_box()["height"] > height / 2
        for part in page.locator("html, #scroller").all():
            assert part.evaluate("part => part.scrollWidth == part.clientWidth")
        assert not accessibility_faults(page)


def test_nothing_serious_is_inaccessible(page, model):
    model.say(BAD_TAGS, GOOD_TAGS)
    paste(page, [TAGS])
    send(page, "Tag it.")
    reply(page).get_by_text("Inspect this turn").click()
    expect(reply(page).get_by_label("Prompt")).to_be_visible()
    page.get_by_text("Sampling and reasoning").click()
    paste(page, {"input": "Go.", "tools": [{"name": "f", "parameters": SCHEMA}]})
    expect(page.locator("mark")).to_be_attached()
    press(page, "Copy as code")
    press(page.locator(".user"), "Edit")
    page.set_viewport_size({"width": 1280, "height": 1800})  # the checker passes over what is scrolled away
    assert not accessibility_faults(page)
    for button in ("Code", "Save as case", "History"):
        press(page, button)
        expect(page.get_by_role("dialog")).to_be_visible()
        assert not accessibility_faults(page)
        page.keyboard.press("Escape")
