"""Reads a turn's token ids back into text and calls."""

import codecs
import json
from collections.abc import Sequence
from dataclasses import dataclass

from grammars.turn import TurnGrammar


class GrammarViolation(Exception):
    """The tokens are not what the grammar allows, so the engine did not enforce it."""


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class AnswerText:
    """The next part of a JSON answer, which comes again whole as `Written`."""

    text: str


@dataclass(frozen=True)
class Written:
    """JSON as the model wrote it, not yet validated: the arguments of `tool`, or without one the answer."""

    tool: str | None
    json: str


Piece = Prose | AnswerText | Written


class Reader:
    """Follows the grammar token by token, so it only ever reads output that the grammar allows."""

    def __init__(self, grammar: TurnGrammar) -> None:
        self._grammar = grammar
        self._vocabulary = grammar.vocabulary
        self._matcher = grammar.matcher()
        self._open = grammar.vocabulary.spell(grammar.format.open)
        self._close = grammar.vocabulary.spell(grammar.format.close)
        self._call = grammar.format.pattern(grammar.vocabulary)
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._buffer = bytearray()
        self._space = ""
        self._started = False
        self._ended = False
        self._calls = 0
        self.prose_tokens = 0
        self.calling = False
        self.answering = False

    def feed(self, ids: Sequence[int]) -> list[Piece]:
        read: list[Piece] = []
        for id_ in ids:
            if id_ in self._vocabulary.ends:
                self._ended = True
            elif self._ended or not self._matcher.consume_token(id_):
                raise GrammarViolation("it wrote a token that the grammar forbids")
            else:
                read += self._read(self._vocabulary.decode([id_]))
        return read

    def finish(self, cut: bool) -> list[Piece]:
        """Ends the turn, which the token limit `cut` or the model ended. A partial call is dropped."""
        if not cut and not self._matcher.is_accepting():
            raise GrammarViolation("it stopped where the turn cannot end")
        if self.answering:
            return [] if cut else [Written(None, self._buffer.decode())]
        return [Prose(self._space)] if self._space and not self.calling else []

    @property
    def complete(self) -> bool:
        """Whether the turn holds all the calls that it may."""
        return self._calls == self._grammar.shape.max_calls

    def _read(self, data: bytes) -> list[Piece]:
        shape = self._grammar.shape
        if not self._started:
            self._started = True
            self.answering = shape.answer is not None and (not shape.tools or data[:1] in b"{[")
        if data == self._open:
            self.calling = True
        if not (self.calling or self.answering):
            self.prose_tokens += 1
            # Trailing space waits: before a call it is the template's separator, not text.
            text = self._space + self._decode(data)
            visible = text.rstrip()
            self._space = text[len(visible) :]
            return [Prose(visible)] if visible else []
        self._buffer += data
        if self.answering:
            return [AnswerText(text)] if (text := self._decode(data)) else []
        if self.calling and self._buffer.endswith(self._close) and (call := self._call.search(self._buffer)):
            written = Written(json.loads(call[1]), call[2].decode())
            self._buffer = bytearray()
            self._calls += 1
            return [written]
        return []
