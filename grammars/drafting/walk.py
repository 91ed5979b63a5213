"""The places of a turn outside its values: prose, and the markup of calls."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from grammars.drafting import lookup
from grammars.drafting.guesser import Guesser, ValueSlot
from grammars.drafting.hints import SchemaSummary
from grammars.drafting.states import DraftState, Markup, OffFormat, Step
from grammars.drafting.stats import Guess, Reason, TurnMemory
from grammars.drafting.values import Listing, Style, Value
from grammars.formats import ID, INDEX, NAME
from grammars.vocabulary import any_of

_NAME = re.compile(r"[\w.-]{0,200}")
_ID = re.compile(r"[\w-]{0,40}")
_ANSWER = r"(?:\A|(?<=[\n>]))[ \t]*(?=[{\[])"


class StateGraph:
    """The places that all turns with one sketch share."""

    def __init__(self, sketch: SchemaSummary) -> None:
        self.sketch = sketch
        self.format = format_ = sketch.format
        self.prose = Prose(self)
        self.openings: dict[str, DraftState] = {}
        """Each way in which a call starts, up to its name."""
        heads = [head.lstrip() for head in format_.first + format_.other_first + format_.strays if sketch.tools]
        heads = [head for head in heads if not head.startswith(NAME)]
        for head in heads:
            opening = head.partition(NAME)[0]
            tails = tuple(other.partition(NAME)[2] for other in heads if other.partition(NAME)[0] == opening)
            text, then = self.fixed(opening, Name(self, tails))
            self.openings[text] = then
        self.start = re.compile(any_of(self.openings) + ("" if sketch.answer is None else f"|{_ANSWER}"))

    def advance(self, place: DraftState, text: str, guesser: Guesser, notes: TurnMemory) -> Step:
        try:
            while step := place.read(text, guesser, notes):
                place, text = step
        except OffFormat:
            return self.prose, text[-lookup.TAIL :].replace("{", " ").replace("[", " ")
        return place, text

    def fixed(self, markup: str, then: DraftState) -> tuple[str, DraftState]:
        """`markup` up to a call's id or number, and the place after that."""
        before, found, after = markup.replace(INDEX, ID).partition(ID)
        return before, Id(Markup((self.fixed(after, then),))) if found else then

    def arguments(self, name: str) -> DraftState:
        spot, keyed = ValueSlot(self.sketch.node(self.sketch.tools.get(name)), name, hash(name)), self.format.keyed
        if keyed:
            return Listing(spot, keyed, self.format.close[0], self._after_call)
        return Value(spot, Style("call"), Markup(tuple(self.fixed(c, self._after_call) for c in self.format.close)))

    @cached_property
    def answer(self) -> DraftState:
        node = self.sketch.node(self.sketch.answer)
        return Value(ValueSlot(node, "", hash(tuple(node.members))), Style("answer"), Done(self))

    @cached_property
    def _after_call(self) -> DraftState:
        """Whether another call follows is left to the model's own token, unless there is markup to end the calls."""
        format_ = self.format
        if not format_.next:
            return Markup(((format_.end, Done(self)),))
        opening, _, tail = format_.next.partition(NAME)
        another = self.fixed(opening, Name(self, (tail,)))
        if format_.end:
            return Markup(((format_.end, Done(self)), another), Reason.LAST_CALL)
        return Done(self, Markup((another,)))


@dataclass(slots=True)
class Prose:
    walk: StateGraph

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        walk = self.walk
        found = walk.start.search(text)
        if found and found[0] in walk.openings:
            return walk.openings[found[0]], text[found.end() :]
        if found and not any(opening.startswith(text[found.end() :]) for opening in walk.openings):
            return walk.answer, text[found.end() :]
        # The space keeps a bracket from passing for the start of an answer.
        return (self, " " + text[-2 * lookup.TAIL :]) if len(text) > 4 * lookup.TAIL else None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        if begun := self._begun_opening(text):
            opening, length = begun
            trigger = self.walk.format.trigger
            certain = bool(trigger) and length >= len(trigger)
            yield Guess(opening[length:], Reason.MARKUP if certain else Reason.OPENING)
        else:
            yield from lookup.word_by_word(*guesser.sequel(text), lookup.ECHOES)

    def _begun_opening(self, text: str) -> tuple[str, int] | None:
        """The opening with whose start `text` ends. One character counts only at the start of the turn."""
        for opening in self.walk.openings:
            start = text.find(opening[0], max(len(text) - len(opening), 0))
            while start >= 0:
                if opening.startswith(text[start:]) and (start < len(text) - 1 or not text[:start].strip()):
                    return opening, len(text) - start
                start = text.find(opening[0], start + 1)
        return None


@dataclass(slots=True)
class Name:
    walk: StateGraph
    tails: tuple[str, ...]
    """The spellings of what stands between a name and its arguments."""

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        found = _NAME.match(text)
        assert found
        if found.end() == len(text):
            return None
        guesser.saw_tool(found[0], notes)
        return self._after(found[0]), text[found.end() :]

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        if tool := guesser.tool(text, notes):
            yield Guess(tool.text[len(text) :], tool.reason)
            yield from self._after(tool.text).guess("", guesser, notes)

    def _after(self, name: str) -> DraftState:
        arguments = self.walk.arguments(name)
        return Markup(tuple(self.walk.fixed(tail, arguments) for tail in self.tails))


@dataclass(slots=True)
class Id:
    then: DraftState

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        found = _ID.match(text)
        assert found
        return (self.then, text[found.end() :]) if found.end() < len(text) else None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        yield from ()


@dataclass(slots=True)
class Done:
    """The turn may end here. The engine gives one token beyond every draft, so the end itself needs none."""

    walk: StateGraph
    otherwise: DraftState | None = None

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        return (self.otherwise or self.walk.prose, text) if text else None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        yield from ()
