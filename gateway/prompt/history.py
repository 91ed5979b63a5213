"""Fits a conversation to what a template can take, so that nothing in it is lost."""

import hashlib
import json
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from typing import Any, Literal

from gateway.prompt import decimals
from gateway.prompt.images import MARK
from gateway.prompt.layout import hidden_turns
from gateway.prompt.pairing import pair_results
from gateway.prompt.template import Entry, Template, TemplateRefusal
from gateway.prompt.tools import function, tool_prompt
from gateway.types import Call, ImageRef, Message, Tool
from grammars.formats import NAME, CallFormat
from grammars.formats.known import NAMED_ID
from grammars.formats.rendering import fill, write_calls

Protect = Callable[[Any], Any]
"""A function that keeps a client's text from being read as control tokens, as `PromptTokenizer.protect` does."""

_ASIDE = "surecall_aside"
_read_arguments = json.JSONDecoder(parse_float=decimals.carried).decode


@dataclass(frozen=True, kw_only=True)
class TemplateQuirks:
    """The workarounds that a chat template needs to show a whole conversation. `probing` finds them."""

    tools: Literal["argument", "flat", "system field", "written"] = "argument"
    """Where the tools go: in `tools` with or without their `function` wrapper, or in the system message."""
    shown_keywords: frozenset[str] | None = None
    """The schema keywords that the template shows. None stands for all."""
    image: str = ""
    """The markup that the template writes for an image."""
    reply_open: str = ""
    """The markup that starts every reply, and that the template leaves for `Prompter` to end the prompt with."""
    content_parts: bool = False
    needs_system: bool = False
    needs_reasoning: bool = False
    string_arguments: bool = False
    null_content: bool = False
    ids: Literal["client", "short", "named"] = "client"
    one_call_each: bool = False
    text_beside_calls: Literal["kept", "aside", "apart", "written"] = "kept"
    written_calls: bool = False
    """Whether the gateway writes calls into a message's text. `written_results` says the same of results."""
    written_results: bool = False
    no_system: bool = False
    no_late_system: bool = False
    rewrites_for_user: bool = False
    """Whether a reply and a user's next message make the template write the history otherwise."""
    hidden_turn: hidden_turns.TurnMarkup | None = None
    """The markup for a system message after a result, if a user's message there would change the history."""
    alternating: bool = False

    def plainest(self) -> "TemplateQuirks":
        """Returns the quirks that leave only user and assistant text in turn, which every template takes."""
        return TemplateQuirks(
            tools="written",
            written_calls=True,
            written_results=True,
            image=self.image,
            content_parts=self.content_parts,
            needs_reasoning=self.needs_reasoning,
            no_system=self.no_system,
            no_late_system=True,
            alternating=True,
        )


@dataclass(frozen=True, kw_only=True)
class Arranged:
    """A conversation as a template's `messages` and `tools`."""

    chat: list[Entry]
    tools: list[Entry]
    format: CallFormat
    images: list[ImageRef]
    """The images, in the order of the prompt."""
    hidden: list[str]
    hidden_turn: hidden_turns.TurnMarkup | None

    def render(self, template: Template, generate: bool = True, /, **variables: Any) -> str:
        rendered = template.render(self.chat, self.tools, generate, **variables)
        if self.hidden and self.hidden_turn:
            rendered = hidden_turns.reveal(rendered, self.hidden, self.hidden_turn)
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
    quirks: TemplateQuirks,
    format_: CallFormat,
    protect: Protect,
    note: str = "",
) -> Arranged:
    """Returns the conversation, ended with any `note`, in the form that a template with these quirks takes.

    All client text passes `protect`. The markup that is written here does not.
    """
    if quirks.text_beside_calls == "written" and any(message.text and message.calls for message in messages):
        quirks = replace(quirks, written_calls=True, written_results=True)
    offer = protect([function(tool, None if quirks.tools == "written" else quirks.shown_keywords) for tool in tools])
    chat: list[Entry] = []
    earlier = 0
    ordered = [*_in_call_order(messages, quirks)]
    if note:
        ordered[-1:] = _with_note(ordered[-1], note)
    for message in ordered:
        chat += _entries(message, quirks, format_, protect, earlier)
        earlier += len(message.calls)
    leading = next((index for index, entry in enumerate(chat) if entry["role"] != "system"), len(chat))
    rules = [entry["content"] for entry in chat[:leading]]
    if offer and quirks.tools == "written":
        rules.append(tool_prompt(offer, format_))
    system: Entry = {"role": "user" if quirks.no_system else "system", "content": "\n\n".join(filter(None, rules))}
    if offer and quirks.tools == "system field":
        system["tools"] = json.dumps(offer, ensure_ascii=False)
    late = "user" if quirks.no_system or quirks.no_late_system else "system"
    chat = [entry for entry in chat[leading:] if entry["role"] != "system" or entry["content"]]
    chat, hidden = hidden_turns.hide(chat) if quirks.hidden_turn else (chat, [])
    chat = [entry | {"role": late} if entry["role"] == "system" else entry for entry in chat]
    opens_with_user = bool(chat) and chat[0]["role"] == "user"
    if quirks.alternating and not quirks.no_system and not opens_with_user:
        chat.insert(0, {"role": "user", "content": ""})
    needed_if_empty = not chat or (offer and quirks.needs_system) or (quirks.no_system and not opens_with_user)
    if system["content"] or "tools" in system or needed_if_empty:
        chat.insert(0, system)
    if quirks.tools != "flat":
        offer = [{"type": "function", "function": tool} for tool in offer if quirks.tools == "argument"]
    chat = _alternate(chat) if quirks.alternating else chat
    images = {image.mark: image for message in messages for image in message.pictures}
    shown = []
    if images or quirks.content_parts:
        shown = [images[mark] for entry in chat for mark in MARK.findall(entry["content"] or "") if mark in images]
        chat = [_with_parts(entry, images, quirks) for entry in chat]
    return Arranged(chat=chat, tools=offer, format=format_, images=shown, hidden=hidden, hidden_turn=quirks.hidden_turn)


def _with_note(last: Message, note: str) -> list[Message]:
    """Returns the last message with a note. A small model would take a message of its own for the one to answer."""
    if last.role == "assistant":
        return [last, Message("system", note)]
    return [replace(last, text=f"{last.text}\n\n{note}")]


def _with_parts(entry: Entry, marks: Container[str], quirks: TemplateQuirks) -> Entry:
    """Returns `entry` with its images' marks as content parts, or else as the template's markup.

    Most templates take images only from the user, and not in a tool's result.
    """
    pieces = list(filter(None, MARK.split(entry["content"] or "")))
    has_images = any(piece in marks for piece in pieces)
    if quirks.content_parts or (has_images and entry["role"] == "user"):
        # The line ends that join a message's parts are ours, and the template spaces an image as it was trained.
        texts = (piece.strip("\n") if has_images else piece for piece in pieces)
        parts = [{"type": "image"} if text in marks else {"type": "text", "text": text} for text in texts if text]
        return entry | {"content": parts}
    return entry | {"content": "".join(quirks.image if p in marks else p for p in pieces)} if has_images else entry


def _in_call_order(messages: Sequence[Message], quirks: TemplateQuirks) -> Iterator[Message]:
    """Yields each message, and then the results of its calls in their order."""
    numbers = count()
    for index, results in pair_results(messages).items():
        message = messages[index]
        if not message.calls:
            yield message
            continue
        calls = tuple(replace(call, id=_id(call, next(numbers), quirks)) for call in message.calls)
        size = 1 if quirks.one_call_each else len(calls)
        for start in range(0, len(calls), size):
            group = slice(start, start + size)
            yield replace(message, calls=calls[group]) if start == 0 else Message("assistant", "", calls[group])
            for call, own in zip(calls[group], results[group], strict=True):
                for at in own:
                    yield replace(messages[at], call_id=call.id, name=call.name)


def _id(call: Call, number: int, quirks: TemplateQuirks) -> str:
    if quirks.ids == "named":
        return fill(NAMED_ID, call.name, number)
    return call.id if call.id and quirks.ids == "client" else hashlib.sha256(b"%d" % number).hexdigest()[:9]


def _entries(
    message: Message, quirks: TemplateQuirks, format_: CallFormat, protect: Protect, earlier: int
) -> Iterator[Entry]:
    """Yields a message as the template takes it. `earlier` is the number of calls before it."""
    reasoning = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
    optional = {"tool_call_id": message.call_id, "name": message.name, **reasoning}
    entry: Entry = protect({"role": message.role, "content": message.text} | {k: v for k, v in optional.items() if v})
    if message.role == "assistant" and quirks.needs_reasoning:
        entry.setdefault("reasoning_content", "")
    if message.role == "tool" and quirks.written_results:
        entry = {"role": "user", "content": f"<tool_response>\n{entry['content']}\n</tool_response>"}
    calls = [(protect(call.id), protect(call.name), protect(_arguments(call))) for call in message.calls]
    if calls and quirks.written_calls:
        written = write_calls(format_, [(name, arguments) for _, name, arguments in calls], earlier)
        entry["content"] = f"{entry['content']}\n{written.lstrip()}" if entry["content"] else written
    elif calls:
        if quirks.text_beside_calls == "apart" and entry["content"]:
            yield {"role": "assistant", "content": entry["content"]}
            entry["content"] = ""
        elif quirks.text_beside_calls == "aside" and entry["content"]:
            entry |= {_ASIDE: entry["content"], "content": ""}
        entry["content"] = entry["content"] or (None if quirks.null_content else "")
        dump = (lambda value: json.dumps(value, ensure_ascii=False)) if quirks.string_arguments else dict
        entry["tool_calls"] = [
            {"id": id_, "type": "function", "function": {"name": name, "arguments": dump(arguments)}}
            for id_, name, arguments in calls
        ]
    yield entry


def _alternate(chat: list[Entry]) -> list[Entry]:
    """Returns `chat` with each run of texts from one role joined. Calls and results stay apart."""
    merged: list[Entry] = []
    for role, run in groupby(chat, lambda entry: "tool" if "tool_calls" in entry else entry["role"]):
        entries = list(run)
        if role != "tool" and len(entries) > 1:
            entries = [entries[0] | {"content": "\n\n".join(entry["content"] for entry in entries if entry["content"])}]
        merged += entries
    return merged


def _arguments(call: Call) -> dict[str, Any]:
    """Returns a call's arguments as the object that templates need. Anything else is shown inside one."""
    try:
        value = _read_arguments(call.arguments.strip() or "{}")
        if "\\u" in call.arguments:
            json.dumps(value, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": call.arguments}
