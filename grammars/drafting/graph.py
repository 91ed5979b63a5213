"""The states of a turn outside its values: prose, and the markup of calls."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from grammars.drafting import lookup
from grammars.drafting.guesser import Guesser, ValueSlot
from grammars.drafting.hints import SchemaSummary
from grammars.drafting.states import DraftState, Markup, OffFormat, Step
from grammars.drafting.stats import Guess, Reason, TurnMemory
from grammars.drafting.values import KeyedState, ValueState, ValueStyle
from grammars.formats import ID, INDEX, NAME
from grammars.vocabulary import any_of

_NAME = re.compile(r"[\w.-]{0,200}")
_ID = re.compile(r"[\w-]{0,40}")
_ANSWER = r"(?:\A|(?<=[\n>]))[ \t]*(?=[{\[])"


class StateGraph:
    """The states that all turns with one `SchemaSummary` share."""

    def __init__(self, summary: SchemaSummary) -> None:
        self.summary = summary
        self.format = format_ = summary.format
        self.prose = ProseState(self)
        self.openings: dict[str, DraftState] = {}
        """Each way in which a call starts, up to its name, and the state that follows."""
        spellings = format_.first + format_.other_first + format_.strays if summary.tools else ()
        heads = [head.lstrip().partition(NAME) for head in spellings if not head.lstrip().startswith(NAME)]
        for opening, _, _ in heads:
            tails = tuple(tail for before, _, tail in heads if before == opening)
            text, then = self.fixed(opening, NameState(self, tails))
            self.openings[text] = then
        self.start = re.compile(any_of(self.openings) + ("" if summary.answer is None else f"|{_ANSWER}"))

    def advance(self, state: DraftState, text: str, guesser: Guesser, memory: TurnMemory) -> Step:
        """Reads as much of `text` as it can, and returns the state reached and the rest. Off format, it is prose."""
        try:
            while step := state.read(text, guesser, memory):
                state, text = step
        except OffFormat:
            return self.prose, text[-lookup.TAIL :].replace("{", " ").replace("[", " ")
        return state, text

    def fixed(self, markup: str, then: DraftState) -> tuple[str, DraftState]:
        """Returns `markup` up to a call's id or number, and the state after that."""
        before, found, after = markup.replace(INDEX, ID).partition(ID)
        return before, (IdState(Markup((self.fixed(after, then),))) if found else then)

    def arguments(self, name: str) -> DraftState:
        """Returns the state at the start of the arguments of the tool `name`."""
        slot, keyed = ValueSlot(self.summary.node(self.summary.tools.get(name)), name, hash(name)), self.format.keyed
        if keyed:
            return KeyedState(slot, keyed, self.format.close[0], self._after_call)
        closes = tuple(self.fixed(close, self._after_call) for close in self.format.close)
        return ValueState(slot, ValueStyle("call"), Markup(closes))

    @cached_property
    def answer(self) -> DraftState:
        """The state at the start of a JSON answer."""
        node = self.summary.node(self.summary.answer)
        return ValueState(ValueSlot(node, "", hash(tuple(node.members))), ValueStyle("answer"), DoneState(self))

    @cached_property
    def _after_call(self) -> DraftState:
        """The state after a call. Whether another follows is guessed only if there is markup to end the calls."""
        format_ = self.format
        if not format_.next:
            return Markup(((format_.end, DoneState(self)),))
        opening, _, tail = format_.next.partition(NAME)
        another = self.fixed(opening, NameState(self, (tail,)))
        if format_.end:
            return Markup(((format_.end, DoneState(self)), another), Reason.LAST_CALL)
        return DoneState(self, Markup((another,)))


@dataclass(slots=True)
class ProseState:
    """The state in free text, where a call or a JSON answer may start."""

    graph: StateGraph

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        graph = self.graph
        found = graph.start.search(text)
        if found and found[0] in graph.openings:
            return graph.openings[found[0]], text[found.end() :]
        if found and not any(opening.startswith(text[found.end() :]) for opening in graph.openings):
            return graph.answer, text[found.end() :]
        # The space keeps a bracket from passing for the start of an answer.
        return (self, " " + text[-2 * lookup.TAIL :]) if len(text) > 4 * lookup.TAIL else None

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        if begun := self._begun_opening(text):
            opening, length = begun
            trigger = self.graph.format.trigger
            certain = bool(trigger) and length >= len(trigger)
            yield Guess(opening[length:], Reason.MARKUP if certain else Reason.OPENING)
        else:
            yield from lookup.word_by_word(*guesser.sequel(text), lookup.ECHOES)

    def _begun_opening(self, text: str) -> tuple[str, int] | None:
        """Returns the opening with whose start `text` ends, and the length of that start.

        One character counts only at the start of the turn.
        """
        for opening in self.graph.openings:
            start = text.find(opening[0], max(len(text) - len(opening), 0))
            while start >= 0:
                if opening.startswith(text[start:]) and (start < len(text) - 1 or not text[:start].strip()):
                    return opening, len(text) - start
                start = text.find(opening[0], start + 1)
        return None


@dataclass(slots=True)
class NameState:
    """The state in a tool's name."""

    graph: StateGraph
    tails: tuple[str, ...]
    """The spellings of what stands between a name and its arguments."""

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        found = _NAME.match(text)
        assert found
        if found.end() == len(text):
            return None
        guesser.saw_tool(found[0], memory)
        return self._after(found[0]), text[found.end() :]

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        if tool := guesser.tool(text, memory):
            yield Guess(tool.text[len(text) :], tool.reason)
            yield from self._after(tool.text).guess("", guesser, memory)

    def _after(self, name: str) -> DraftState:
        arguments = self.graph.arguments(name)
        return Markup(tuple(self.graph.fixed(tail, arguments) for tail in self.tails))


@dataclass(slots=True)
class IdState:
    """The state in a call's id or number, which is the model's own and is never guessed."""

    then: DraftState

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        found = _ID.match(text)
        assert found
        return (self.then, text[found.end() :]) if found.end() < len(text) else None

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        yield from ()


@dataclass(slots=True)
class DoneState:
    """The state where the turn may end. The engine adds one token to every draft, so the end needs no guess."""

    graph: StateGraph
    otherwise: DraftState | None = None

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        return (self.otherwise or self.graph.prose, text) if text else None

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        yield from ()
