import re

import anthropic
import pytest
from pydantic import BaseModel

from tests.support import wire
from tests.support.processes import GRANITE
from tests.support.replies import FAN_2
from tests.support.tools import FAN, user

TOOLS = [wire.offer("messages", FAN)]


@pytest.fixture(params=["whole", "streamed"])
def create(request, model):
    def create(**options):
        options = {"model": "claude-x", "max_tokens": 200, "messages": user("Go.")} | options
        if request.param == "whole":
            return model.claude.beta.messages.create(betas=["some-beta"], **options)
        with model.claude.messages.stream(**options) as stream:
            return stream.get_final_message()

    return create


def test_thinking_text_and_calls_go_out_and_come_back(model, create):
    model.say(f"<think>Hm.</think>Sure.\n{FAN_2}\n{FAN_2}", "Done.")
    reply = create(
        tools=TOOLS, thinking={"type": "adaptive"}, tool_choice={"type": "auto", "disable_parallel_tool_use": True}
    )
    thought, text, use = reply.content
    assert (thought.thinking, text.text, use.input, reply.stop_reason) == ("Hm.", "Sure.", {"speed": 2}, "tool_use")
    assert reply.usage.input_tokens == len(model.jobs[0].prompt)
    result = {
        "type": "tool_result",
        "tool_use_id": use.id,
        "is_error": True,
        "content": [{"type": "text", "text": "jammed"}],
    }
    history = [
        *user("Go."),
        {"role": "assistant", "content": reply.content},
        *user([result, {"type": "text", "text": "So?"}]),
    ]
    assert create(messages=history, tools=TOOLS).stop_reason == "end_turn"
    assert re.search(r"Sure\.\n<tool_call>.*Error: jammed.*So\?", model.prompt(), re.DOTALL)


@pytest.mark.parametrize(("choice", "script"), [("any", "Text"), ("none", FAN_2)])
def test_tool_choice_shapes_the_grammar(model, create, choice, script):
    model.say(script)
    with pytest.raises(anthropic.APIStatusError, match="grammar"):
        create(tools=TOOLS, tool_choice={"type": choice})


def test_prefill_and_stop_sequences(model, create):
    model.say(" two, three, four")
    reply = create(messages=[*user("Count."), {"role": "assistant", "content": "One,"}], stop_sequences=["three"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == (" two, ", "stop_sequence", "three")
    assert model.prompt().endswith("assistant<|end_of_role|>One,")


def test_a_prefill_may_be_the_only_message(create):
    assert create(messages=[{"role": "assistant", "content": "Well:"}]).content[0].text == "Fine."


def test_structured_output(model):
    class Done(BaseModel):
        done: bool

    model.say('{"done": true}')
    reply = model.claude.messages.parse(model="claude-x", max_tokens=50, messages=user("Go."), output_format=Done)
    assert reply.parsed_output == Done(done=True)


def test_the_billing_line_does_not_reach_the_prompt(model, create):
    for nonce in ("1", "2"):
        rules = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}
        system = [{"type": "text", "text": f"x-anthropic-billing-header: cch={nonce};"}, rules]
        create(system=system, messages=[*user("Go."), {"role": "system", "content": "Reminder."}])
    assert model.jobs[0].prompt == model.jobs[1].prompt
    assert re.search(r"system<\|end_of_role\|>Rules\..*Go\..*Reminder\.", model.prompt(), re.DOTALL)


def test_counting_and_a_prompt_that_is_too_long(model, create):
    def count(messages):
        return model.claude.messages.count_tokens(model="claude-x", messages=messages, tools=TOOLS).input_tokens

    assert count(user("Go.")) == create(tools=TOOLS).usage.input_tokens
    long = user("word " * 3000)
    with pytest.raises(anthropic.BadRequestError, match=f"prompt is too long: {count(long)} tokens > 1999 maximum"):
        create(messages=long, tools=TOOLS)


def test_models(model):
    (card,) = model.claude.models.list()
    assert type(card).model_validate(card.to_dict()).id == GRANITE


@pytest.mark.parametrize("choice", [{"type": "none"}, {"type": "tool", "name": "set_fan"}])
def test_a_count_is_of_the_tools_that_the_model_is_shown(model, create, choice):
    model.say(FAN_2 if "name" in choice else "Fine.")
    options = {"tools": TOOLS, "tool_choice": choice}
    counted = model.claude.messages.count_tokens(model="claude-x", messages=user("Go."), **options)
    assert counted.input_tokens == create(**options).usage.input_tokens
