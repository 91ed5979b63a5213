"""Formats by name, for `format:` in models.yaml and for templates that do not show how a call is written."""

from dataclasses import replace

from grammars.formats import CallFormat, Keyed
from grammars.formats.writing import fill

NAMED_ID = "functions.$name:$index"
"""Where a call's id names its tool, the model copies the form of the ids in its history."""
_CALL = '{"name": "$name", "arguments": '
_DEEPSEEK_CALL = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n"
_DEEPSEEK_3_1_CALL = "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>"
_DSML_CALL = '\n<｜DSML｜ invoke name="$name'
_DSML_KEY = '\n<｜DSML｜ parameter name="'
_KIMI_CALL = f"<|tool_call_begin|>{NAMED_ID}<|tool_call_argument_begin|>"
_LLAMA_CALL = '{"name": "$name", "parameters": '
_LLAMA_TYPED = '{"type": "function", "name": "$name", "parameters": '
_LLAMA_WRAPPERS = (("<|python_tag|>", ""), ("<|python_start|>", "<|python_end|>"))
_PYTHON = Keyed("(", "=", ", ", "(", values="python")
_CHANNELS = ("commentary", "analysis")
_TYPES = (" <|constrain|>json", "<|constrain|>json", " json", " code", "")

HERMES = CallFormat("hermes", (f"<tool_call>\n{_CALL}",), ("}\n</tool_call>",), f"\n<tool_call>\n{_CALL}")
GENERIC = replace(HERMES, name="generic")
HARMONY = CallFormat(
    "harmony",
    (
        " to=functions.$name<|channel|>commentary json<|message|>",
        " to=functions.$name<|channel|>commentary <|constrain|>json<|message|>",
        " to=functions.$name<|channel|>analysis json<|message|>",
        # gpt-oss itself puts the recipient after the channel, which its template never does.
        *(f"<|channel|>{channel} to=functions.$name{type_}<|message|>" for channel in _CHANNELS for type_ in _TYPES),
    ),
    ("",),
    text_open="<|channel|>final<|message|>",
    between="<|end|><|start|>assistant",
    aside="<|channel|>commentary<|message|>",
)
LLAMA = CallFormat(
    "llama",
    (_LLAMA_CALL,),
    ("}",),
    f"; {_LLAMA_CALL}",
    other_first=(_LLAMA_TYPED, f"<|python_tag|>{_LLAMA_CALL}", f"<|python_tag|>{_LLAMA_TYPED}"),
    other_next=(f"; {_LLAMA_TYPED}", f", {_LLAMA_CALL}", _LLAMA_CALL, _LLAMA_TYPED),
    wrappers=_LLAMA_WRAPPERS,
)
KIMI = CallFormat(
    "kimi",
    (f"<|tool_calls_section_begin|>{_KIMI_CALL}",),
    ("<|tool_call_end|>",),
    _KIMI_CALL,
    "<|tool_calls_section_end|>",
)

FORMATS = {
    format_.name: format_
    for format_ in (
        HERMES,
        GENERIC,
        HARMONY,
        LLAMA,
        KIMI,
        # The bracket belongs to the head, or `[search results](url)` would start a call of `search`.
        CallFormat(
            "pythonic",
            ("[$name(",),
            (")",),
            ", $name(",
            "]",
            replace(_PYTHON, open="", empty=""),
            wrappers=_LLAMA_WRAPPERS,
        ),
        CallFormat("mistral", ("[TOOL_CALLS]$name[ARGS]",), ("",), "[TOOL_CALLS]$name[ARGS]"),
        CallFormat("mistral-nemo", (f"[TOOL_CALLS][{_CALL}",), (', "id": "$id"}', "}"), f", {_CALL}", "]"),
        CallFormat("phi4-mini", (f"<|tool_call|>[{_CALL}",), ("}",), f", {_CALL}", "]<|/tool_call|>"),
        CallFormat("granite3", (f"<|tool_call|>[{_CALL}",), ("}",), f", {_CALL}", "]"),
        CallFormat(
            "hunyuan",
            (f"<tool_calls>[{_CALL}",),
            ("}",),
            f", {_CALL}",
            "]</tool_calls>",
            wrappers=(("<answer>", "</answer>"), ("助手：", "")),
        ),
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
        CallFormat(
            "functiongemma",
            ("<start_function_call>call:$name",),
            ("}<end_function_call>",),
            "<start_function_call>call:$name",
            keyed=Keyed("{", ":", ",", "{", values="quoted", quote="<escape>"),
        ),
        CallFormat("lfm", ("<|tool_call_start|>[$name",), (")",), ", $name", "]<|tool_call_end|>", _PYTHON),
        CallFormat("olmo", ("<function_calls>$name",), (")",), "\n$name", "</function_calls>", _PYTHON),
    )
}


def recognise(learned: CallFormat) -> CallFormat:
    """The named format that `learned` is, if any, since that may know ways of writing which no template shows."""

    def outline(format_: CallFormat) -> tuple[object, ...]:
        return format_.first[0], format_.close[0], format_.end, format_.keyed, format_.text_open, format_.text_close

    for known in FORMATS.values():
        # Llama's templates take one call at a time, or run several together.
        if outline(known) == outline(learned) and (known.next == learned.next or known is LLAMA):
            return known
    return learned


def misspelled(text: str, name: str) -> CallFormat | None:
    """The named format that a template means by `text`, its turn of one call of `name`, whatever it gets wrong."""
    text = "".join(text.split())
    for known in FORMATS.values():
        head = fill(known.first[0], name, 0) + (known.keyed.open if known.keyed else "")
        opening = "".join(opener + closer for opener, closer in known.wrappers if closer)  # Llama 4 leaves it empty
        if text.removeprefix(opening).startswith("".join(head.split())):
            return known
    return None
