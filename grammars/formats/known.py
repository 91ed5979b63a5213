"""Formats by name, for `format:` in models.yaml and for templates that do not show how a call is written."""

from dataclasses import replace
from functools import partial
from typing import Any

from grammars.formats import CallFormat, Keyed
from grammars.formats.rendering import fill

NAMED_ID = "functions.$name:$index"
"""The form of a call id that names its tool. Such a model copies the form of the ids in its history."""
_CALL = '{"name": "$name", "arguments": '
_DSML_KEY = '\n<｜DSML｜ parameter name="'
_LLAMA_CALL = '{"name": "$name", "parameters": '
_LLAMA_TYPED = '{"type": "function", "name": "$name", "parameters": '
_LLAMA_WRAPPERS = (("<|python_tag|>", ""), ("<|python_start|>", "<|python_end|>"))
_HUNYUAN_WRAPPERS = (("<answer>", "</answer>"), ("助手：", ""))
_PYTHON = Keyed(open="(", before_value="=", separator=", ", empty="(", values="python")
_PYTHON_OPENED = replace(_PYTHON, open="", empty="")
"""Python's arguments, for a head that ends with their opening bracket."""
_GEMMA = Keyed(open="{", before_value=":", separator=",", empty="{", values="quoted", quote='<|"|>')
_GEMMA_ESCAPED = replace(_GEMMA, quote="<escape>")
_CHANNELS = ("commentary", "analysis")
_TYPES = (" <|constrain|>json", "<|constrain|>json", " json", " code", "")


def _repeated(name: str, *, head: str, close: str, start: str = "", separator: str = "", **fields: Any) -> CallFormat:
    """Returns a format in which every call is `head`, its arguments and `close`.

    `start` stands before the first call, and `separator` between two. `fields` are those of `CallFormat`.
    """
    return CallFormat(name, first=(start + head,), close=(close,), next=separator + head, **fields)


def _tags(*, key: str, value: str, close: str, lead: str = "") -> Keyed:
    """Returns the markup of arguments that are each `key`, a name, `value`, raw text or JSON, and `close`.

    `lead` follows the tool's name, with or without arguments.
    """
    return Keyed(open=lead + key, separator=key, empty=lead, before_value=value, before_string=value, after_value=close)


_GLM = _tags(key="<arg_key>", value="</arg_key><arg_value>", close="</arg_value>")
HERMES = _repeated("hermes", head=f"<tool_call>\n{_CALL}", close="}\n</tool_call>", separator="\n")
GENERIC = replace(HERMES, name="generic")
HARMONY = CallFormat(
    "harmony",
    first=(
        " to=functions.$name<|channel|>commentary json<|message|>",
        " to=functions.$name<|channel|>commentary <|constrain|>json<|message|>",
        " to=functions.$name<|channel|>analysis json<|message|>",
        # gpt-oss itself puts the recipient after the channel, which its template never does.
        *(f"<|channel|>{channel} to=functions.$name{type_}<|message|>" for channel in _CHANNELS for type_ in _TYPES),
    ),
    close=("",),
    text_open="<|channel|>final<|message|>",
    between="<|end|><|start|>assistant",
    aside="<|channel|>commentary<|message|>",
)
LLAMA = CallFormat(
    "llama",
    first=(_LLAMA_CALL,),
    close=("}",),
    next=f"; {_LLAMA_CALL}",
    other_first=(_LLAMA_TYPED, f"<|python_tag|>{_LLAMA_CALL}", f"<|python_tag|>{_LLAMA_TYPED}"),
    other_next=(f"; {_LLAMA_TYPED}", f", {_LLAMA_CALL}", _LLAMA_CALL, _LLAMA_TYPED),
    wrappers=_LLAMA_WRAPPERS,
)
_json_array = partial(_repeated, head=_CALL, close="}", separator=", ", end="]")
_python_calls = partial(_repeated, head="$name", close=")", separator=", ", keyed=_PYTHON)
_deepseek = partial(_repeated, start="<｜tool▁calls▁begin｜>", end="<｜tool▁calls▁end｜>")

_KNOWN = (
    HERMES,
    GENERIC,
    HARMONY,
    LLAMA,
    _repeated(
        "kimi",
        start="<|tool_calls_section_begin|>",
        head=f"<|tool_call_begin|>{NAMED_ID}<|tool_call_argument_begin|>",
        close="<|tool_call_end|>",
        end="<|tool_calls_section_end|>",
    ),
    # The bracket belongs to the head, or `[search results](url)` would start a call of `search`.
    _python_calls("pythonic", start="[", head="$name(", end="]", keyed=_PYTHON_OPENED, wrappers=_LLAMA_WRAPPERS),
    _repeated("mistral", head="[TOOL_CALLS]$name[ARGS]", close=""),
    replace(_json_array("mistral-nemo", start="[TOOL_CALLS]["), close=(', "id": "$id"}', "}")),
    _json_array("phi4-mini", start="<|tool_call|>[", end="]<|/tool_call|>"),
    _json_array("granite3", start="<|tool_call|>["),
    _json_array("hunyuan", start="<tool_calls>[", end="]</tool_calls>", wrappers=_HUNYUAN_WRAPPERS),
    _deepseek(
        "deepseek-v3",
        head="<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n",
        close="\n```<｜tool▁call▁end｜>",
        separator="\n",
    ),
    _deepseek("deepseek-v3.1", head="<｜tool▁call▁begin｜>$name<｜tool▁sep｜>", close="<｜tool▁call▁end｜>"),
    _repeated(
        "deepseek-v4",
        start="\n\n<｜DSML｜ calls>",
        head='\n<｜DSML｜ invoke name="$name',
        close="\n</｜DSML｜ invoke>",
        end="\n</｜DSML｜ calls>",
        keyed=Keyed(
            open=f'">{_DSML_KEY}',
            before_value='" string="false">',
            separator=_DSML_KEY,
            empty='">\n',
            after_value="</｜DSML｜ parameter>",
            before_string='" string="true">',
        ),
    ),
    _repeated(
        "qwen3-coder",
        head="<tool_call>\n<function=$name",
        close="\n</function>\n</tool_call>",
        separator="\n",
        keyed=_tags(key="\n<parameter=", value=">\n", close="\n</parameter>", lead=">"),
    ),
    _repeated("glm", head="<tool_call>$name", close="</tool_call>", keyed=_GLM),
    _repeated("gemma4", head="<|tool_call>call:$name", close="}<tool_call|>", keyed=_GEMMA),
    _repeated(
        "functiongemma", head="<start_function_call>call:$name", close="}<end_function_call>", keyed=_GEMMA_ESCAPED
    ),
    _python_calls("lfm", start="<|tool_call_start|>[", end="]<|tool_call_end|>"),
    _python_calls("olmo", start="<function_calls>", separator="\n", end="</function_calls>"),
)
FORMATS = {format_.name: format_ for format_ in _KNOWN}


def recognise(learned: CallFormat) -> CallFormat:
    """Returns the named format that `learned` is, or else `learned`. A name may know more than a template shows."""

    def main_markup(format_: CallFormat) -> tuple[object, ...]:
        return format_.first[0], format_.close[0], format_.end, format_.keyed, format_.text_open, format_.text_close

    for known in FORMATS.values():
        # Llama's templates take one call at a time, or run several together.
        if main_markup(known) == main_markup(learned) and (known.next == learned.next or known is LLAMA):
            return known
    return learned


def format_meant_by(text: str, name: str) -> CallFormat | None:
    """Returns the named format that a faulty template means by `text`, its turn of one call of `name`, if any."""
    text = "".join(text.split())
    for known in FORMATS.values():
        head = fill(known.first[0], name, 0) + (known.keyed.open if known.keyed else "")
        opening = "".join(opener + closer for opener, closer in known.wrappers if closer)  # Llama 4 leaves it empty
        if text.removeprefix(opening).startswith("".join(head.split())):
            return known
    return None
