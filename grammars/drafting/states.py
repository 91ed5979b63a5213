"""The drafter's states. Each is a point in a turn, which reads what the model wrote there or guesses what follows.

In `{"city": "Os`, `ObjectState` reads `{"city":` and `ValueState` reads ` "`. That leaves `StringState` with `Os`,
which it cannot finish reading, so it guesses `lo"`. Guessed text is read like any other, and leads to the next guess.
States are never changed: a draft starts from the state that the real text has reached, and leaves it as it was.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from grammars.drafting.guesser import Guesser
from grammars.drafting.stats import Guess, Reason, TurnMemory


class OffFormat(Exception):
    """The text is not what can stand here, as when a thought holds half a call."""


class DraftState(Protocol):
    """A point in a turn, with all that must follow it."""

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> "Step | None":
        """Returns the next state and the text that is left for it, or None while `text` is too short to tell."""

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        """Yields guesses at what follows a `text` that was too short to read."""


Step = tuple[DraftState, str]
"""The next state, and the text that is left for it."""


@dataclass(slots=True)
class Markup:
    """The state before fixed text. `ways` are its spellings and their next states. The one last seen is guessed."""

    ways: tuple[tuple[str, DraftState], ...]
    reason: Reason = Reason.MARKUP

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        for markup, then in self.ways:
            if text.startswith(markup):
                if len(self.ways) > 1:
                    memory.store(("markup", self.ways[0][0]), markup)
                return then, text[len(markup) :]
        if not any(markup.startswith(text) for markup, _ in self.ways):
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        fitting = [(markup, then) for markup, then in self.ways if markup.startswith(text)]
        usual = memory.recall(("markup", self.ways[0][0])) if len(fitting) > 1 else ""
        markup, then = next((way for way in fitting if way[0] == usual), fitting[0])
        if markup:
            yield Guess(markup[len(text) :], self.reason if len(fitting) > 1 else Reason.MARKUP)
        else:
            yield from then.guess("", guesser, memory)


def rest_of(usual: str, text: str) -> str:
    """Returns what completes `text` to `usual`. If `text` is spaced otherwise, the rest comes without spacing."""
    if usual.startswith(text):
        return usual[len(text) :]
    return "".join(usual.split())[len("".join(text.split())) :]
