"""What the playground says of the gateway is true."""

import threading

import pytest
from playwright.sync_api import expect

from gateway.errors import EngineError
from tests.support import wire
from tests.support.browser import visiting
from tests.support.playground import enter_key, paste, playground, press, reply, run, send
from tests.support.processes import GRANITE
from tests.support.proxy import prefixing
from tests.support.tools import FAN


def poll(page):
    """Picking a model asks at once, which spares the wait for the next poll."""
    page.locator("#model").dispatch_event("change")


def test_the_badge_follows_the_model(page, model, monkeypatch):
    badge, banner, button = (page.locator(part) for part in ("#model-state", "#banner", "#send"))
    expect(badge).to_have_text("ready")
    monkeypatch.setattr(model.service.models.loaded[GRANITE].engine, "_engine", None)
    expect(badge).to_have_text("down")
    monkeypatch.setattr(model.service.models, "states", lambda: {GRANITE: "loading"})
    poll(page)
    expect(banner).to_contain_text("is still loading")
    expect(button).to_be_disabled()
    page.locator("#draft").press("Enter")
    monkeypatch.setattr(model.service.config.model(GRANITE), "url", model.url)
    poll(page)
    expect(banner).to_contain_text("waits for the engine at its url")
    monkeypatch.undo()
    poll(page)
    expect(button).to_be_enabled()
    expect(page.locator(".notice:visible")).to_have_count(0)


def test_a_revoked_key_shows_and_its_work_passes_to_the_next(browser, model, admit):
    admit(ana={})
    with visiting(browser, model.url, refusals=[401]) as page:
        enter_key(page, "ana")
        expect(page.locator("#model-state")).to_have_text("ready")
        run(page, button="Send")
        admit(new={})
        expect(page.locator("#model-state")).to_have_text("no key")
        enter_key(page, "new")
        expect(page.locator("#model-state")).to_have_text("ready")
        page.reload()
        expect(reply(page)).to_contain_text("Fine.")


def test_a_red_notice_goes_once_its_cause_is_mended(page, model):
    paste(page, "[{")
    send(page, "Go.")
    expect(page.get_by_role("alert")).to_contain_text("The tools are not valid JSON.")
    expect(page.locator("#draft")).to_have_value("Go.")
    paste(page, [FAN])
    expect(page.locator("#tools-status")).to_have_text("Read 1 tool.")
    expect(page.locator(".bad:visible, [aria-invalid=true]")).to_have_count(0)
    assert not model.jobs


def test_a_reload_during_a_reply_only_stops_it(browser, model):
    model.say(["Once upon", rest := threading.Event()])
    try:
        with playground(browser, model.url) as page:
            press(page, "Send")
            expect(page.locator(".assistant")).to_contain_text("Once upon")
            page.reload()
            expect(reply(page)).to_contain_text("Once upon")
            expect(reply(page)).to_contain_text("Stopped before the end.")
    finally:
        rest.set()


@pytest.fixture
def proxy(model):
    with prefixing(model.url, "/llm/gateway") as started:
        yield started


def test_behind_a_path_prefix_a_gateway_that_hangs_or_stops_is_seen_to(browser, proxy):
    with playground(browser, proxy.url, "/llm/gateway/", refusals=[0, 502]) as page:
        badge = page.locator("#model-state")
        press(run(page, button="Send"), "Code")
        expect(page.locator("#code")).to_contain_text(f"{proxy.url}/llm/gateway/v1/chat/completions")
        page.keyboard.press("Escape")
        proxy.flowing.clear()
        poll(page)
        paste(page, [FAN])
        send(page, "Anyone?")
        expect(page.locator(".working")).to_have_text("Waiting…")
        press(page, "Stop")
        expect(reply(page, 1)).to_contain_text("Stopped before the end.")
        expect(page.locator("#banner")).to_contain_text("The gateway does not answer.", timeout=10_000)
        proxy.flowing.set()
        poll(page)
        expect(badge).to_have_text("ready")
        expect(run(page, reply(page, 1), "Run again")).to_contain_text("Fine.")
        proxy.stop()
        expect(badge).to_have_text("offline")
        press(reply(page, 1), "Run again")
        expect(reply(page, 1)).to_contain_text("The gateway cannot be reached")


def test_a_turn_that_was_left_before_its_prompt_came_says_so(page, model):
    model.say(["Once upon", rest := threading.Event()])
    try:
        send(page, "A story.")
        expect(page.locator(".assistant")).to_contain_text("Once upon")
        press(page, "New conversation")
    finally:
        rest.set()
    press(page, "History")
    page.get_by_text("A story.").click()
    expect(reply(page)).to_contain_text("It has not arrived.")


@pytest.mark.parametrize("api", wire.APIS)
def test_an_engine_that_dies_in_a_reply_is_named_as_the_cause(page, model, api):
    model.say(["Once upon a time ", 0.1, EngineError("It died.")])
    page.get_by_label("API", exact=True).select_option(api)
    turn = run(page, button="Send")
    expect(turn.locator("> .text")).to_contain_text("Once upon")
    expect(turn.locator(".notice.bad")).to_contain_text("The engine failed")
