"""Fits a conversation to what a template can take, so that nothing in it is lost."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal

from gateway.prompt.pairing import paired
from gateway.types import Call, Message, Tool
from grammars.formats import CallFormat
from grammars.formats.writing import write_calls

Entry = dict[str, Any]


@dataclass(frozen=True)
class Style:
    """What a template needs done for it. `probing` finds out."""

    tools: Literal["argument", "system field", "written"] = "argument"
    string_arguments: bool = False
    null_content: bool = False
    short_ids: bool = False
    one_call_each: bool = False
    text_beside_calls: Literal["kept", "apart", "written"] = "kept"
    written_calls: bool = False
    written_results: bool = False
    no_system: bool = False
    no_late_system: bool = False
    alternating: bool = False

    def plainest(self) -> "Style":
        """Only user and assistant text in turn, which every template takes."""
        return Style(
            "written",
            written_calls=True,
            written_results=True,
            no_system=self.no_system,
            no_late_system=True,
            alternating=True,
        )


def arrange(
    messages: Sequence[Message], tools: Sequence[Tool], style: Style, format_: CallFormat, protect: Callable[[Any], Any]
) -> tuple[list[Entry], list[Entry]]:
    """The template's `messages` and `tools`. All client text passes `protect`; the markup written here does not."""
    if style.text_beside_calls == "written" and any(message.text and message.calls for message in messages):
        style = replace(style, written_calls=True, written_results=True)
    offer = protect([_tool(tool) for tool in tools])
    chat = [entry for message in _exchanges(messages, style) for entry in _entries(message, style, format_, protect)]
    count = next((index for index, entry in enumerate(chat) if entry["role"] != "system"), len(chat))
    rules = [entry["content"] for entry in chat[:count]]
    if offer and style.tools == "written":
        rules.append(_tool_prompt(offer, format_))
    system: Entry = {"role": "user" if style.no_system else "system", "content": "\n\n".join(filter(None, rules))}
    if offer and style.tools == "system field":
        system["tools"] = json.dumps([tool["function"] for tool in offer], ensure_ascii=False)
    late = "user" if style.no_system or style.no_late_system else "system"
    chat = [entry | {"role": late} if entry["role"] == "system" else entry for entry in chat[count:]]
    if style.alternating and not style.no_system and (not chat or chat[0]["role"] != "user"):
        chat.insert(0, {"role": "user", "content": ""})
    if system["content"] or "tools" in system or not chat or (style.no_system and chat[0]["role"] != "user"):
        chat.insert(0, system)
    return _alternate(chat) if style.alternating else chat, offer if style.tools == "argument" else []


def _exchanges(messages: Sequence[Message], style: Style) -> Iterator[Message]:
    """Each message, and then the results of its calls in their order."""
    for number, (message, results) in enumerate(paired(messages)):
        if not message.calls:
            yield message
            continue
        calls = [replace(call, id=_id(call, f"{number}.{index}", style)) for index, call in enumerate(message.calls)]
        answers = [
            [replace(r, call_id=call.id, name=call.name) for r in rs] for call, rs in zip(calls, results, strict=True)
        ]
        if style.one_call_each and len(calls) > 1:
            for index, (call, own) in enumerate(zip(calls, answers, strict=True)):
                yield replace(message, calls=(call,)) if index == 0 else Message("assistant", "", (call,))
                yield from own
        else:
            yield replace(message, calls=tuple(calls))
            yield from (result for own in answers for result in own)


def _id(call: Call, place: str, style: Style) -> str:
    return call.id if call.id and not style.short_ids else hashlib.sha256(place.encode()).hexdigest()[:9]


def _entries(message: Message, style: Style, format_: CallFormat, protect: Callable[[Any], Any]) -> Iterator[Entry]:
    reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
    optional = {"tool_call_id": message.call_id, "name": message.name, **reasoning}
    entry: Entry = protect({"role": message.role, "content": message.text} | {k: v for k, v in optional.items() if v})
    if message.role == "tool" and style.written_results:
        entry = {"role": "user", "content": f"<tool_response>\n{entry['content']}\n</tool_response>"}
    calls = [(protect(call.id), protect(call.name), protect(_arguments(call))) for call in message.calls]
    if calls and style.written_calls:
        written = write_calls(format_, [(name, arguments) for _, name, arguments in calls])
        entry["content"] = f"{entry['content']}\n{written.lstrip()}" if entry["content"] else written
    elif calls:
        if style.text_beside_calls == "apart" and entry["content"]:
            yield {"role": "assistant", "content": entry["content"]}
            entry["content"] = ""
        entry["content"] = entry["content"] or (None if style.null_content else "")
        dump = (lambda value: json.dumps(value, ensure_ascii=False)) if style.string_arguments else dict
        entry["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": dump(arguments)}}
            for id_, name, arguments in calls
        ]
    yield entry


def _alternate(chat: list[Entry]) -> list[Entry]:
    merged = []
    for _, run in groupby(chat, lambda e: id(e) if e["role"] == "tool" or "tool_calls" in e else e["role"]):
        first, *others = entries = list(run)
        merged.append(
            first | {"content": "\n\n".join(filter(None, (e["content"] for e in entries)))} if others else first
        )
    return merged


def _tool(tool: Tool) -> Entry:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    function = {"name": tool.name, "description": tool.description or "", "parameters": parameters}
    return {"type": "function", "function": function}


def _tool_prompt(offer: list[Entry], format_: CallFormat) -> str:
    listing = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in offer)
    example = write_calls(format_, [("tool_name", {"argument": "value"})]).strip()
    return (
        f"You can call these tools:\n{listing}\n\nTo call a tool, write exactly this form:\n{example}\n"
        "The result comes in the next message. If no tool is needed, answer directly."
    )


def _arguments(call: Call) -> dict[str, Any]:
    """Templates need an object. Anything else that a client kept in its history is shown inside one."""
    try:
        value = json.loads(call.arguments.strip() or "{}")
        json.dumps(value, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": call.arguments}
