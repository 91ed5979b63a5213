"""The playground, in a real browser, with the real model."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visiting

PATIENCE_MS = 120_000


@pytest.mark.parametrize("server", ["embedded"], indirect=True)
def test_the_first_example_runs_a_tool_loop(server):
    with chromium() as browser, visiting(browser, server.url) as page:
        page.get_by_text("Sampling and reasoning").click()
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Token limit").fill("100")
        page.get_by_role("button", name="Send", exact=True).click()
        replies = page.locator(".assistant[aria-busy=false]")
        expect(replies.get_by_role("region", name="Call of get_weather")).to_contain_text("Paris", timeout=PATIENCE_MS)
        page.get_by_label("Result").fill('{"temperature": 23, "unit": "celsius", "sky": "sunny"}')
        page.get_by_role("button", name="Send result").click()
        expect(replies.nth(1).locator(".text")).to_contain_text("23", timeout=PATIENCE_MS)
        replies.nth(1).get_by_text("Inspect this turn").click()
        expect(replies.nth(1).get_by_label("Prompt")).to_contain_text('"sky": "sunny"')
