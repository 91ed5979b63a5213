"""The parts of a user's message that are apt to become values, and the words that stand near each."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_NAME = r"[A-ZÀ-Þ](?:[\w&-]|['.](?=[A-Za-z]\w))*"
_NUMBER = r"-?\d+(?:,\d{3}\b)*(?:\.\d+)?(?:e-?\d+)?"
_MENTION = re.compile(
    r"""(?<!\w)(?:"([^"\n]{1,200})"|'([^\n]{1,200}?)'|`([^`\n]{1,200})`|“([^”\n]{1,200})”)(?!\w)"""
    rf"|(?<![\w.])(?P<number>{_NUMBER})(?![\d_@]|[-/:.]\d)"
    r"|((?<![\w/])(?:~|\.{0,2})/[\w./-]*\w|\b[^\W_]+(?:(?:[_@./]|://|[-:](?=\d))[\w%?=&#+-]*\w)+)"
    rf"|(?P<name>\b{_NAME}(?: (?:(?:of|the|de|da|van) )*{_NAME})*)"
)
_DECIMAL = re.compile(r"-?\d+\.\d+")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*")
_SENTENCE_END = re.compile(r"(?:^|[.!?\n])\s*$")
_BEFORE, _AFTER = (1.0, 0.9, 0.8, 0.6, 0.4), (0.95, 0.5, 0.3)
"""How much a word says about a mention, by its distance."""
MINOR_WORDS = frozenset(
    {"a", "an", "and", "are", "as", "at", "be", "by", "for", "from", "i", "if", "in", "is", "it", "me", "my", "of"}
    | {"on", "or", "please", "that", "the", "to", "using", "was", "which", "who", "with"}
)


class Mention(NamedTuple):
    """A number, name, quotation or path in the user's message."""

    text: str
    """The mention as a value spells it."""
    number: bool
    start: int
    end: int


@lru_cache(maxsize=8192)
def stems(name: str) -> frozenset[str]:
    """Returns the stems of the words in `name`. `departureDates` has those of `departure` and `date`."""
    return frozenset(map(_stem, _WORD.findall(name))) - MINOR_WORDS


def plain_number(text: str) -> str:
    """Returns a decimal without its last zeros, as models write `74.50`. Other text stays as it is."""
    return text.rstrip("0").removesuffix(".") if _DECIMAL.fullmatch(text) else text


def _stem(word: str) -> str:
    word = word.lower()
    return word.removesuffix("s")[:5] if len(word) > 3 else word


class Mentions:
    """The mentions in one user message, indexed by their text and by the words near them."""

    def __init__(self, message: str) -> None:
        self.message = message
        self._lowered = message.replace("İ", "I").lower()  # the one letter that is longer in lower case
        self.all = [mention for found in _MENTION.finditer(message) if (mention := self._mention(found))]
        self.numbers = frozenset(index for index, mention in enumerate(self.all) if mention.number)
        self._words = list(_WORD.finditer(message))
        self._stems = [_stem(word[0]) for word in self._words]
        self._starts = [word.start() for word in self._words]
        self.stems = frozenset(self._stems)
        self._near: defaultdict[str, dict[int, float]] = defaultdict(dict)
        self.by_text: defaultdict[str, list[int]] = defaultdict(list)
        for index, mention in enumerate(self.all):
            self.by_text[mention.text].append(index)
            self._index(index, mention)

    def nearness(self, words: Iterable[str]) -> dict[int, float]:
        """Returns how near these stems stand to each mention that has any of them near it, by the mention's index."""
        scores: dict[int, float] = {}
        for word in words:
            for index, weight in self._near.get(word, {}).items():
                scores[index] = scores.get(index, 0) + weight
        return scores

    def find(self, text: str) -> int | None:
        """Returns where `text` first stands from the start of a word, in any case."""
        text = text.lower()
        start = self._lowered.find(text) if text else -1
        while start > 0 and self._lowered[start - 1].isalnum():
            start = self._lowered.find(text, start + 1)
        return start if start >= 0 else None

    def word_before(self, index: int) -> str:
        """Returns the stem of the word before the mention at `index`."""
        at = bisect_left(self._starts, self.all[index].start)
        return self._stems[at - 1] if at else ""

    def after(self, words: frozenset[str]) -> int | None:
        """Returns where the last word with one of these stems ends."""
        if words.isdisjoint(self.stems):
            return None
        return next(w.end() for w, stem in zip(self._words[::-1], self._stems[::-1], strict=True) if stem in words)

    def _mention(self, found: re.Match[str]) -> Mention | None:
        assert found.lastindex
        text, (start, end) = found[found.lastindex], found.span()
        if found["number"]:
            return Mention(plain_number(text.replace(",", "")), True, start, end)
        if found["name"] and _SENTENCE_END.search(self.message[max(start - 3, 0) : start]):
            text = text.partition(" ")[2].removeprefix("the ")  # any sentence starts with a capital
            start = end - len(text)
        return None if text in ("", "I") else Mention(text, False, start, end)

    def _index(self, index: int, mention: Mention) -> None:
        """Records the words near `mention`. Those between two mentions count for both, and none reaches past one."""
        first, last = bisect_left(self._starts, mention.start), bisect_left(self._starts, mention.end)
        floor = bisect_left(self._starts, self.all[index - 1].end) if index else 0
        ceiling = bisect_left(self._starts, self.all[index + 1].start) if index + 1 < len(self.all) else None
        before = zip(self._stems[max(floor, first - len(_BEFORE)) : first][::-1], _BEFORE, strict=False)
        follows = self._stems[last : ceiling or len(self._stems)][: len(_AFTER)]
        if self.message[mention.end : mention.end + 1] in ",.;\n":
            follows = []
        within = ((stem, 0.7) for stem in self._stems[first:last])
        for stem, weight in (*before, *within, *zip(follows, _AFTER, strict=False)):
            self._near[stem][index] = max(weight, self._near[stem].get(index, 0))
