"""Finds where the latest text stood before. What followed it there may follow again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from os.path import commonprefix

from grammars.drafting.stats import Guess, Reason

TAIL = 48
"""The characters that are compared. A longer match is no likelier to go on."""
WINDOW = 96_000
"""The characters of a prompt, and of a turn, that are searched. A search that fails reads them all."""

ECHOES = (Reason.FAINT_ECHO, Reason.SHORT_ECHO, Reason.FAIR_ECHO, Reason.LONG_ECHO)
COPIES = (Reason.FAINT_COPY, Reason.SHORT_COPY, Reason.FAIR_COPY, Reason.LONG_COPY)
_AHEAD = 400
_SHORTEST, _SURE = 4, 16
_WORD = re.compile(r"\s*(?:[A-Za-z]+|\\.|\S)|\s+")


class Lookup:
    """Searches a turn's own text first, and of equal matches takes the latest."""

    def __init__(self) -> None:
        self._written = ""
        self._copying = ""
        """The rest of the passage that the turn last copied at length."""
        self._has_looked = False

    def follow(self, text: str) -> None:
        self._written = (self._written + text)[-WINDOW:]
        self._copying = self._copying[len(commonprefix([self._copying, text])) :]
        self._has_looked = False

    def sequel(self, tail: str, sources: Iterable[str]) -> tuple[str, int]:
        """What follows the best match of `tail`'s end, and that match's length."""
        tail = tail[-TAIL:]
        sequel, length = _longest_match(tail, (self._written, *sources))
        if length < _SURE and (resumed := self._resumed(tail, length)):
            sequel, length = resumed, _SURE
        if length >= _SURE and not self._has_looked:  # later lookups of a step are for text that is only guessed
            self._copying = sequel
        self._has_looked = True
        return sequel, length

    def _resumed(self, tail: str, elsewhere: int) -> str:
        """An edit changes a word or two, and then goes on with its passage."""
        for length in range(min(len(tail), _SURE), max(elsewhere - _SHORTEST, 1), -1):
            if (start := self._copying.find(tail[-length:], 0, 6 * length + 8)) >= 0:
                return self._copying[start + length :]
        return ""


def _longest_match(tail: str, sources: Iterable[str]) -> tuple[str, int]:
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
