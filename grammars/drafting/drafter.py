"""Follows one turn's tokens, and drafts those that are likely to come next."""

import codecs
from collections.abc import Iterator, Sequence

from cachetools import LRUCache, cached
from llguidance import LLTokenizer

from grammars.drafting import lookup
from grammars.drafting.guesser import Guesser
from grammars.drafting.hints import CUES, SKETCH, Hints
from grammars.drafting.states import DraftState
from grammars.drafting.stats import ClientStats, Guess, TurnMemory
from grammars.drafting.walk import StateGraph
from grammars.vocabulary import Vocabulary

_CHARACTERS_A_TOKEN = 5
_CACHE_CHARACTERS, _ENTRY_CHARACTERS = 4 * 2**20, 2000


@cached(LRUCache(_CACHE_CHARACTERS, lambda prepared: prepared[2]))
def _prepare(sketch: str, tokenizer: LLTokenizer) -> tuple[StateGraph, Vocabulary, int]:
    """The number is what the other two count for in the cache."""
    parsed = SKETCH.validate_json(sketch)
    return StateGraph(parsed), Vocabulary(tokenizer, parsed.controls, ()), len(sketch) + _ENTRY_CHARACTERS


class Drafter:
    """`habits` belongs to the client that asks, and learns from this turn."""

    def __init__(self, hints: Hints, prompt: Sequence[int], tokenizer: LLTokenizer, habits: ClientStats) -> None:
        self._walk, self._vocabulary, _ = _prepare(hints.sketch, tokenizer)
        self._tokenizer = tokenizer
        self._habits = habits
        self._notes = TurnMemory(habits)
        cues = CUES.validate_json(hints.cues)
        start = len(prompt) - cues.head
        context = tokenizer.decode_bytes(list(prompt[max(start - lookup.WINDOW // 3, 0) : start]))
        self._guesser = Guesser(
            self._walk.sketch, cues, context[-lookup.WINDOW :].decode(errors="ignore"), habits.chances
        )
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._place: DraftState = self._walk.prose
        self._unread = ""
        self._guesses: list[Guess] = []
        self.follow(prompt[start:])

    def follow(self, tokens: Sequence[int]) -> None:
        """Takes what the model has written since the last call."""
        text = self._decoder.decode(self._tokenizer.decode_bytes(list(tokens)))
        self._score(text)
        self._guesser.lookup.follow(text)
        self._place, self._unread = self._walk.advance(self._place, self._unread + text, self._guesser, self._notes)

    def draft(self, most: int, least_chance: float) -> list[int]:
        """Up to `most` tokens. It ends before the chance that all are right falls below `least_chance`."""
        text, beyond, chance = "", "", 1.0
        for guess in self._guess_on():
            self._guesses.append(guess)  # one that is not drafted is scored too, or its chance could never rise
            chance *= self._habits.chances[guess.reason]
            if chance < least_chance or len(text) > _CHARACTERS_A_TOKEN * most:
                beyond = guess.text[:_CHARACTERS_A_TOKEN]
                break
            text += guess.text
        return self._tokens(text, beyond)[:most] if text else []

    def _tokens(self, text: str, beyond: str) -> list[int]:
        """Those of `text`, but for a last one that would join what is guessed `beyond` it."""
        tokens, surplus = [], len(beyond.encode())
        if half := self._decoder.getstate()[0]:  # the model is in the middle of a character
            if not (first := text[0].encode()).startswith(half):
                return []
            tokens, text = self._tokenizer.tokenize_bytes(first[len(half) :]), text[1:]
        tokens += self._vocabulary.encode(text + beyond)
        while tokens and surplus > 0:
            surplus -= len(self._tokenizer.decode_bytes([tokens.pop()]))
        return tokens

    def _guess_on(self) -> Iterator[Guess]:
        place, unread, notes = self._place, self._unread, self._notes.imagined()
        while True:
            text = ""
            for guess in place.guess(unread, self._guesser, notes):
                yield guess
                text += guess.text
            if not text:
                return
            place, unread = self._walk.advance(place, unread + text, self._guesser, notes)

    def _score(self, text: str) -> None:
        """Records which of the latest guesses came true, as far as `text` tells."""
        for guess in self._guesses:
            known, text = text[: len(guess.text)], text[len(guess.text) :]
            if not guess.text.startswith(known):
                self._habits.record(guess.reason, right=False)
                break
            if known:
                self._habits.record(guess.reason, right=True, weight=len(known) / len(guess.text))
        self._guesses = []
