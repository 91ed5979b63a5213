"""What one client's turns have shown so far: how the model writes for it, and which guesses come true."""

from collections.abc import Hashable, MutableMapping
from enum import Enum
from typing import NamedTuple

from cachetools import LRUCache

MAX_FACTS = 4096
MAX_FACT_LENGTH = 120
_PRIOR_WEIGHT = 8
_MEMORY = 100
"""The number of trials over which a reason's record fades."""


class Reason(Enum):
    """Why something is guessed, and how often that is right before a client's own record is known."""

    MARKUP = "markup", 0.99
    SPACING = "spacing", 0.98
    OPENING = "the start of a call's markup", 0.7
    ONLY_NAME = "the one tool or key that fits", 0.98
    NAMED_TOOL = "the tool that the user's words suggest", 0.85
    USUAL_TOOL = "the tool that followed this one before", 0.5
    SOME_NAME = "any tool or key that fits", 0.4
    USUAL_KEY = "the key that came next before", 0.9
    REQUIRED_KEY = "the next required key", 0.94
    MENTIONED_KEY = "an optional key that the user mentions", 0.55
    LAST_KEY = "the end, with no key left", 0.98
    ENOUGH_KEYS = "the end, with optional keys left", 0.6
    LISTED_ITEM = "another item, as the user lists one", 0.9
    LAST_ITEM = "the end of an array", 0.7
    LAST_CALL = "the end of the calls", 0.7
    USUAL_VALUE = "the value that this key keeps getting", 0.85
    EARLIER_VALUE = "the value under this key in an earlier call or result", 0.55
    MENTIONED_CHOICE = "a choice that the user mentions", 0.75
    SOME_CHOICE = "any choice", 0.45
    ONLY_NUMBER = "the user's one unused number", 0.85
    NEAR_NUMBER = "a number near the key's name", 0.8
    NEXT_NUMBER = "the user's next number", 0.65
    NEAR_PHRASE = "a name or quotation near the key's name", 0.7
    NEXT_PHRASE = "the user's next name or quotation", 0.45
    LABELLED_WORDS = "the words that the key's name labels", 0.4
    BEGUN_MENTION = "the rest of a number, name, quotation or choice", 0.8
    BEGUN_QUOTATION = "the rest of a string that the prompt quotes", 0.75
    BEGUN_WORD = "the rest of one of the user's words", 0.8
    END_OF_PHRASE = "a value's end, where the user's phrase ends", 0.8
    MORE_OF_PHRASE = "the next word of the user's phrase", 0.65
    END_OF_VALUE = "the end of a value from nowhere", 0.3
    FAINT_ECHO = "what followed the last few characters before", 0.25
    SHORT_ECHO = "what followed the last word or two before", 0.35
    FAIR_ECHO = "what followed the last few words before", 0.6
    LONG_ECHO = "what followed the last line before", 0.85
    FAINT_COPY = "as FAINT_ECHO, inside a value", 0.45
    SHORT_COPY = "as SHORT_ECHO, inside a value", 0.7
    FAIR_COPY = "as FAIR_ECHO, inside a value", 0.85
    LONG_COPY = "as LONG_ECHO, inside a value", 0.95

    def __init__(self, meaning: str, prior: float) -> None:
        self.prior = prior

    __hash__ = object.__hash__  # Enum's own is written in Python, and a draft asks for dozens


class Guess(NamedTuple):
    """A piece of text that may come next, and why it may."""

    text: str
    reason: Reason


class ClientStats:
    """What the drafter has learned from one client's turns."""

    def __init__(self) -> None:
        self.facts: LRUCache[Hashable, str] = LRUCache(MAX_FACTS)
        """What is known of an argument or a piece of markup, such as the key that followed it or its last value."""
        self.chances = {reason: reason.prior for reason in Reason}
        """How often a guess with each reason comes true."""
        self._trials = dict.fromkeys(Reason, float(_PRIOR_WEIGHT))

    def record(self, reason: Reason, right: bool, weight: float = 1) -> None:
        """Moves the chance of `reason` toward the outcome of one guess, of which the share `weight` was checked."""
        trials = self._trials[reason] = min(self._trials[reason] + weight, _MEMORY)
        self.chances[reason] += (right - self.chances[reason]) * weight / trials


class TurnMemory:
    """What one turn has shown, on top of its client's facts. It stores new facts in the client's `stats`."""

    def __init__(self, stats: ClientStats) -> None:
        self.used: tuple[int, ...] = ()
        """Which of the user's mentions have become values, the latest last."""
        self.tools: tuple[str, ...] = ()
        """The latest tools that the turn has called."""
        self._stats = stats
        self._guessed: dict[Hashable, str] = {}
        self._storage: MutableMapping[Hashable, str] = stats.facts

    def fork(self) -> "TurnMemory":
        """Returns a copy for guessed text. It keeps new facts to itself, so that nothing is learned from a guess."""
        fork = TurnMemory(self._stats)
        fork.used, fork.tools, fork._storage = self.used, self.tools, fork._guessed
        return fork

    def recall(self, about: Hashable, default: str = "") -> str:
        return self._guessed[about] if about in self._guessed else self._stats.facts.get(about, default)

    def store(self, about: Hashable, fact: str) -> None:
        if len(fact) <= MAX_FACT_LENGTH:
            self._storage[about] = fact
