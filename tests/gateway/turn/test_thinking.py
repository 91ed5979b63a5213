"""Reasoning through the server, with a template that opens the thinking block itself."""

import json

import openai
import pytest

from tests.support.replies import DONE, FAN_2, outcome
from tests.support.scripted import call, serving
from tests.support.templates import FOLDER
from tests.support.tools import FAN, user

CALLED = (None, [("set_fan", {"speed": 2})], "tool_calls")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "thinking.jinja"
    source = (FOLDER / "qwen3_thinking_2507.jinja").read_text()
    path.write_text(source.replace("<|im_end|>", "<|end_of_text|>").replace("<|im_start|>", "<|start_of_role|>"))
    with serving(chat_template=path) as engine:
        yield engine


def thought(reply):
    return getattr(reply.choices[0].message, "reasoning_content", None)


def test_thinking_is_never_content(model, ask):
    model.say("Let me\nsee.\n</think>\n\nHello.")
    reply = ask(stop="see")
    assert (thought(reply), outcome(reply)) == ("Let me\nsee.", ("Hello.", [], "stop"))
    assert reply.usage.completion_tokens_details.reasoning_tokens == 5


@pytest.mark.parametrize("draft", [call("set_fan", speed=1), call("set_fan", speed=99), "<tool_call>\n{oops"])
def test_a_drafted_call_is_not_a_call(model, ask, draft):
    model.say(f"Maybe {draft} No.\n</think>\n\n{FAN_2}")
    reply = ask(tools=[FAN])
    assert outcome(reply) == CALLED
    assert thought(reply).endswith("No.")
    assert "tool_call>" not in thought(reply)


def test_calls_that_end_an_unclosed_thought_are_real(model, ask):
    model.say(f"Not {call('set_fan', speed=1)} but this.\n{FAN_2}\n{FAN_2}")
    reply = ask(tools=[FAN])
    assert (outcome(reply)[1], len(model.jobs)) == (CALLED[1] * 2, 1)
    assert thought(reply).endswith("but this.")


def test_such_a_call_is_written_again_if_it_is_outside_the_grammar(model, ask):
    model.say(f"Full speed.\n{FAN_2.replace('2', '= 2')}", FAN_2)
    assert outcome(ask(tools=[FAN])) == CALLED
    assert model.prompt().endswith("<think>\nFull speed.\n</think>" + '<tool_call>\n{"name": "set_fan", "arguments":')


def test_a_thought_that_just_stops_is_closed_and_answered(model, ask):
    model.say("Hm.", "\n\nHello.")
    assert outcome(ask()) == ("Hello.", [], "stop")


@pytest.mark.parametrize(
    ("options", "tokens"), [({"max_tokens": 80}, 40), ({"extra_body": {"thinking_token_budget": 7}}, 7)]
)
def test_a_budget_closes_the_thought_so_that_a_forced_call_arrives(model, ask, options, tokens):
    model.say("hm " * 1000, f"\n\n{FAN_2}")
    reply = ask(tools=[FAN], tool_choice="required", **options)
    assert (outcome(reply), reply.usage.completion_tokens_details.reasoning_tokens) == (CALLED, tokens)


def test_a_call_that_the_budget_happens_to_end_on_is_not_a_call(model, ask):
    considered = f"Maybe {FAN_2}"
    model.say(f"{considered} No, that would wake them.", "\n\nBetter not.")
    reply = ask(tools=[FAN], extra_body={"thinking_token_budget": len(model.tokenizer.encode(considered))})
    assert outcome(reply) == ("Better not.", [], "stop")
    assert "set_fan" in thought(reply)


def test_an_answer_after_prose_keeps_the_thought(model, ask):
    model.say("Easy.\n</think>\n\nIt is done.", '\n\n{"done": true}')
    assert json.loads(outcome(ask(tools=[FAN], response_format=DONE))[0]) == {"done": True}
    assert model.prompt().endswith("<think>\nEasy.\n</think>")


def test_no_effort_closes_a_block_that_the_template_always_opens(model):
    assert thought(model.chat(reasoning_effort="none")) is None
    assert model.prompt().endswith("<think>\n</think>")


def test_reasoning_sent_back_reaches_the_prompt(model):
    model.say(f"Because.\n</think>\n\n{FAN_2}", "</think>Done.")
    message = model.chat(tools=[FAN]).choices[0].message
    model.chat([*user("Go."), message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "ok"}])
    assert "<think>\nBecause.\n</think>" in model.prompt()


@pytest.mark.parametrize("script", ["It is 17.", "It is 17.\n</think>\n"])
def test_a_model_that_answers_only_in_its_thought_is_asked_for_text(model, ask, script):
    model.say(script, "\n17.")
    assert outcome(ask(tools=[FAN])) == ("17.", [], "stop")
    assert "set_fan" not in model.jobs[1].grammar
    assert "17" not in model.prompt()


def test_a_client_cannot_replace_the_template(model):
    with pytest.raises(openai.BadRequestError, match="chat_template"):
        model.chat(extra_body={"chat_template_kwargs": {"chat_template": "{{ 1 }}"}})
