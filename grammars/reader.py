"""Reads a turn's token ids back into text and calls."""

import codecs
import json
from collections.abc import Sequence
from dataclasses import dataclass

from grammars.turn import TurnGrammar


class GrammarViolation(Exception):
    """The tokens are not what the grammar allows, so the engine did not enforce it."""


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Written:
    """JSON as the model wrote it, not yet validated: the arguments of `tool`, or without one the answer."""

    tool: str | None
    json: str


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
        self.calling = False
        self.answering = False

    def feed(self, ids: Sequence[int]) -> list[Text | Written]:
        read: list[Text | Written] = []
        for id_ in ids:
            if id_ in self._vocabulary.ends:
                self._ended = True
            elif self._ended or not self._matcher.consume_token(id_):
                raise GrammarViolation("it wrote a token that the grammar forbids")
            else:
                read += self._read(self._vocabulary.decode([id_]))
        return read

    def finish(self, cut: bool) -> list[Text | Written]:
        """Ends the turn, which the token limit `cut` or the model ended. A partial call is dropped."""
        if not cut and not self._matcher.is_accepting():
            raise GrammarViolation("it stopped where the turn cannot end")
        if self.answering:
            return [] if cut else [Written(None, self._buffer.decode())]
        return [Text(self._space)] if self._space and not self.calling else []

    @property
    def partial_answer(self) -> str:
        return self._buffer.decode(errors="ignore") if self.answering else ""

    def _read(self, data: bytes) -> list[Text | Written]:
        shape = self._grammar.shape
        if not self._started:
            self._started = True
            self.answering = shape.answer is not None and (not shape.tools or data[:1] in b"{[")
        if data == self._open:
            self.calling = True
        if not (self.calling or self.answering):
            # Trailing space waits: before a call it is the template's separator, not text.
            text = self._space + self._decode(data)
            visible = text.rstrip()
            self._space = text[len(visible) :]
            return [Text(visible)] if visible else []
        self._buffer += data
        if self.calling and self._buffer.endswith(self._close) and (call := self._call.search(self._buffer)):
            written = Written(json.loads(call[1]), call[2].decode())
            self._buffer = bytearray()
            return [written]
        return []
