"""Calls as real models write them, and text about calls: through the gateway, under the real grammar."""

import json
import re
from functools import partial

import pytest

from tests.support.families import families
from tests.support.templates import prompter
from tests.support.tools import FAN, NOTE, tool, user
from tests.support.traits import TRAITS

REAL = ["qwen2_5", "qwen3", "qwen3_coder", "qwen3_5_think", "deepseekv4_1_flash", "deepseekv3_v5", "llama3_1"]
REAL += ["gptoss", "mistral_nemo", "mistral_medium_3_5", "glm4_7", "gemma4", "smollm2", "inkling", "minicpm5"]
TOOLS = [FAN, NOTE]
ONE, TWO = [("set_fan", {"speed": 2})], [("set_fan", {"speed": 2}), ("save_note", {"text": "hi"})]

FAN_JSON, NOTE_JSON = (
    '{"name": "set_fan", "arguments": {"speed": 2}}',
    '{"name": "save_note", "arguments": {"text": "hi"}}',
)
FAN_CALL, NOTE_CALL = (f"<tool_call>\n{text}\n</tool_call>" for text in (FAN_JSON, NOTE_JSON))
FAN_LLAMA, NOTE_LLAMA = (text.replace("arguments", "parameters") for text in (FAN_JSON, NOTE_JSON))
FAN_TAGS = "<function=set_fan>\n<parameter=speed>\n2\n</parameter>\n</function>"
NOTE_TAGS = "<function=save_note>\n<parameter=text>\nhi\n</parameter>\n</function>"
FAN_DSML = '<｜DSML｜ invoke name="set_fan">\n'
FAN_DSML += '<｜DSML｜ parameter name="speed" string="false">2</｜DSML｜ parameter>\n</｜DSML｜ invoke>'
FAN_DEEPSEEK = '<｜tool▁call▁begin｜>set_fan<｜tool▁sep｜>{"speed": 2}<｜tool▁call▁end｜>'
NEXT = "<|end|><|start|>assistant"
THINK = f"<|channel|>analysis<|message|>Hm.{NEXT}"
FAN_HARMONY = ' to=functions.set_fan <|constrain|>json<|message|>{"speed":2}'


def wrapped(tags):
    return f"<tool_call>\n{tags}\n</tool_call>"


def kimi(*numbers):
    call = '<|tool_call_begin|>functions.set_fan:{}<|tool_call_argument_begin|>{{"speed": 2}}<|tool_call_end|>'
    return f"<|tool_calls_section_begin|>{''.join(map(call.format, numbers))}<|tool_calls_section_end|>"


def command(*numbers):
    call = '{{"tool_call_id": "{}", "tool_name": "set_fan", "parameters": {{"speed": 2}}}}'
    return f"<|START_ACTION|>[{', '.join(map(call.format, numbers))}]<|END_ACTION|>"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with families(tmp_path_factory.mktemp("families"), [*REAL, *TRAITS]) as served:
        yield served


@pytest.fixture(params=["whole", "streamed"])
def ask(request, gateway):
    return partial(gateway.ask, stream=request.param == "streamed", tools=TOOLS)


CALLS = [
    # Without the wrapper.
    ("qwen3_coder", FAN_TAGS, None, ONE),
    ("qwen3_coder", f"On it.\n\n{NOTE_TAGS}\n</tool_call>", "On it.", TWO[1:]),
    ("qwen3_coder", f"{NOTE_TAGS}\n{FAN_TAGS}\n", None, TWO[::-1]),
    ("qwen3_coder", f"{NOTE_TAGS}\n</tool_call>\n{wrapped(FAN_TAGS)}", None, TWO[::-1]),
    ("qwen3_coder", f"<tool_call>\n{NOTE_TAGS}\n{wrapped(FAN_TAGS)}", None, TWO[::-1]),
    ("qwen3_5_think", f"Hm.\n</think>\n\n{FAN_TAGS}", None, ONE),
    ("deepseekv4_1_flash", f"</think>On it.\n{FAN_DSML}\n{FAN_DSML}", "On it.", ONE * 2),
    ("deepseekv3_v5", FAN_DEEPSEEK, None, ONE),
    # With no marker at all.
    *((name, FAN_JSON, None, ONE) for name in ("qwen2_5", "mistral_nemo", "granite3", "qwen3_coder", "smollm2")),
    ("qwen2_5", f"```json\n{json.dumps(json.loads(FAN_JSON), indent=2)}\n```", None, ONE),
    ("qwen2_5", f"\n```\n{FAN_JSON}\n```\n```JSON\r\n{NOTE_JSON}\r\n```\n", None, TWO),
    ("qwen2_5", f"```xml\n{FAN_CALL}\n```", None, ONE),
    ("qwen2_5", f"<tools>\n{FAN_JSON}\n</tools>", None, ONE),
    ("qwen2_5", f'{{"type": "function", "id": "1", "function": {FAN_JSON}}}', None, ONE),
    ("qwen2_5", r'{"name": "set_fan", "arguments": "{\"speed\": 2}"}', None, ONE),
    ("qwen3", f"<think>\nHm.\n</think>\n\n{FAN_JSON}", None, ONE),
    ("mistral_nemo", f"[{FAN_JSON}, {NOTE_JSON}]", None, TWO),
    ("granite3", "[{'arguments': {'speed': 2}, 'name': 'set_fan'}]", None, ONE),
    ("granite3", 'save_note(text="hi")', None, TWO[1:]),
    ("gemma4", "```tool_code\nset_fan(speed=2)\n```", None, ONE),
    # Llama.
    ("llama3_1", f"<|python_tag|>{FAN_LLAMA}", None, ONE),
    ("llama3_1", f"On it.<|python_tag|>{FAN_LLAMA}", "On it.", ONE),
    ("llama3_1", f'<|python_tag|>{{"type": "function", {FAN_LLAMA[1:]}', None, ONE),
    ("llama3_1", f'{{"type": "function", {FAN_LLAMA[1:]}; {{"type": "function", {NOTE_LLAMA[1:]}', None, TWO),
    ("llama3_1", FAN_JSON.replace(" ", ""), None, ONE),
    ("llama3_1", "[set_fan(speed=2), save_note(text='hi')]", None, TWO),
    ("llama3_1", "<|python_tag|>[set_fan(speed = 2)]", None, ONE),
    ("llama3_1", '<function=set_fan>{"speed": 2}</function>', None, ONE),
    *(("llama3_1", FAN_LLAMA + joint + NOTE_LLAMA, None, TWO) for joint in (";", "; ", ";\n", "\n\n")),
    ("llama4", f"<|python_start|>{FAN_LLAMA}<|python_end|>", None, ONE),
    ("llama4", FAN_LLAMA, None, ONE),
    ("llama4_pythonic", '[set_fan(speed=2),\n save_note(text="hi")]', None, TWO),
    ("llama4_pythonic", "<|python_start|>[set_fan(speed=2)]<|python_end|>", None, ONE),
    # Formats that give each message a header.
    ("gptoss", f"<|channel|>analysis{FAN_HARMONY}", None, ONE),
    ("gptoss", f"{THINK}<|channel|>analysis{FAN_HARMONY}", None, ONE),
    ("gptoss", f"{THINK}{THINK}<|channel|>commentary{FAN_HARMONY}", None, ONE),
    ("gptoss", f"{THINK}<|channel|>commentary<|message|>On it.{NEXT}<|channel|>commentary{FAN_HARMONY}", "On it.", ONE),
    ("gptoss", f"<|channel|>commentary<|message|>A `tick{NEXT}<|channel|>commentary{FAN_HARMONY}", "A `tick", ONE),
    ("gptoss", f"<|channel|>commentary<|message|>Well.{NEXT}<|channel|>final<|message|>No.", "Well.\n\nNo.", []),
    ("functionary", 'all\nOn it.\n>>>set_fan\n{"speed": 2}>>>save_note\n{"text": "hi"}', "On it.", TWO),
    ("functionary", 'set_fan\n{"speed": 2}', None, ONE),
    ("functionary", "all\nTry:\n>>> 1 + 1", "Try:\n>>> 1 + 1", []),
    (
        "inkling",
        "<|content_text|>On it.<|end_message|><|message_model|>"
        'set_fan<|content_invoke_tool_json|>{"name":"set_fan","args":{"speed":2}}<|end_message|>',
        "On it.",
        ONE,
    ),
    # At the end of a thought.
    ("qwen3", f"<think>\nHm.\n{FAN_CALL}\n</think>\n\n", None, ONE),
    ("qwen3_5_think", f"Hm.\n{wrapped(FAN_TAGS)}\n{wrapped(NOTE_TAGS)}</think>", None, TWO),
    ("qwen3_5_think", f"Hm.\n{FAN_TAGS}\n</think>", None, ONE),
    ("mistral_medium_3_5", '[THINK]Hm.[TOOL_CALLS]set_fan[ARGS]{"speed": 2}[/THINK]', None, ONE),
    # Other spacing.
    *(("qwen2_5", FAN_CALL + gap + NOTE_CALL + gap, None, TWO) for gap in ("", " ", "\n\n", "\r\n")),
    ("qwen3_coder", f"{wrapped(FAN_TAGS)}\n\n{wrapped(NOTE_TAGS)}", None, TWO),
    ("mistral_nemo", f"[TOOL_CALLS][{FAN_JSON},\n  {NOTE_JSON}\n]", None, TWO),
    ("mistral_nemo", f"[TOOL_CALLS][{FAN_JSON}]\n[TOOL_CALLS][{NOTE_JSON}]", None, TWO),
    ("deepseekv3_v5", f"<｜tool▁calls▁begin｜>{FAN_DEEPSEEK}\n{FAN_DEEPSEEK}<｜tool▁calls▁end｜>", None, ONE * 2),
    # After code, whether or not the model closed it.
    *(("qwen2_5", f"{text}\n{FAN_CALL}", text, ONE) for text in ("See `a`.", "A ` tick", "```\na\n```", "```\nopen")),
    ("qwen2_5", f"A ` tick {FAN_CALL}\n{NOTE_CALL}", "A ` tick", TWO),
    ("qwen2_5", f"```md\n```sh\nls\n```\n```\n{FAN_CALL}", "```md\n```sh\nls\n```\n```", ONE),
    ("qwen2_5", f"It is `<tool_call>`.\n{FAN_CALL}", "It is `<tool_call>`.", ONE),
    ("deepseekv4_1_flash", f"</think>A ` tick {FAN_DSML}", "A ` tick", ONE),
    # Templates that went wrong.
    ("hermes3", FAN_CALL, None, ONE),
    ("functiongemma", "<start_function_call>call:set_fan{speed:2}<end_function_call>", None, ONE),
    *((name, kimi(7, 8, 9, 10), None, ONE * 4) for name in ("kimi", "early_kimi")),
    ("command_r", command(3, 4, 5), None, ONE * 3),
    ("command_r", "<|START_RESPONSE|>Hi.", "Hi.", []),
    ("nemotron2", "Hm.\n</think>\n\nHi.", "Hi.", []),
    ("nemotron2", f"Hm.\n</think>\n\n<TOOLCALL>[{FAN_JSON}]</TOOLCALL>", None, ONE),
    ("granite3", f"<|tool_call|>[{FAN_JSON}, {NOTE_JSON}]", None, TWO),
    ("granite3", "<think>Hm.</think><response>Hi.</response>", "Hi.", []),
    ("hunyuan", "<think>\nHm.\n</think>\n<answer>\n助手：Use </answer> last.\n</answer>\n", "Use </answer> last.", []),
    ("hunyuan", f"<answer>\n<tool_calls>[{FAN_JSON}]</tool_calls>\n</answer>", None, ONE),
    ("answer_frame", "<answer>Hi.</answer>", "Hi.", []),
    ("answer_frame", f"<answer>{FAN_CALL}</answer>", None, ONE),
    (
        "minicpm5",
        '<function name="save_note"><param name="text"><![CDATA[a<b]]></param></function>',
        None,
        [("save_note", {"text": "a<b"})],
    ),
]


@pytest.mark.parametrize(("name", "script", "text", "calls"), CALLS)
def test_a_turn_is_taken_as_the_model_writes_it(ask, name, script, text, calls):
    reply = ask(name, script)
    assert (reply.text, reply.calls, reply.steered, len(reply.prompts)) == (text, calls, False, 1)
    assert reply.thought in (None, "Hm.", "Hm.\n\nHm.")


@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "no tools"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", "Start with `<tool_call>`, after ``</think>``."),
        ("qwen3", f"Like `{FAN_CALL}`, you see."),
        ("qwen3", f"For example:\n```xml\n{FAN_CALL}\n```"),
        ("qwen3", f"```\n{FAN_CALL}\n```\nThat is how."),
        ("qwen3", f"So:\n  ~~~\n  {FAN_CALL}\n  ~~~\n"),
        ("qwen3", f'So:\n````md\n```\n{FAN_CALL}\n```\n````\nAnd\n```\nsplit("```")\n{FAN_CALL}\n```'),
        ("qwen3", f"For example:\n```xml\n{FAN_CALL}"),
        ("qwen3", "An open `<tool_call> span"),
        ("qwen3_coder", f"For example:\n```\n{wrapped(FAN_TAGS)}\n```\nor `<function=set_fan>`."),
        ("mistral_nemo", f"It writes `[TOOL_CALLS][{FAN_JSON}]` then."),
        ("smollm2", f"For example:\n```\n{FAN_CALL}\n```"),
        ("qwen2_5", f"Like this: {FAN_JSON}"),
        ("qwen2_5", f"{FAN_JSON}\nThat is how."),
        ("qwen2_5", f"```json\n{FAN_JSON}\n```\nThat is how."),
        ("qwen2_5", FAN_JSON.replace("set_fan", "other")),
        ("qwen2_5", '{"name": "set_fan"}'),
        ("qwen2_5", '{"name": "set_fan", "description": "A fan.", "parameters": {}}'),
        ("qwen2_5", "```python\nset_fan(speed=2)\n```"),
        ("qwen2_5", "set_fan(speed) sets it."),
        ("qwen2_5", "<answer>4</answer>"),
        ("llama3_1", '{"name": "Bob", "age": 3}'),
        ("llama4_pythonic", "[set_fan docs](a.html)"),
    ],
)
def test_text_about_calls_is_text(ask, name, text, tools):
    reply = ask(name, text, tools=tools)
    assert (reply.text, reply.calls, reply.steered) == (text, [], False)


@pytest.mark.parametrize("script", ["Use </tool_call> last.", "After `a` </think>", "A `tick\nthen </tool_call>"])
def test_markup_outside_code_stays_masked(ask, script):
    reply = ask("qwen3", script)
    assert reply.steered
    assert "</" not in reply.text


def test_an_unmarked_call_is_text_where_no_call_is_allowed(ask):
    assert ask("qwen2_5", FAN_JSON, tool_choice="none").text == FAN_JSON


@pytest.mark.parametrize("script", [f"[{FAN_JSON}, {NOTE_JSON}]", f"{FAN_TAGS}\n{NOTE_TAGS}"])
def test_a_turn_of_one_call_holds_one_however_it_is_written(ask, script):
    assert ask("qwen3_coder", script, parallel_tool_calls=False).calls == ONE


def test_an_unmarked_call_is_checked_like_any_other(ask):
    reply = ask(
        "qwen2_5", FAN_JSON.replace("2", "9"), '{"speed": 3}', "The top speed is 3.", messages=user("Set it to 9.")
    )
    assert (reply.text, reply.calls) == ("The top speed is 3.", [])


def test_a_stray_that_cannot_be_read_is_written_again_under_the_grammar(ask):
    reply = ask("qwen3_coder", f"On it.\n{FAN_TAGS.replace('<parameter=', '<param=')}", wrapped(FAN_TAGS))
    assert (reply.text, reply.calls) == ("On it.", ONE)
    assert re.search(r"On it\.\s*<tool_call>", reply.prompts[1])


@pytest.mark.parametrize(("name", "script"), [("qwen2_5", f"```json\n{FAN_JSON}\n```"), ("qwen3_coder", FAN_TAGS)])
def test_no_part_of_a_call_is_sent_as_text_wherever_it_is_cut(ask, name, script):
    for limit in range(1, len(prompter(name).vocabulary.encode(script)), 3):
        reply = ask(name, script, max_tokens=limit)
        assert (reply.text, reply.calls, reply.finish) == (None, [], "length")


@pytest.mark.parametrize(
    ("name", "opening", "call"),
    [
        ("qwen3_5_think", "", wrapped(FAN_TAGS)),
        ("deepseekv4_1_flash", "", FAN_DSML),
        ("glm4_7", "", "<tool_call>set_fan<arg_key>speed</arg_key><arg_value>2</arg_value></tool_call>"),
    ],
)
@pytest.mark.parametrize("ending", [" No.</think>Better not.", "</think>Better not."])
def test_a_call_that_is_only_considered_stays_reasoning_without_its_tags(ask, name, opening, call, ending):
    reply = ask(name, f"{opening}Maybe {call}{ending}", reasoning_effort="high")
    assert (reply.text, reply.calls) == ("Better not.", [])
    assert "set_fan" in reply.thought
    assert not set(reply.thought) & set("<>｜")


@pytest.mark.parametrize("closer", ["</parameter1>", "</parameter>\n</parameter>"])
def test_a_misspelled_or_doubled_closer_never_ends_up_in_a_value(ask, closer):
    reply = ask("qwen3_coder", wrapped(NOTE_TAGS.replace("</parameter>", closer)), wrapped(NOTE_TAGS))
    assert (reply.calls, len(reply.prompts)) == (TWO[1:], 2)


def earlier_round(text=None, **fields):
    call = {"id": "call_client", "type": "function", "function": {"name": "set_fan", "arguments": '{"speed": 1}'}}
    reply = {"role": "assistant", "content": text, "tool_calls": [call], **fields}
    return [*user("Go."), reply, {"role": "tool", "tool_call_id": "call_client", "content": "ok"}]


@pytest.mark.parametrize("name", ["kimi", "early_kimi"])
def test_kimi_sees_ids_of_its_own_form(ask, name):
    (prompt,) = ask(name, "Done.", messages=[*earlier_round(), *earlier_round()]).prompts
    assert "call_client" not in prompt
    assert name == "early_kimi" or "functions.set_fan:1<|tool_call_argument_begin|>" in prompt


def test_the_template_for_tools_is_used_only_with_tools_or_calls(ask):
    prompts = [
        ask("hermes3", "Hi.", tools=tools, messages=past).prompts[0]
        for tools, past in (([], None), (TOOLS, None), ([], earlier_round()))
    ]
    assert ["You call functions." in prompt for prompt in prompts] == [False, True, True]


@pytest.mark.parametrize("name", ["apertus", "functiongemma"])
def test_tools_are_shown_in_the_templates_own_way(ask, name):
    (prompt,) = ask(name, "Hi.").prompts
    assert "Set the fan speed." in prompt
    assert "disabled" not in prompt
    assert "You can call these tools" not in prompt


def test_gpt_oss_sees_text_before_a_call_as_a_preamble_and_keeps_its_reasoning(ask):
    past = [*earlier_round("First.", reasoning_content="Why."), *earlier_round("Second.", reasoning_content="How.")[1:]]
    (prompt,) = ask("gptoss", "<|channel|>final<|message|>Done.", messages=past).prompts
    for thought, text in (("Why.", "First."), ("How.", "Second.")):
        assert f"analysis<|message|>{thought}{NEXT}<|channel|>commentary<|message|>{text}{NEXT} to=functions" in prompt
    assert "<|channel|>final" not in prompt


@pytest.mark.parametrize("name", ["gptoss", "gemma4", "qwen3_coder", "qwen3"])
def test_the_model_sees_every_field_of_a_schema(ask, name):
    def record(field):
        return {"type": "object", "properties": {field: {"type": "string", "description": f"about_{field}"}}}

    offer = tool(
        "f",
        a={"$ref": "#/$defs/A"},
        b={"anyOf": [record("in_b"), {"type": "null"}]},
        c={"type": "array", "items": record("in_c")},
    )
    offer["function"]["parameters"]["$defs"] = {"A": record("in_a")}
    script = prompter(name).syntax.format.text_open + "Hi."
    (prompt,) = ask(name, script, tools=[offer, NOTE]).prompts
    assert all(f"about_in_{letter}" in prompt for letter in "abc")
    assert prompt.count("More on its parameters") == (name in ("gptoss", "gemma4"))


def test_each_trait_keeps_its_native_format():
    names = {name: prompter(name).syntax.format.name for name in TRAITS}
    assert [name for name, format_ in names.items() if format_ == "generic"] == ["fickle"]
    assert (names["llama4"], names["llama4_pythonic"], names["granite3"]) == ("llama", "pythonic", "granite3")


def test_a_format_that_fails_the_proof_is_passed_over(ask):
    assert prompter("fickle").failures == ("learned JSON, read back from its template, failed on three calls",)
    assert ask("fickle", f"{FAN_CALL}\n{FAN_CALL}\n{FAN_CALL}").calls == ONE * 3
