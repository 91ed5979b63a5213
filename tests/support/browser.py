"""A real browser. Its pages fail their test on a console error, or on a request to any host but the server's."""

import os
import re
import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_REFUSAL = re.compile(r"Failed to load resource: (?:the server responded with a status of (\d+)|net::)")


@contextmanager
def chromium():
    """Playwright runs an event loop in this thread meanwhile, so hold it for no longer than a module."""
    program = shutil.which("chromium")
    assert program, "These tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to run as root.
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS, chromium_sandbox=os.geteuid() != 0)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visiting(browser, origin, path="/", refusals=(), **options):
    """A page with storage of its own. Chromium logs every refusal as an error, so name the statuses that are meant.

    The status 0 stands for a connection that fails.
    """
    problems = []

    def logged(message):
        refusal = _REFUSAL.match(message.text)
        if message.type == "error" and not (refusal and int(refusal[1] or 0) in refusals):
            problems.append(f"Console error: {message.text}")

    def stray(route):
        problems.append(f"Request to another host: {route.request.url}")
        route.abort()

    with browser.new_context(**options) as context:
        context.route(re.compile(f"^(?!{re.escape(origin)}/)"), stray)
        context.on("console", logged)
        context.on("weberror", lambda failure: problems.append(f"Uncaught: {failure.error}"))
        page = context.new_page()
        page.goto(origin + path)
        try:
            yield page
        finally:
            assert not problems, "\n".join(problems)


def accessibility_faults(page):
    """What axe-core finds serious or critical in the page as it now is, in the light and in the dark scheme."""
    faults = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        for rule in Axe().run(page).response["violations"]:
            if rule["impact"] in ("serious", "critical"):
                faults += [(scheme, rule["id"], node["target"], node["failureSummary"]) for node in rule["nodes"]]
    page.emulate_media(color_scheme="null", reduced_motion="null")
    return faults
