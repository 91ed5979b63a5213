"""Small chat templates, each with the trait by which a real model's template is apt to go wrong."""

_TOOLS = "{% if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}"
_JSON = '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
_HERMES = "<tool_call>\n" + _JSON + "\n</tool_call>"
_RESULT = "<|tool|>{{ m.content }}<|end|>"


def _calls(item, before="", between="", after=""):
    separator = "{% if not loop.first %}{{ " + repr(between) + " }}{% endif %}"
    each = "{% for c in m.tool_calls %}" + separator + item + "{% endfor %}"
    return "{% if m.tool_calls %}" + before + each + after + "{% endif %}"


def _chat(reply, tools=_TOOLS, result=_RESULT, header="<|assistant|>", prompt="<|assistant|>"):
    return (
        tools
        + "{% set n = namespace(calls=0) %}{% for m in messages %}"
        + ("{% if m.role == 'assistant' %}" + header + reply + "<|end|>")
        + ("{% elif m.role == 'tool' %}" + result)
        + "{% else %}{{ '<|user|>' if m.role == 'user' else '<|system|>' }}{{ m.content }}<|end|>{% endif %}"
        + ("{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}")
    )


def _pairs(pair, between):
    each = "{% if not loop.first %}" + between + "{% endif %}" + pair
    return "{% for k, v in c.function.arguments.items() %}" + each + "{% endfor %}"


_TEXT = "{{ m.content }}"
_COUNT = "{{ n.calls }}{% set n.calls = n.calls + 1 %}"
_KIMI = "<|tool_call_begin|>ID<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>"
_KIMI_SECTION = {"before": "<|tool_calls_section_begin|>", "after": "<|tool_calls_section_end|>"}
_COMMAND = (
    '{"tool_call_id": "' + _COUNT + '", "tool_name": "{{ c.function.name }}", '
    '"parameters": {{ c.function.arguments | tojson }}}'
)
_GEMMA = "<start_function_call>call:{{ c.function.name }}{{ '{' }}" + _pairs("{{ k }}:<escape>{{ v }}<escape>", ",")
_FUNCTIONARY = ">>>{{ c.function.name }}{{ '\\n' }}{{ c.function.arguments | tojson }}"

TRAITS = {
    # It has a template of its own for tools, which loops over them even where there are none.
    "hermes3": {
        "default": _chat(_TEXT, tools=""),
        "tool_use": _chat(
            _TEXT + _calls(_HERMES, between="\n"),
            tools="<|system|>You call functions.{% for t in tools %}{{ t | tojson }}{% endfor %}<|end|>",
        ),
    },
    # It counts its tools, shows them only after a system prompt, and quotes numbers.
    "functiongemma": _chat(
        _TEXT + _calls(_GEMMA + "}<end_function_call>"),
        tools="{% if tools | length > 0 and messages[0].role == 'system' %}{{ tools | tojson }}{% endif %}",
    ),
    # The tool's name stands only in the call's id.
    "kimi": _chat(
        _TEXT + _calls(_KIMI.replace("ID", "{{ c.id }}"), **_KIMI_SECTION),
        result="<|tool|>Return of {{ m.tool_call_id }}: {{ m.content }}<|end|>",
    ),
    # These count their calls, in each turn or through the whole conversation.
    "early_kimi": _chat(
        _TEXT + _calls(_KIMI.replace("ID", "functions.{{ c.function.name }}:{{ loop.index0 }}"), **_KIMI_SECTION)
    ),
    "command_r": _chat(
        "{% if not m.tool_calls %}<|START_RESPONSE|>{{ m.content }}<|END_RESPONSE|>{% endif %}"
        + _calls(_COMMAND, "<|START_ACTION|>[", ", ", "]<|END_ACTION|>")
    ),
    # It takes a last reply for the start of one, and puts it after the opening of a thought.
    "nemotron2": _chat(
        "{% if loop.last and not m.tool_calls %}<think>\n{% endif %}"
        + (_TEXT + _calls(_JSON, "<TOOLCALL>[", ", ", "]</TOOLCALL>")),
        prompt="<|assistant|><think>\n",
    ),
    # It writes no call, and only tells the model how a call starts and what a reply stands in.
    "granite3": _chat(
        _TEXT,
        tools="{% if tools %}<|system|>Answer with <|tool_call|> and a JSON list. {{ tools | tojson }}<|end|>"
        "{% elif thinking %}<|system|>Think in <think></think>, and reply in <response></response>.<|end|>{% endif %}",
    ),
    # The first writes an empty pair of markers before its calls, and the second quotes numbers.
    "llama4": _chat(
        "{% if m.tool_calls %}<|python_start|>{{ m.content }}<|python_end|>{% else %}{{ m.content }}{% endif %}"
        + _calls(_JSON.replace('"arguments"', '"parameters"'))
    ),
    "llama4_pythonic": _chat(
        _TEXT + _calls("{{ c.function.name }}(" + _pairs('{{ k }}="{{ v }}"', ", ") + ")", "[", ", ", "]")
    ),
    # The model writes `<answer>` around its reply, which the first never shows and the second does.
    "hunyuan": _chat(_TEXT + _calls(_JSON, "<tool_calls>[", ", ", "]</tool_calls>")),
    "answer_frame": _chat("<answer>" + _TEXT + _calls(_HERMES, between="\n") + "</answer>"),
    # Each part of a turn names its recipient.
    "functionary": _chat(
        "{% if m.content %}>>>all{{ '\\n' + m.content }}{% endif %}" + _calls(_FUNCTIONARY), prompt="<|assistant|>>>>"
    ),
    # It reads tools that have no `function` around them.
    "apertus": _chat(
        _TEXT + _calls(_HERMES, between="\n"),
        tools="<|system|>{% for t in tools or [] %}{{ t.name + t.description }}{{ t.parameters | tojson }}"
        "{% else %}Tools are disabled.{% endfor %}<|end|>",
    ),
    # Its markup changes with the third call, in a way that cannot be learned.
    "fickle": _chat(_TEXT + _calls("{{ '<go>' if loop.index < 3 else '<more>' }}" + _JSON + "</go>")),
}
