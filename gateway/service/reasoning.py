"""Gives a model back the reasoning behind its earlier calls, where the client has dropped it.

A turn's reasoning is kept under two names for each of its calls. Both are hashes of the model's weights, the tool's
name and the arguments, so another model or an edited call finds nothing. They differ in what else they hold:

    the start of the call's id         finds it whatever has become of the conversation before it
    the conversation before the turn   finds it for a client that drops ids, or makes up its own

What is kept starts with a line that names the turn, since two turns may think the same.
"""

import hashlib
import json
import re
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.config import ModelConfig
from gateway.offload import Work, offload
from gateway.prompt.images import MARK
from gateway.service.storage.thoughts import Thoughts
from gateway.types import Call, Event, Message, Reasoning, Request

_WHOLE_ID = re.compile(r"call_[0-9a-f]{24}")
"""An id as the gateway gives it."""
_ID_START = re.compile(r"call_?([0-9a-f]{8})")
"""What is left of such an id when a client cuts it, wraps it or takes out its underscore."""
MOST_CALLS = 4096
"""How many of a history's latest calls are looked up. Valkey does nothing else meanwhile."""


class Recall:
    """The kept reasoning of one model for one request, as the request's key may have it."""

    def __init__(self, thoughts: Thoughts, owner: str, model: ModelConfig, request: Request) -> None:
        self._thoughts = thoughts
        self._owner = owner
        self._weights = model.source, model.revision or ""
        self._request = request

    async def restored(self) -> Request:
        """Returns the request, with the reasoning that is kept for each message that has calls and no reasoning."""
        messages = self._request.messages
        if not (bare := _without_reasoning(messages)):
            return self._request
        names = await offload(Work.PARSE_REQUEST_BYTES, _size(messages), partial(self._names_in_history, bare))
        found = await self._thoughts.recall(self._owner, [n for calls in names.values() for ns in calls for n in ns])
        if not found:
            return self._request
        # A client may spread a turn over several messages, or move its reasoning into the text.
        sent = {_words(message.reasoning) for message in messages if message.reasoning}
        turns, restored = set(), list(messages)
        for index, calls in names.items():
            turn, _, text = _common_text(calls, found).partition("\n")
            is_shown = turn in turns or text.strip() in messages[index].text or (sent and _words(text) in sent)
            if not is_shown:
                turns.add(turn)
                restored[index] = replace(messages[index], reasoning=text, is_restored=True)
        return replace(self._request, messages=tuple(restored))

    async def keeping(self, events: AsyncGenerator[Event]) -> AsyncGenerator[Event]:
        """Yields a turn's events, but not its reasoning if the request hides that.

        A call goes on only once the reasoning is kept, since a client may answer it at once and at another process.
        """
        pieces: list[str] = []
        text = before = turn = ""
        messages = self._request.messages
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Reasoning):
                    pieces.append(event.text)
                    if not self._request.shows_reasoning:
                        continue
                elif isinstance(event, Call) and (text := text or "".join(pieces)).strip():
                    size = _size(messages)
                    before = before or await offload(Work.PARSE_REQUEST_BYTES, size, lambda: _contexts(messages)[-1])
                    turn, names = turn or event.id, self._names(event, [*_id_start(event), before])
                    await self._thoughts.keep(self._owner, names, f"{turn}\n{text}")
                yield event

    def _names_in_history(self, indexes: Sequence[int]) -> dict[int, list[list[str]]]:
        """Returns the names to try for each call of the messages at `indexes`, by the message's index."""
        messages = self._request.messages
        has_own_ids = all(_WHOLE_ID.fullmatch(call.id) for index in indexes for call in messages[index].calls)
        contexts = [] if has_own_ids else _contexts(messages)

        def names(call: Call, index: int) -> list[str]:
            # A whole id tells the very turn, so it must not find another that made the same call in the same place.
            return self._names(call, _id_start(call) + ([] if _WHOLE_ID.fullmatch(call.id) else [contexts[index]]))

        return {index: [names(call, index) for call in messages[index].calls] for index in indexes}

    def _names(self, call: Call, places: Sequence[str]) -> list[str]:
        made = _digest([*self._weights, call.name, _canonical(call.arguments)])
        return [_digest([made, place]) for place in places]


def _without_reasoning(messages: Sequence[Message]) -> list[int]:
    """Returns the indexes of the messages that have calls and no reasoning, among those with the latest calls."""
    indexes, calls = [], 0
    for index in reversed(range(len(messages))):
        message = messages[index]
        if (calls := calls + len(message.calls)) > MOST_CALLS:
            break
        if message.calls and not message.reasoning.strip():
            indexes.append(index)
    return indexes[::-1]


def _common_text(calls: Iterable[Sequence[str]], found: Mapping[str, str]) -> str:
    """Returns the text that all of a message's calls lead to, given the names of each, or "" if there is none."""
    texts = {next((found[name] for name in names if name in found), "") for names in calls}
    return texts.pop() if len(texts) == 1 else ""


def _words(text: str) -> str:
    return " ".join(text.split())


def _id_start(call: Call) -> list[str]:
    return _ID_START.findall(call.id)[:1]


def _contexts(messages: Sequence[Message]) -> list[str]:
    """Returns a hash of the conversation before the turn of each message, and then of that before the next turn."""
    contexts, so_far = [""], ""
    for message in messages:
        so_far = _digest([so_far, *_content(message)])
        contexts.append(contexts[-1] if message.role == "assistant" else so_far)
    return contexts


def _content(message: Message) -> Iterator[str]:
    """Yields what a message says. Its ids, its reasoning and its images' marks may differ each time it is sent."""
    yield from (message.role, MARK.sub("", message.text) if message.pictures else message.text)
    yield from (image.source for image in message.pictures)
    yield from (text for call in message.calls for text in (call.name, call.arguments))


def _canonical(arguments: str) -> str:
    """Returns arguments without what clients change in passing: spacing, escapes, key order, `1.0` and nulls."""

    def without_nulls(members: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in members.items() if value is not None}

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    try:
        return json.dumps(json.loads(arguments or "{}", parse_float=number, object_hook=without_nulls), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("".join(f"{len(text)}:{text}" for text in texts).encode()).hexdigest()[:32]


def _size(messages: Sequence[Message]) -> int:
    """Returns about how many bytes there are to hash. Each text's fixed cost counts for 100."""
    texts = [message.text for message in messages]
    texts += (call.arguments for message in messages for call in message.calls)
    texts += (image.source for message in messages for image in message.pictures)
    return sum(map(len, texts)) + 100 * len(texts)
