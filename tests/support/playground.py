"""What a user does in the playground, with real keys and the real clipboard."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.support.browser import visiting

CLIPBOARD = ["clipboard-read", "clipboard-write"]


@contextmanager
def playground(browser, url, path="/", **options):
    """The page, once its first example has been checked."""
    with visiting(browser, url, path, permissions=CLIPBOARD, **options) as page:
        expect(page.locator("#tools-status")).to_have_text("Read 1 tool.")
        yield page


def type_in(box, text):
    """Replaces what a text box holds, key by key."""
    box.press("Control+a")
    box.press_sequentially(text)


def paste_in(box, value):
    """Replaces what a text box holds, through the clipboard."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2)
    box.page.evaluate("text => navigator.clipboard.writeText(text)", text)
    box.press("Control+a")
    box.press("Control+v")


def paste(page, value):
    paste_in(page.get_by_label("Tools", exact=True), value)


def load(page, request):
    paste(page, request)
    press(page, "Load this request")


def send(page, text):
    type_in(page.get_by_label("Message", exact=True), text)
    page.keyboard.press("Enter")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def reply(page, index=0):
    """A message of the model's, once it has ended."""
    return page.locator(".assistant[aria-busy=false]").nth(index)


def run(page, within=None, button="Run"):
    """Presses a button that starts a turn, and returns the reply once its prompt has been asked for."""
    with page.expect_response("**/playground/inspect?*"):
        press(within or page, button)
    return reply(page, -1)


def fact(turn, name):
    """A line of a reply's inspector."""
    return turn.locator(f"dt:text-is('{name}') + dd")


def chosen(select):
    return select.locator("option:checked")


def enter_key(page, key):
    type_in(page.get_by_label("Key", exact=True), key)
    page.keyboard.press("Enter")
