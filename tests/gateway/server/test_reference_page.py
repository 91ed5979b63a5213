"""`/docs`, in a real browser."""

import pytest
from playwright.sync_api import expect

from gateway.service.access.keys import digest
from tests.support.browser import chromium, visiting
from tests.support.scripted import serving

MARKUP = "<img id=planted src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server():
    with serving({"keys": [{"name": "reader", "sha256": digest("secret")}]}) as engine:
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


def test_a_request_can_be_tried_with_a_key_and_its_reply_stays_text(model, browser):
    model.say(MARKUP)
    with visiting(browser, model.url, "/docs") as page:
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator("#auth-bearer-value").fill("secret")
        page.get_by_role("button", name="Apply credentials").first.click()
        page.get_by_role("button", name="Close", exact=True).first.click()
        page.get_by_text("Create a chat completion").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text(MARKUP, timeout=30_000)
        expect(page.locator("#planted")).to_have_count(0)
