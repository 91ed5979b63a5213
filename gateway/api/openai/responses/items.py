"""Reads the input and output items of Responses as a conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gateway import exact_json
from gateway.api import wire
from gateway.api.openai.common import as_text, custom_arguments
from gateway.api.openai.responses import summary, tools
from gateway.api.parsing.content import ROLES, Content
from gateway.api.parsing.options import Thinking
from gateway.api.parsing.tools import Offer
from gateway.api.wire import WireModel
from gateway.errors import InvalidRequest, Unsupported
from gateway.types import Call, Effort, Message, Omission, Tool, qualified

_BUILTIN_CALLS = {f"{kind}_call": kind for kind in tools.ARGUMENTS}
_CALLS = ("function_call", "custom_tool_call", *_BUILTIN_CALLS)
_RESULTS = ("tool_search_output", *(f"{call}_output" for call in _CALLS if call != "tool_search_call"))


class Item(WireModel):
    """An entry of `input`. Its other fields depend on its kind."""

    type: str = ""
    id: str = ""
    role: str = ""

    @property
    def kind(self) -> str:
        """The item's type, which a message or a reference may leave out."""
        return self.type or ("item_reference" if self.id and not self.role else "message")


class _Called(WireModel):
    """The fields by which a call or its result names the call and the tool."""

    call_id: str = ""
    name: str = ""
    namespace: str | None = None


class _Listing(WireModel):
    """An item that brings tools in."""

    tools: list[dict[str, Any]]


@dataclass
class Conversation:
    """The messages that items amount to, with the tools and the effort that those items set."""

    messages: list[Message] = field(default_factory=list)
    loaded: list[Tool] = field(default_factory=list)
    """The tools that its items bring in."""
    hosted: list[str] = field(default_factory=list)
    """The kinds of the hosted tools that its items bring in."""
    omitted: list[Omission] = field(default_factory=list)
    effort: Effort | None = None

    def add(self, items: Sequence[Item]) -> "Conversation":
        """Adds items, and returns itself. Reasoning, text and calls that follow each other are one assistant turn."""
        start = len(self.messages)
        for index, item in enumerate(items):
            if new := self._to_message(item, f"input[{index}]"):
                last = self.messages[-1] if len(self.messages) > start else None
                if last and last.role == new.role == "assistant" and not (last.text and new.text):
                    self.messages[-1] = _joined(last, new)
                else:
                    self.messages.append(new)
        silent = [message for message in self.messages if _is_silent(message)]
        self.omitted += (omission for message in silent for omission in message.omitted)
        self.omitted += (Omission("reasoning") for message in silent if message.reasoning)
        self.messages = [message for message in self.messages if not _is_silent(message)]
        return self

    def _to_message(self, item: Item, param: str) -> Message | None:
        """Returns an item's message, or None for an item that only changes settings or is left out."""
        fields, content = item.extra, Content()
        match item.kind:
            case "message":
                if (item.role or "user") not in ROLES:
                    raise InvalidRequest(f"{param}.role: Input should be one of {', '.join(ROLES)}", f"{param}.role")
                return content.add(fields.get("content"), f"{param}.content").to_message(ROLES[item.role or "user"])
            case "agent_message":
                content.texts.append(f"Message from {fields.get('author')} to {fields.get('recipient')}:")
                return content.add(fields.get("content"), f"{param}.content").to_message("user")
            case "reasoning":
                for name in ("content", "summary"):
                    content.add_thought(fields.get(name), f"{param}.{name}")
                if fields.get("encrypted_content") and not any(content.thoughts):
                    content.omitted.append(Omission("reasoning"))
                return content.to_message("assistant")
            case kind if kind in _CALLS:
                return Message("assistant", "", (_to_call(item, param),))
            case kind if kind in _RESULTS:
                return self._result(item, param)
            case "additional_tools":
                names = tuple(tool.name for tool in self._load(item, param).tools)
                self.messages[-1:] = [replace(m, found_tools=m.found_tools + names) for m in self.messages[-1:]]
            case "configuration_update":
                if "tools" in fields or "text" in fields:
                    raise Unsupported(f"{param}: this server takes tools and text only in the request itself.", param)
                self.effort = wire.validate(Thinking, fields.get("reasoning", {}), param).effort or self.effort
            case "compaction_trigger":
                raise InvalidRequest(f"{param}: a compaction_trigger must be the last item.", param)
            case _ if (text := summary.unpack(fields.get("encrypted_content"))) is not None:
                return Message("user", summary.LEAD + text)
            case _:
                return self._unknown(item, param)
        return None

    def _result(self, item: Item, param: str) -> Message:
        called, content = wire.validate(_Called, item.extra, param), Content()
        if item.kind == "tool_search_output":
            content.found_tools = [tool.name for tool in self._load(item, param).tools]
            found = ", ".join(content.found_tools)
            content.texts.append(f"These tools can now be called: {found}" if found else "No tool was found.")
        elif item.kind == "apply_patch_call_output":
            content.texts.append(f"The patch has {item.extra.get('status', 'completed')}.")
        content.add_result(item.extra.get("output"), f"{param}.output")
        return content.to_message("tool", call_id=called.call_id or item.id, name=called.name or None)

    def _load(self, item: Item, param: str) -> Offer:
        listing = wire.validate(_Listing, {"tools": []} | item.extra, param)
        offer = tools.read(exact_json.rounded(listing.tools), f"{param}.tools")
        self.loaded += offer.tools
        self.hosted += offer.hosted
        return offer

    def _unknown(self, item: Item, param: str) -> Message | None:
        """Returns any text of an unknown item. A hosted tool's work is reported even so, as its call is not shown."""
        content = Content()
        for name in ("text", "content", "output", "message"):
            if isinstance(item.extra.get(name), str | list):
                content.add_result(item.extra[name] or "", f"{param}.{name}")
        if not content.text or item.kind.endswith("_call"):
            self.omitted.append(Omission("items", item.kind))
        self.omitted += content.omitted
        message = Message(ROLES.get(item.role, "user"), content.text, pictures=tuple(content.images))
        return message if content.text else None


def _to_call(item: Item, param: str) -> Call:
    called, fields = wire.validate(_Called, item.extra, param), item.extra
    if kind := _BUILTIN_CALLS.get(item.kind):
        return Call(called.call_id or item.id, kind, as_text(tools.written_arguments(kind, fields)))
    if item.kind == "function_call":
        text = as_text(fields.get("arguments", ""))
    else:
        text = custom_arguments(as_text(fields.get("input", "")))
    return Call(called.call_id, qualified(called.namespace, called.name), text)


def _joined(first: Message, second: Message) -> Message:
    return replace(
        first,
        text=first.text + second.text,
        calls=first.calls + second.calls,
        reasoning="\n".join(filter(None, (first.reasoning, second.reasoning))),
        omitted=first.omitted + second.omitted,
        pictures=first.pictures + second.pictures,
        found_tools=first.found_tools + second.found_tools,
    )


def _is_silent(message: Message) -> bool:
    return message.role == "assistant" and not (message.text or message.calls)
