"""Matches a conversation's results to its calls. Most templates show no ids, so each result must follow its call."""

from collections import deque
from collections.abc import Sequence
from itertools import filterfalse, islice
from typing import NamedTuple

from gateway.types import Message


class Answered(NamedTuple):
    message: Message
    results: list[list[Message]]
    """Those of each of its calls."""


def paired(messages: Sequence[Message]) -> list[Answered]:
    """Where ids do not decide, order does. A result that belongs to no call stays where it is."""
    entries = [Answered(message, [[] for _ in message.calls]) for message in messages]
    places: dict[str | None, deque[list[Message]]] = {}
    latest: list[list[Message]] = []
    unknown: list[tuple[int, list[list[Message]]]] = []
    moved = set()
    for index, (message, results) in enumerate(entries):
        if message.role == "assistant":
            if index == 0 or messages[index - 1].role != "assistant":  # calls may be spread over several messages
                latest, turn = [], dict[str | None, deque[list[Message]]]()
            latest += results
            for call, own in zip(message.calls, results, strict=True):
                # Some clients number their calls anew in each turn, or give them all one id.
                places[call.id] = turn.setdefault(call.id, deque())
                places[call.id].append(own)
        elif message.role == "tool" and (waiting := places.get(message.call_id)):
            (waiting.popleft() if len(waiting) > 1 else waiting[0]).append(message)
            moved.add(index)
        elif message.role == "tool":
            unknown.append((index, latest))
    unanswered = {id(candidates): filterfalse(None, candidates) for _, candidates in unknown}
    for index, candidates in unknown:
        for own in islice(unanswered[id(candidates)], 1):
            own.append(messages[index])
            moved.add(index)
    return [entry for index, entry in enumerate(entries) if index not in moved]
