import pytest

from gateway.api import anthropic
from gateway.api.openai import chat, responses
from tests.support import wire
from tests.support.templates import prompter

pytestmark = pytest.mark.parametrize("api", [chat.API, anthropic.API, responses.API], ids=lambda api: api.name)


def request(api, fields):
    return api.translate(wire.body(api.name, **fields))[1]


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({"enable_thinking": False}, False),
        ({"enable_thinking": True}, True),
        ({"think": False}, False),
        ({"thinking": {"type": "disabled"}, "reasoning_effort": "high"}, False),
        ({"thinking": {"type": "enabled"}}, True),
        ({"thinking": {"type": "adaptive"}}, True),
        ({"reasoning": {"enabled": False}}, False),
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning": {"effort": "low"}}, True),
        ({"chat_template_kwargs": {"enable_thinking": True}}, True),
    ],
    ids=str,
)
def test_thinking_is_switched_in_every_spelling(api, fields, thinks):
    assert (prompter("qwen3").render(request(api, fields)).thinking != "closed") == thinks


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking_budget": 50},
        {"thinking_token_budget": 50},
        {"thinking": {"type": "enabled", "budget_tokens": 50}},
        {"reasoning": {"max_tokens": 50}, "thinking_budget": -1},
    ],
    ids=str,
)
def test_a_budget_in_every_spelling(api, fields):
    assert request(api, fields).thinking_budget == 50
