"""Formats by name, for `format:` in models.yaml and for templates that do not show how a call is written."""

from dataclasses import replace

from grammars.formats import CallFormat, Keyed

_CALL = '{"name": "$name", "arguments": '
_DEEPSEEK_CALL = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n"
_DEEPSEEK_3_1_CALL = "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>"
_DSML_CALL = '\n<｜DSML｜ invoke name="$name'
_DSML_KEY = '\n<｜DSML｜ parameter name="'
_PYTHON = Keyed("(", "=", ", ", "(", values="python")

HERMES = CallFormat("hermes", (f"<tool_call>\n{_CALL}",), ("}\n</tool_call>",), f"\n<tool_call>\n{_CALL}")
GENERIC = replace(HERMES, name="generic")
HARMONY = CallFormat(
    "harmony",
    (
        " to=functions.$name<|channel|>commentary json<|message|>",
        # gpt-oss itself puts the recipient after the channel, which its template never does.
        "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.$name<|constrain|>json<|message|>",
        "<|channel|>commentary to=functions.$name json<|message|>",
    ),
    ("",),
    text_open="<|channel|>final<|message|>",
)

FORMATS = {
    format_.name: format_
    for format_ in (
        HERMES,
        GENERIC,
        HARMONY,
        CallFormat("llama", ('{"name": "$name", "parameters": ',), ("}",)),
        CallFormat("mistral", ("[TOOL_CALLS]$name[ARGS]",), ("",), "[TOOL_CALLS]$name[ARGS]"),
        CallFormat("mistral-nemo", (f"[TOOL_CALLS][{_CALL}",), (', "id": "$id"}', "}"), f", {_CALL}", "]"),
        CallFormat("phi4-mini", (f"<|tool_call|>[{_CALL}",), ("}",), f", {_CALL}", "]<|/tool_call|>"),
        CallFormat(
            "deepseek-v3",
            (f"<｜tool▁calls▁begin｜>{_DEEPSEEK_CALL}",),
            ("\n```<｜tool▁call▁end｜>",),
            f"\n{_DEEPSEEK_CALL}",
            "<｜tool▁calls▁end｜>",
        ),
        CallFormat(
            "deepseek-v3.1",
            (f"<｜tool▁calls▁begin｜>{_DEEPSEEK_3_1_CALL}",),
            ("<｜tool▁call▁end｜>",),
            _DEEPSEEK_3_1_CALL,
            "<｜tool▁calls▁end｜>",
        ),
        CallFormat(
            "deepseek-v4",
            (f"\n\n<｜DSML｜ calls>{_DSML_CALL}",),
            ("\n</｜DSML｜ invoke>",),
            _DSML_CALL,
            "\n</｜DSML｜ calls>",
            Keyed(
                f'">{_DSML_KEY}', '" string="false">', _DSML_KEY, '">\n', "</｜DSML｜ parameter>", '" string="true">'
            ),
        ),
        CallFormat(
            "qwen3-coder",
            ("<tool_call>\n<function=$name",),
            ("\n</function>\n</tool_call>",),
            "\n<tool_call>\n<function=$name",
            keyed=Keyed(">\n<parameter=", ">\n", "\n<parameter=", ">", "\n</parameter>", ">\n"),
        ),
        CallFormat(
            "glm",
            ("<tool_call>$name",),
            ("</tool_call>",),
            "<tool_call>$name",
            keyed=Keyed("<arg_key>", "</arg_key><arg_value>", "<arg_key>", "", "</arg_value>", "</arg_key><arg_value>"),
        ),
        CallFormat(
            "gemma4",
            ("<|tool_call>call:$name",),
            ("}<tool_call|>",),
            "<|tool_call>call:$name",
            keyed=Keyed("{", ":", ",", "{", values="quoted", quote='<|"|>'),
        ),
        CallFormat("lfm", ("<|tool_call_start|>[$name",), (")",), ", $name", "]<|tool_call_end|>", _PYTHON),
        CallFormat("olmo", ("<function_calls>$name",), (")",), "\n$name", "</function_calls>", _PYTHON),
    )
}


def recognise(learned: CallFormat) -> CallFormat:
    """The named format that `learned` is, if any, since that may know spellings which no template shows."""

    def outline(format_: CallFormat) -> CallFormat:
        return replace(format_, name="", first=format_.first[:1], close=format_.close[:1])

    return next((known for known in FORMATS.values() if outline(known) == outline(learned)), learned)
