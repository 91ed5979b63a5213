"""The playground, in a real browser, with the real model."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visiting
from tests.support.playground import press, reply, type_in

PATIENCE_MS = 120_000


@pytest.mark.parametrize("server", ["embedded"], indirect=True)
def test_the_first_example_runs_a_tool_loop(server):
    with chromium() as browser, visiting(browser, server.url) as page:
        page.get_by_text("Sampling and reasoning").click()
        type_in(page.get_by_label("Temperature"), "0")
        type_in(page.get_by_label("Token limit"), "100")
        press(page, "Send")
        card = reply(page).get_by_role("region", name="Call of get_weather")
        expect(card).to_contain_text("Paris", timeout=PATIENCE_MS)
        expect(card.locator(".scores")).to_contain_text("The user")
        type_in(card.get_by_label("Result"), '{"temperature": 23, "unit": "celsius", "sky": "sunny"}\n')
        expect(reply(page, 1).locator("> .text")).to_contain_text("23", timeout=PATIENCE_MS)
        reply(page, 1).get_by_text("Inspect this turn").click()
        expect(reply(page, 1).get_by_label("Prompt")).to_contain_text('"sky": "sunny"')
