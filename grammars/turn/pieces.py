"""What a turn is read as."""

from dataclasses import dataclass
from typing import Literal

from grammars.turn.tagged import Doubt


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class AnswerText:
    """The next part of a JSON answer, which comes again whole as `Written`."""

    text: str


@dataclass(frozen=True)
class ArgumentText:
    """The next part of the JSON of a call of `tool`, which comes again whole as `Written`."""

    tool: str
    text: str


@dataclass(frozen=True)
class Written:
    """JSON as the model wrote it, not yet validated: the arguments of `tool`, or without one the answer."""

    tool: str | None
    json: str
    alternatives: tuple[str, ...] = ()
    """Other ways to read the same raw arguments."""
    doubt: Doubt | None = None


Piece = Thought | Prose | AnswerText | ArgumentText | Written


@dataclass(frozen=True)
class Stray:
    """The end of a turn, from the token `start` on. It looks like calls, but the grammar did not follow them."""

    start: int
    text: str
    place: Literal["thought", "text", "code"]
    """In code that was never closed, it is text unless it proves to be calls."""
