"""Gives a call's arguments as JSON while they are still being written, as far as nothing can change that JSON."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LONGEST_ESCAPE = 12


@dataclass
class OpenString:
    """An argument's text, which is stable up to the last `margin` bytes: those may be the markup that ends it."""

    key: str
    at: int
    margin: int
    unescape: Callable[[str], str] | None = None


class PartialJson:
    """The JSON of arguments that are written one by one. Its deltas, joined, are the start of the call's JSON."""

    def __init__(self) -> None:
        self.open: OpenString | None = None
        self._emitted = 0
        """The number of members that have been given whole."""
        self._emitted_of_next = 0
        """The number of characters that have been given of the next member."""

    def take_delta(self, members: Sequence[Sequence[str]], data: bytearray, end: int) -> str:
        """Returns the JSON that has become stable since it was last called.

        `members` holds the readings of each finished argument. `data` has been read up to `end`.
        """
        pieces = []
        while self._emitted < len(members) and len(members[self._emitted]) == 1:
            pieces.append((self._lead() + members[self._emitted][0])[self._emitted_of_next :])
            self._emitted, self._emitted_of_next = self._emitted + 1, 0
        if self.open and self._emitted == len(members):
            head = "" if self._emitted_of_next else f'{self._lead()}{quoted(self.open.key)}: "'
            pieces.append(head + quoted(_stable_prefix(self.open, data, end))[1:-1])
            self._emitted_of_next += len(pieces[-1])
        return "".join(pieces)

    def _lead(self) -> str:
        return ", " if self._emitted else "{"


def _stable_prefix(string: OpenString, data: bytearray, end: int) -> str:
    """Takes the text up to a place that lies in no character, escape or run of spaces."""
    start = string.at
    unsent = data[start : min(end, len(data) - 1)]
    end = start + len(unsent.rstrip()) - string.margin
    while end > start and (
        data[end] & 0xC0 == 0x80
        or data[end - 1 : end].isspace()
        or (string.unescape and b"\\" in data[max(end - _LONGEST_ESCAPE, start) : end])
    ):
        end -= 1
    string.at = max(start, end)
    text = data[start : string.at].decode()
    return string.unescape(text) if string.unescape else text


def quoted(text: str) -> str:
    """Returns `text` as a JSON string that keeps its non-ASCII characters."""
    return json.dumps(text, ensure_ascii=False)
