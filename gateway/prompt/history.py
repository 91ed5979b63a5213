"""Fits a conversation to what a template can take, so that nothing in it is lost."""

import hashlib
import json
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from typing import Any, Literal

from gateway.prompt.images import MARK
from gateway.prompt.pairing import paired
from gateway.prompt.template import Template, TemplateRefusal
from gateway.prompt.tools import function, tool_prompt
from gateway.types import Call, ImageRef, Message, Tool
from grammars.formats import NAME, CallFormat
from grammars.formats.known import NAMED_ID
from grammars.formats.writing import fill, write_calls

Entry = dict[str, Any]
_ASIDE = "surecall_aside"


@dataclass(frozen=True)
class TemplateQuirks:
    """What a template needs done for it. `probing` finds out."""

    tools: Literal["argument", "flat", "system field", "written"] = "argument"
    shown_keywords: frozenset[str] | None = None
    """Those of a schema that it shows. None stands for all."""
    image: str = ""
    """The markup that it writes for an image."""
    content_parts: bool = False
    needs_system: bool = False
    needs_reasoning: bool = False
    string_arguments: bool = False
    null_content: bool = False
    ids: Literal["client", "short", "named"] = "client"
    one_call_each: bool = False
    text_beside_calls: Literal["kept", "aside", "apart", "written"] = "kept"
    written_calls: bool = False
    written_results: bool = False
    no_system: bool = False
    no_late_system: bool = False
    alternating: bool = False

    def plainest(self) -> "TemplateQuirks":
        """Only user and assistant text in turn, which every template takes."""
        return TemplateQuirks(
            "written",
            written_calls=True,
            written_results=True,
            image=self.image,
            content_parts=self.content_parts,
            needs_reasoning=self.needs_reasoning,
            no_system=self.no_system,
            no_late_system=True,
            alternating=True,
        )


@dataclass(frozen=True)
class Arranged:
    """The template's `messages` and `tools`."""

    chat: list[Entry]
    tools: list[Entry]
    format: CallFormat
    pictures: list[ImageRef]
    """In the order of the prompt."""

    def render(self, template: Template, generate: bool = True, /, **variables: Any) -> str:
        rendered = template.render(self.chat, self.tools, generate, **variables)
        return self._with_asides(rendered) if any(_ASIDE in entry for entry in self.chat) else rendered

    def _with_asides(self, rendered: str) -> str:
        """Puts each text that came before a call into a message of its own, which the template has no way to write."""
        format_, asides = self.format, [entry.get(_ASIDE) for entry in self.chat if "tool_calls" in entry]
        header = format_.between[format_.between.rfind("<") :]
        stem = format_.first[0].partition(NAME)[0]
        start, *calls = rendered.split(header + stem)
        if len(calls) != len(asides):
            raise TemplateRefusal("it does not give each call a message")
        leads = (f"{format_.aside}{aside}{format_.between}" if aside else "" for aside in asides)
        return start + "".join(header + lead + stem + call for lead, call in zip(leads, calls, strict=True))


def arrange(
    messages: Sequence[Message],
    tools: Sequence[Tool],
    style: TemplateQuirks,
    format_: CallFormat,
    protect: Callable[[Any], Any],
) -> Arranged:
    """All client text passes `protect`; the markup written here does not."""
    if style.text_beside_calls == "written" and any(message.text and message.calls for message in messages):
        style = replace(style, written_calls=True, written_results=True)
    offer = protect([function(tool, None if style.tools == "written" else style.shown_keywords) for tool in tools])
    chat: list[Entry] = []
    earlier = 0
    for message in _exchanges(messages, style):
        chat += _entries(message, style, format_, protect, earlier)
        earlier += len(message.calls)
    leading = next((index for index, entry in enumerate(chat) if entry["role"] != "system"), len(chat))
    rules = [entry["content"] for entry in chat[:leading]]
    if offer and style.tools == "written":
        rules.append(tool_prompt(offer, format_))
    system: Entry = {"role": "user" if style.no_system else "system", "content": "\n\n".join(filter(None, rules))}
    if offer and style.tools == "system field":
        system["tools"] = json.dumps(offer, ensure_ascii=False)
    late = "user" if style.no_system or style.no_late_system else "system"
    chat = [entry | {"role": late} if entry["role"] == "system" else entry for entry in chat[leading:]]
    if style.alternating and not style.no_system and (not chat or chat[0]["role"] != "user"):
        chat.insert(0, {"role": "user", "content": ""})
    if (
        system["content"]
        or "tools" in system
        or (offer and style.needs_system)
        or not chat
        or (style.no_system and chat[0]["role"] != "user")
    ):
        chat.insert(0, system)
    if style.tools != "flat":
        offer = [{"type": "function", "function": tool} for tool in offer if style.tools == "argument"]
    chat = _alternate(chat) if style.alternating else chat
    pictures = {picture.mark: picture for message in messages for picture in message.pictures}
    if not (pictures or style.content_parts):
        return Arranged(chat, offer, format_, [])
    shown = [pictures[mark] for entry in chat for mark in MARK.findall(entry["content"] or "") if mark in pictures]
    return Arranged([_with_parts(entry, pictures, style) for entry in chat], offer, format_, shown)


def _with_parts(entry: Entry, marks: Container[str], style: TemplateQuirks) -> Entry:
    """Most templates take images only from the user. Elsewhere, as in a tool's result, we write their markup."""
    pieces = list(filter(None, MARK.split(entry["content"] or "")))
    has_images = any(piece in marks for piece in pieces)
    if style.content_parts or (has_images and entry["role"] == "user"):
        # The line ends that join a message's parts are ours, and the template spaces an image as it was trained.
        texts = (piece.strip("\n") if has_images else piece for piece in pieces)
        return entry | {
            "content": [{"type": "image"} if t in marks else {"type": "text", "text": t} for t in texts if t]
        }
    return entry | {"content": "".join(style.image if p in marks else p for p in pieces)} if has_images else entry


def _exchanges(messages: Sequence[Message], style: TemplateQuirks) -> Iterator[Message]:
    """Each message, and then the results of its calls in their order."""
    numbers = count()
    for message, results in paired(messages):
        if not message.calls:
            yield message
            continue
        calls = [replace(call, id=_id(call, next(numbers), style)) for call in message.calls]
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


def _id(call: Call, number: int, style: TemplateQuirks) -> str:
    if style.ids == "named":
        return fill(NAMED_ID, call.name, number)
    return call.id if call.id and style.ids == "client" else hashlib.sha256(b"%d" % number).hexdigest()[:9]


def _entries(
    message: Message, style: TemplateQuirks, format_: CallFormat, protect: Callable[[Any], Any], earlier: int
) -> Iterator[Entry]:
    reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
    optional = {"tool_call_id": message.call_id, "name": message.name, **reasoning}
    entry: Entry = protect({"role": message.role, "content": message.text} | {k: v for k, v in optional.items() if v})
    if message.role == "assistant" and style.needs_reasoning:
        entry.setdefault("reasoning_content", "")
    if message.role == "tool" and style.written_results:
        entry = {"role": "user", "content": f"<tool_response>\n{entry['content']}\n</tool_response>"}
    calls = [(protect(call.id), protect(call.name), protect(_arguments(call))) for call in message.calls]
    if calls and style.written_calls:
        written = write_calls(format_, [(name, arguments) for _, name, arguments in calls], earlier)
        entry["content"] = f"{entry['content']}\n{written.lstrip()}" if entry["content"] else written
    elif calls:
        if style.text_beside_calls == "apart" and entry["content"]:
            yield {"role": "assistant", "content": entry["content"]}
            entry["content"] = ""
        elif style.text_beside_calls == "aside" and entry["content"]:
            entry |= {_ASIDE: entry["content"], "content": ""}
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


def _arguments(call: Call) -> dict[str, Any]:
    """Templates need an object. Anything else that a client kept in its history is shown inside one."""
    try:
        value = json.loads(call.arguments.strip() or "{}")
        json.dumps(value, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": call.arguments}
