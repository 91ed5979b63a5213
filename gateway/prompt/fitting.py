"""Shortens a history until it fits: first its oversized tool results, then its oldest turns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from gateway.prompt.images import MARK
from gateway.prompt.pairing import pair_results
from gateway.types import Message

SHORTEST_RESULT = 200
"""The fewest characters that a tool result is shortened to."""
_IMAGE_BYTES = 4000
"""The bytes that an image counts for in choosing the places to cut. Whether a history fits is counted exactly."""


@dataclass(frozen=True)
class Fitted:
    """A history that fits, with the numbers of results that were shortened and of messages that were dropped."""

    messages: tuple[Message, ...]
    shortened: int
    dropped: int


def fit(messages: Sequence[Message], fits: Callable[[tuple[Message, ...]], bool], tokens: int) -> Fitted | None:
    """Returns the most of `messages` that `fits` in about `tokens` tokens, or None if too little would be left.

    A result's length and the places to cut depend only on what precedes them, so as a conversation grows, its prompt
    keeps the same start for many turns.
    """
    longest = max((len(message.text) for message in messages if message.role == "tool"), default=0)
    cap = tokens  # in characters, so about a quarter of the room
    while True:
        short = [_shortened(message, cap) for message in messages]
        best = None
        for kept in _selections(short, step=tokens):
            if not fits(tuple(short[index] for index in kept)):
                break
            best = kept
        if best is not None:
            shortened = sum(short[index] is not messages[index] for index in best)
            return Fitted(tuple(short[index] for index in best), shortened, len(messages) - len(best))
        if (cap := min(cap, longest) // 2) < SHORTEST_RESULT:
            return None


def _shortened(message: Message, cap: int) -> Message:
    text, half = message.text, cap // 2
    if message.role != "tool" or len(text) <= cap + 50:
        return message
    marks, text = "".join(image.mark for image in message.pictures), MARK.sub("", text)
    gap = f"\n[... {max(len(text) - 2 * half, 0)} characters omitted ...]\n"
    return replace(message, text=text[:half] + gap + text[max(half, len(text) - half) :] + marks)


def _selections(messages: Sequence[Message], step: int) -> Iterator[list[int]]:
    """Yields the indexes to keep, from the fewest to all, in steps of about `step` bytes."""
    users = [index for index, message in enumerate(messages) if message.role == "user"]
    latest = users[-1] if users else -1
    # An earlier turn goes whole. The current one loses its oldest calls, each with its results.
    starts = [0, *users, *(i for i, message in enumerate(messages) if i > latest and message.role == "assistant")]
    starts = sorted(_safe_cuts(messages).intersection(starts))
    offsets = [0, *accumulate(map(_size, messages))]
    cuts = {offsets[index] // step: index for index in reversed(starts)}
    for cut in sorted({*cuts.values(), starts[-1]}, reverse=True):
        yield [i for i, message in enumerate(messages) if i >= cut or i == latest or message.role == "system"]


def _safe_cuts(messages: Sequence[Message]) -> set[int]:
    """Returns the indexes at which a cut parts no call from its results."""
    cuts, last_result = {0}, -1
    for index, results in pair_results(messages).items():
        if index > last_result:
            cuts.add(index)
        last_result = max([last_result, *chain.from_iterable(results)])
    return cuts


def _size(message: Message) -> int:
    calls = sum(40 + len(call.arguments.encode()) for call in message.calls)
    return 20 + len(message.text.encode()) + calls + _IMAGE_BYTES * len(message.pictures)
