"""Other formats and other models, through the real engines."""

import json

import pytest

from tests.support.processes import GRANITE, gateway
from tests.support.real import check_every_format
from tests.support.tools import WEATHER, user


def test_every_format_forced_on_a_hot_model_gives_valid_calls():
    check_every_format(GRANITE, engine="embedded")


def test_a_model_that_knows_no_tools_gives_valid_calls(tmp_path):
    with gateway(tmp_path, name="HuggingFaceTB/SmolLM2-135M-Instruct", engine="embedded") as server:
        options = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 80}
        reply = (
            server.ready()
            .client()
            .chat.completions.create(model="gpt-4o", messages=user("Weather in Oslo?"), **options)
        )
        assert "generic" in server.log
    assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments).keys() == {"city"}


@pytest.mark.slow
def test_a_reasoning_model_thinks_calls_and_uses_the_result(tmp_path):
    with gateway(tmp_path, name="HuggingFaceTB/SmolLM3-3B", engine="embedded", context_length=4096) as server:
        create, messages = (
            server.ready().client(timeout=3000).chat.completions.create,
            user("What is the weather in Oslo?"),
        )
        options = {
            "model": "gpt-4o",
            "tools": [WEATHER],
            "temperature": 0,
            "extra_body": {"thinking_token_budget": 120},
        }
        first = create(messages=messages, **options).choices[0].message
        messages += [first, {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": '{"celsius": 17}'}]
        second = create(messages=messages, **options).choices[0].message
    assert "Oslo" in first.reasoning_content
    assert json.loads(first.tool_calls[0].function.arguments) == {"city": "Oslo"}
    assert "17" in second.content
    assert "think>" not in second.content
