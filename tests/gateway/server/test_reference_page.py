"""`/docs`, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import accessibility_faults, chromium, visiting
from tests.support.faults import keys
from tests.support.processes import GRANITE
from tests.support.scripted import serving

MARKUP = "<img id=planted src=x onerror=alert(1)>"
PHONE = {"width": 320, "height": 640}


@pytest.fixture(scope="module")
def server():
    """No model has the aliases of the description's examples, and the key may not use the first that can chat."""
    others = [{"name": "mine/own", "source": GRANITE}]
    with serving({"keys": keys(secret={"models": "mine/*"})}, others=others, aliases=[]) as engine:
        yield engine


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def test_its_policy_allows_nothing_inline_or_from_elsewhere(server):
    policy = server.http.get("/docs").headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    assert {source for rule in policy.split(";") for source in rule.split()[1:]} == {"'none'", "'self'", "data:"}


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_shows_every_route_and_a_routes_headers_without_a_key(server, browser, scheme):
    paths = server.http.get("/openapi.json").json()["paths"]
    with visiting(browser, server.url, "/docs", color_scheme=scheme) as page:
        expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())), timeout=30_000)
        page.get_by_text("Create a chat completion").click()
        for text in ("x-surecall-out-of-bounds", "x-surecall-repairs", "tool_call_failed", "get_weather"):
            expect(page.locator(".opblock.is-open")).to_contain_text(text, timeout=30_000)
        page.get_by_role("tab", name="Schema").first.click()
        expect(page.locator(".opblock.is-open")).to_contain_text("ChatRequest")
        expect(page.locator("html.dark-mode")).to_have_count(int(scheme == "dark"))


def press(place, name):
    place.get_by_role("button", name=name, exact=True).first.click()


def trying(page, route):
    """Opens the route whose operation id ends so, and has it ready to be tried."""
    block = page.locator(f".opblock[id$='{route}']")
    block.locator(".opblock-summary-control").click()
    press(block, "Try it out")
    return block


def authorize(page):
    """Types the key into the box that has the focus."""
    press(page, "Authorize")
    expect(page.locator(".modal-ux input")).to_have_count(1)
    page.keyboard.type("secret")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Logout", exact=True)).to_be_visible()
    press(page, "Close")


def executed(block):
    press(block, "Execute")
    expect(block.locator(".live-responses-table .response .response-col_status")).to_have_text("200", timeout=30_000)
    return block.locator(".live-responses-table")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_a_key_goes_in_a_header_and_the_examples_get_its_model_with_what_was_typed(model, browser):
    model.say(MARKUP)
    with visiting(browser, model.url, "/docs/", viewport=PHONE) as page:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        chat, gemini = trying(page, "chat_completions"), trying(page, "v1beta_models_model_generateContent")
        chat.get_by_label("Request body").last.click()
        page.keyboard.press("Control+End")
        page.keyboard.press("Backspace")
        page.keyboard.type(', "system": "Be typed."}')
        authorize(page)
        expect(chat.locator("textarea")).to_have_value(re.compile("mine/own"))
        expect(executed(chat)).to_contain_text(MARKUP)
        expect(page.locator("#planted")).to_have_count(0)
        assert "Be typed." in model.prompt()
        executed(gemini)
        executed(trying(page, "v1_messages"))
        assert {"secret" in url for url in urls} == {False}
        assert not overflows(page)


def test_without_keys_the_examples_work_at_once_and_the_page_is_accessible(browser):
    with serving(aliases=[]) as model, visiting(browser, model.url, "/docs") as page:
        block = trying(page, "v1_completions")
        expect(block.locator("textarea")).to_have_value(re.compile(GRANITE))
        executed(block)
        press(page, "Authorize")
        assert not accessibility_faults(page)


@pytest.mark.slow
@pytest.mark.parametrize("viewport", [PHONE, {"width": 740, "height": 360}, {"width": 1280, "height": 800}], ids=str)
def test_every_route_is_accessible_and_fits_the_width(server, browser, viewport):
    with visiting(browser, server.url, "/docs", viewport=viewport, refusals=[401]) as page:
        expect(page.locator(".opblock").first).to_be_visible(timeout=30_000)
        for block in page.locator(".opblock").all():
            block.locator(".opblock-summary-control").click()
            press(block, "Try it out")
            assert not overflows(page), block.get_attribute("id")
            if block.get_attribute("id").endswith(("chat_completions", "responses_response_id")):
                press(block, "Execute")
                block.get_by_role("tab", name="Schema").first.click()
                press(block, "Expand all")
                assert not overflows(page), block.get_attribute("id")
                assert not accessibility_faults(page)
            block.locator(".opblock-summary-control").click()
        press(page, "Schemas")
        press(page.locator("section.models"), "Expand all")
        assert not overflows(page)
        assert not accessibility_faults(page)
