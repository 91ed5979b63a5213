"""Finds where the latest text stood before. What followed it there may follow again."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from os.path import commonprefix

from grammars.drafting.stats import Guess, Reason

TAIL = 48
"""How many characters are compared. A longer match is no likelier to go on."""
WINDOW = 96_000
"""How many characters of a prompt, and of a turn, are searched. A search that fails reads them all."""

ECHOES = (Reason.FAINT_ECHO, Reason.SHORT_ECHO, Reason.FAIR_ECHO, Reason.LONG_ECHO)
"""The reasons for a guess in prose, from the shortest match to the longest. `COPIES` are those inside a value."""
COPIES = (Reason.FAINT_COPY, Reason.SHORT_COPY, Reason.FAIR_COPY, Reason.LONG_COPY)
_MATCH_LENGTHS = (8, 16, 32)
"""The lengths of match at which each of those reasons gives way to the next."""
_AHEAD = 400
_SHORTEST, _SURE = 4, 16
_WORD = re.compile(r"\s*(?:[A-Za-z]+|\\.|\S)|\s+")


class Lookup:
    """A prompt lookup over text. It searches the turn's own text first, and of equal matches takes the latest."""

    def __init__(self) -> None:
        self._written = ""
        self._copying = ""
        """The rest of the passage that the turn last copied at length."""
        self._has_looked = False

    def follow(self, text: str) -> None:
        """Takes the text that the model has written since the last call."""
        self._written = (self._written + text)[-WINDOW:]
        self._copying = self._copying[len(commonprefix([self._copying, text])) :]
        self._has_looked = False

    def sequel(self, tail: str, sources: Iterable[str]) -> tuple[str, int]:
        """Returns what follows the best match of `tail`'s end, and that match's length."""
        tail = tail[-TAIL:]
        sequel, length = _longest_match(tail, (self._written, *sources))
        if length < _SURE and (resumed := self._resumed(tail, length)):
            sequel, length = resumed, _SURE
        if length >= _SURE and not self._has_looked:  # later lookups of a step are for text that is only guessed
            self._copying = sequel
        self._has_looked = True
        return sequel, length

    def _resumed(self, tail: str, elsewhere: int) -> str:
        """Returns the rest of the last copied passage if `tail` rejoins it, as an edit does after a word or two."""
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
    """Yields `text` as one guess a word. Each word that comes true lengthens the match, so the next is likelier."""
    for word in _WORD.finditer(text):
        yield Guess(word[0], reasons[bisect_right(_MATCH_LENGTHS, matched + word.start())])
