"""Tool selection, with the real embedding model."""

import pytest

from gateway.service.access.keys import digest
from tests.support import wire
from tests.support.scripted import serving
from tests.support.tools import tool

TOOLS = {
    "send_email": "Send an email to a recipient.",
    "get_weather": "Get the weather forecast for a city.",
    "book_flight": "Book a plane ticket.",
    "convert_currency": "Convert money between currencies.",
    "play_music": "Play a song.",
    "delete_file": "Delete a file from disk.",
    "translate": "Translate text to another language.",
    "set_alarm": "Set an alarm clock.",
}


@pytest.fixture(scope="module")
def server():
    keys = [
        {"name": name, "sha256": digest(name), "deny_tools": deny}
        for name, deny in (("all", []), ("few", ["*weather"]))
    ]
    with serving({"keys": keys}, select_tools={"keep": 2}) as engine:
        yield engine


def shown(model, text, key="all", extra=(), **options):
    body = wire.body("chat", text, [tool(*entry) for entry in TOOLS.items()], **options)
    body["messages"] += extra
    response = model.http.post(wire.PATHS["chat"], json=body, headers={"x-api-key": key})
    names = sorted((name for name in TOOLS if f'"name": "{name}", "desc' in model.prompt()), key=model.prompt().index)
    denied = ["denied_tools=1; name=get_weather"] if key == "few" else []
    assert response.headers["x-surecall-omitted"].split(", ") == [
        f"tools={len(TOOLS) - len(denied) - len(names)}",
        *denied,
    ]
    assert "force" in options or names == [name for name in TOOLS if name in model.jobs[-1].grammar]
    return names


@pytest.mark.parametrize("text", ["Wake me at seven. Will it rain in Oslo?", "早上七点叫我起床。明天北京会下雨吗？"])
def test_the_relevant_tools_are_shown_in_the_clients_order(model, text):
    assert shown(model, text) == ["get_weather", "set_alarm"]


def test_the_choice_holds_through_a_turn(model):
    first = shown(model, "Will it rain?")
    assert shown(model, "Will it rain?", extra=wire.exchange("chat", "c", "get_weather", {}, "Play a song.")) == first


def test_forced_and_called_tools_are_kept_and_denied_ones_never(model):
    assert "translate" in shown(model, "Will it rain?", extra=wire.exchange("chat", "c", "translate", {}, "ok"))
    assert "get_weather" not in shown(model, "Will it rain?", "few")
    model.say('<tool_call>\n{"name": "delete_file", "arguments": {}}\n</tool_call>')
    assert "delete_file" in shown(model, "Will it rain?", force="delete_file")
