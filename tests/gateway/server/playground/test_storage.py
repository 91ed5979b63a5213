"""The playground loses no work, and keeps each key's work apart."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tests.support.browser import accessibility_faults, visiting
from tests.support.playground import (
    CLIPBOARD,
    chosen,
    enter_key,
    load,
    paste,
    paste_in,
    press,
    reply,
    run,
    send,
    type_in,
)
from tests.support.processes import GRANITE
from tests.support.replies import FAN_2
from tests.support.tools import FAN, user

FIELDS = {
    "tool_choice": {"type": "function", "function": {"name": "set_tags"}},
    "parallel_tool_calls": False,
    "temperature": 0.5,
    "max_tokens": 90,
    "stop": ["END"],
}
STORE_VERSION_1 = """value => new Promise((resolve) => {
  const opening = indexedDB.open("surecall-playground", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore("state").put(value, "current");
  opening.onsuccess = resolve;
})"""


def texts(page):
    return page.locator(".message > .text:visible")


def history(page):
    press(page, "History")
    return page.locator("#history .pick span:first-child")


def test_the_first_versions_conversation_opens_whole(browser, model):
    stored = json.loads(Path(__file__).with_name("stored_version_1.json").read_text())
    with visiting(browser, model.url, "/health") as page:
        page.evaluate(STORE_VERSION_1, stored)
        page.goto(model.url)
        expect(texts(page)).to_have_text(["Tag it.", "Tagged.", "And b."])
        page.reload()
        expect(page.locator("#tools")).to_have_value(stored["settings"]["tools"])
        expect(page.locator("#draft")).to_have_value("A draft.")
        expect(chosen(page.get_by_label("Tool choice"))).to_have_text("set_tags")
        expect(page.get_by_label("Several calls")).not_to_be_checked()
        expect(page.get_by_label("A value out of bounds")).to_have_value("refuse")
        expect(page.get_by_label("Result").last).to_have_value("half typed")
        expect(reply(page).locator(".repair")).to_contain_text("is a duplicate")
        expect(reply(page).locator(".changes")).to_contain_text('["a","a"]')
        expect(reply(page)).to_contain_text("197 tokens in · 31 out")
        turn = stored["messages"][-1]["turn"]
        assert reply(page, 2).get_by_label("Prompt").text_content() == turn["inspection"]["prompt"]
        press(reply(page), "Code")
        expect(page.locator("#code")).to_contain_text('"content": "Be brief."')
        page.keyboard.press("Escape")
        model.say('<tool_call>\n{"name": "set_tags", "arguments": {"tags": []}}\n</tool_call>')
        run(page, reply(page, 2), "Run again")
        assert model.prompt().startswith(turn["inspection"]["prompt"])
        assert model.jobs[0].sampling.temperature == 0.5
        expect(page.locator("#fields")).to_have_value(json.dumps(FIELDS, indent=2))
        expect(history(page)).to_have_text(["Tag it."])


def test_examples_new_conversations_and_a_reload_leave_the_work_in_the_history(page, model):
    model.say(FAN_2, "It is set.")
    paste(page, [FAN])
    type_in(page.get_by_label("System message"), "Be brief.")
    send(page, "Speed 2.")
    type_in(reply(page).get_by_label("Result"), "humming")
    for _ in range(2):
        press(page, "New conversation")
    for _ in range(2):
        page.get_by_label("Example").press("ArrowDown")
    page.reload()
    expect(history(page)).to_have_text(["Set the fan to speed 9.", "Speed 2."])
    page.get_by_text("Speed 2.").click()
    expect(reply(page).get_by_label("Result")).to_have_value("humming")
    run(page, button="Send result")
    assert all(text in model.prompt() for text in ("Be brief.", "Set the fan speed.", "Speed 2.", "humming"))
    expect(history(page)).to_have_text(["Speed 2."])
    page.once("dialog", lambda question: question.accept())
    press(page, "Delete Speed 2.")
    expect(page.locator("#history .pick span:first-child")).to_have_text(["What is the weather in Paris?"])


def test_two_tabs_each_keep_their_own_work(page, model):
    send(page, "First.")
    expect(reply(page)).to_contain_text("tokens in")
    other = page.context.new_page()
    other.goto(model.url)
    expect(texts(other)).to_have_text(["First.", "Fine."])
    send(page, "Second.")
    expect(reply(page, 1)).to_contain_text("tokens in")
    other.locator("#draft").press("x")
    for tab, shown, draft in [(page, ["First.", "Fine.", "Second.", "Fine."], ""), (other, ["First.", "Fine."], "x")]:
        tab.reload()
        expect(texts(tab)).to_have_text(shown)
        expect(tab.locator("#draft")).to_have_value(draft)


def test_only_the_text_that_is_shown_is_loaded_and_the_tools_under_it_are_kept(page):
    paste(page, [FAN])
    paste(page, json.dumps({"messages": user("Old.")}))
    expect(loading := page.get_by_role("button", name="Load this request")).to_be_visible()
    paste(page, json.dumps({"messages": user("New.")})[:-1])
    expect(page.locator("#tools-status")).to_contain_text("Expected a comma or }")
    expect(loading).to_be_hidden()
    page.keyboard.press("}")
    loading.click()
    expect(texts(page)).to_have_text(["New."])
    history(page).last.click()
    expect(page.locator("#tools")).to_have_value(json.dumps([FAN], indent=2))


def test_saving_an_edit_keeps_what_follows_and_a_cut_can_be_undone(page, model):
    model.say("One.", "Two.", "Again.")
    for index, text in enumerate(["A", "B"]):
        send(page, text)
        expect(reply(page, index)).to_be_visible()
    for message, button in [(reply(page), "Save"), (page.locator(".user").first, "Save and run")]:
        press(message, "Edit")
        press(page, button)
        expect(texts(page)).to_have_text(["A", "One.", "B", "Two."])
    expect(reply(page)).to_contain_text("tokens in")
    press(reply(page), "Edit")
    page.keyboard.type("..\n")
    expect(texts(page)).to_have_text(edited := ["A", "One...", "B", "Two."])
    run(page, reply(page), "Run again")
    page.reload()
    for button, shown in [("Undo", edited), ("Undo", ["A", "One.", "B", "Two."]), ("Redo", edited)]:
        press(page, button)
        expect(texts(page)).to_have_text(shown)
    press(page, "Redo")
    expect(texts(page)).to_have_text(["A", "Again."])


def test_a_key_has_its_own_conversations_and_a_wrong_one_changes_nothing(browser, model, admit):
    admit(ana={"max_concurrent": 1}, bo={})
    with visiting(browser, model.url, refusals=[401], permissions=CLIPBOARD) as page:
        paste_in(page.get_by_label("Key", exact=True), " ana ")
        press(page, "Use this key")
        expect(page.locator("#tools-status")).to_have_text("Read 1 tool.")
        send(page, "A secret.")
        press(reply(page), "Code")
        expect(page.locator("#code")).to_contain_text("Bearer $SURECALL_API_KEY")
        page.keyboard.press("Escape")
        press(page, "API key")
        enter_key(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("This API key is unknown.")
        assert not accessibility_faults(page)
        press(page, "Close")
        expect(run(page, reply(page), "Run again")).to_contain_text("tokens in")
        for key, shown in [("bo", "What is the weather in Paris?"), ("ana", "A secret.")]:
            press(page, "API key")
            with page.expect_navigation():
                press(page, "Forget the key")
            expect(page.get_by_role("dialog")).to_be_visible()
            assert not any(text in page.content() for text in ("A secret.", GRANITE))
            enter_key(page, key)
            expect(page.locator("#tools-status")).to_have_text("Read 1 tool.")
            expect(history(page)).to_have_text([shown])
            page.keyboard.press("Escape")


def test_unfinished_tools_under_a_pasted_request_outlive_a_reload(page):
    paste(page, unfinished := json.dumps([FAN])[:-1])
    paste(page, json.dumps({"messages": user("Old.")})[:-1])
    paste(page, {"messages": user("New.")})
    page.reload()
    press(page, "Load this request")
    history(page).last.click()
    expect(page.locator("#tools")).to_have_value(unfinished)


def test_a_refused_write_is_told_of_until_one_succeeds(page):
    page.evaluate("() => { IDBTransaction.prototype.commit = IDBTransaction.prototype.abort; }")
    page.locator("#draft").press("x")
    expect(page.get_by_role("alert")).to_contain_text("will not store your work")
    page.evaluate("() => { IDBTransaction.prototype.commit = () => {}; }")
    page.locator("#draft").press("x")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_tools_that_a_conversation_went_on_without_do_not_come_back(page):
    page.locator("#tools").press("Control+a")
    page.keyboard.press("Delete")
    run(page, button="Send")
    paste(page, {"messages": user("New.")})
    press(page, "Load this request")
    history(page).last.click()
    expect(texts(page)).to_have_text(["What is the weather in Paris?", "Fine."])
    expect(page.locator("#tools")).to_have_value("")


def test_the_history_keeps_its_order_within_a_millisecond(page):
    page.evaluate("() => { Date.now = () => 2e12; }")
    for text in "ABCD":
        load(page, {"messages": user(text)})
    expect(history(page)).to_have_text([*"DCBA", "What is the weather in Paris?"])
