"""Finds where the latest text stood before. What followed it there may follow again."""

import re
from collections.abc import Iterable, Iterator, Sequence

from grammars.drafting.habits import Guess, Reason

TAIL = 48
"""The characters that are compared. A longer match is no likelier to go on."""
WINDOW = 96_000
"""The characters of a prompt, and of a turn, that are searched. A search that fails reads them all."""

ECHOES = (Reason.FAINT_ECHO, Reason.SHORT_ECHO, Reason.FAIR_ECHO, Reason.LONG_ECHO)
COPIES = (Reason.FAINT_COPY, Reason.SHORT_COPY, Reason.FAIR_COPY, Reason.LONG_COPY)
_AHEAD = 200
_SHORTEST = 4
_WORD = re.compile(r"\s*(?:[A-Za-z]+|\\.|\S)|\s+")


def sequel(tail: str, sources: Iterable[str]) -> tuple[str, int]:
    """What follows the longest match of `tail`'s end, and that match's length. Of equals, the first source's last wins."""
    tail = tail[-TAIL:]
    best, length = "", max(min(_SHORTEST, len(tail)) - 1, 0)
    for source in sources:
        end = len(source) - 1
        while length < len(tail) and (start := source.rfind(tail[-length - 1 :], 0, end)) >= 0:
            end = start + length + 1
            length += 1
            while length < min(len(tail), end) and source[end - length - 1] == tail[-length - 1]:
                length += 1
            best = source[end : end + _AHEAD]
    return best, length


def word_by_word(text: str, matched: int, reasons: Sequence[Reason]) -> Iterator[Guess]:
    """Each word that comes true makes the match longer, and the next one likelier."""
    for word in _WORD.finditer(text):
        length = matched + word.start()
        yield Guess(word[0], reasons[0 if length < 8 else 1 if length < 16 else 2 if length < 32 else 3])
