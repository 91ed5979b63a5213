"""Gives a call's arguments as JSON while they are still being written, as far as nothing can change that JSON."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_LONGEST_ESCAPE = 12


@dataclass
class OpenString:
    """An argument's text, which is sure up to the last `margin` bytes: those may be the markup that ends it."""

    key: str
    at: int
    margin: int
    unescape: Callable[[str], str] | None = None


class Progress:
    """For arguments that are written one by one. All that it gives, joined, is the start of the call's JSON."""

    def __init__(self) -> None:
        self.open: OpenString | None = None
        self._told = 0
        self._partly = 0
        """How much has been given of the next member."""

    def news(self, members: Sequence[Sequence[str]], data: bytearray, end: int) -> str:
        """`members` holds the readings of each finished argument. `data` has been read up to `end`."""
        pieces = []
        while self._told < len(members) and len(members[self._told]) == 1:
            pieces.append((self._lead() + members[self._told][0])[self._partly :])
            self._told, self._partly = self._told + 1, 0
        if self.open and self._told == len(members):
            head = "" if self._partly else f'{self._lead()}{quoted(self.open.key)}: "'
            pieces.append(head + quoted(_sure(self.open, data, end))[1:-1])
            self._partly += len(pieces[-1])
        return "".join(pieces)

    def _lead(self) -> str:
        return ", " if self._told else "{"


def _sure(string: OpenString, data: bytearray, end: int) -> str:
    """Takes the text up to a place that lies in no character, escape or run of spaces."""
    start = string.at
    end = min(end, len(data) - 1)
    while end > start and data[end - 1 : end].isspace():
        end -= 1
    end -= string.margin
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
    return json.dumps(text, ensure_ascii=False)
