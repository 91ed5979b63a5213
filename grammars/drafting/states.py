"""A place is a point in a turn, with all that must follow it. It reads what the model wrote, or guesses on.

In `{"city": "Os`, `Members` reads `{"city":` and `Value` reads ` "`. That leaves `String` with `Os`, which it
cannot finish reading, so it guesses `lo"`. Guessed text is read like any other, and so leads to the next guess.
Places are never changed: a draft starts from the place that the real text has reached, and leaves it as it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from grammars.drafting.guesser import Guesser
from grammars.drafting.stats import Guess, Reason, TurnMemory


class OffFormat(Exception):
    """The text is not what can stand here, as when a thought drafts half a call."""


class DraftState(Protocol):
    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> "Step | None":
        """The next place and the text that is left for it, or None while `text` is too short to tell."""

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        """What follows a `text` that was too short to read."""


Step = tuple[DraftState, str]


@dataclass(slots=True)
class Markup:
    """Fixed text. Of several spellings, each with the place that it leads to, the one last seen is guessed."""

    ways: tuple[tuple[str, DraftState], ...]
    reason: Reason = Reason.MARKUP

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        for markup, then in self.ways:
            if text.startswith(markup):
                if len(self.ways) > 1:
                    notes.note(("markup", self.ways[0][0]), markup)
                return then, text[len(markup) :]
        if not any(markup.startswith(text) for markup, _ in self.ways):
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        fitting = [(markup, then) for markup, then in self.ways if markup.startswith(text)]
        usual = notes.recall(("markup", self.ways[0][0])) if len(fitting) > 1 else ""
        markup, then = next((way for way in fitting if way[0] == usual), fitting[0])
        if markup:
            yield Guess(markup[len(text) :], self.reason if len(fitting) > 1 else Reason.MARKUP)
        else:
            yield from then.guess("", guesser, notes)


def rest_of(usual: str, text: str) -> str:
    """What completes `text` to `usual`. If it is spaced otherwise, the rest comes without the usual spacing."""
    if usual.startswith(text):
        return usual[len(text) :]
    return "".join(usual.split())[len("".join(text.split())) :]
