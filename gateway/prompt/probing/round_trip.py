"""Proves that a format can carry a conversation: each kind of turn must pass its grammar, and read back."""

import json
from collections.abc import Sequence
from typing import Literal

from gateway.prompt.probing.probes import AGAIN, ASK, OFFER, Probes, calling
from gateway.types import Message
from grammars import compile_arguments
from grammars.formats.learning import IDS, REPLY, THOUGHT, TOOLS, ProbeCall
from grammars.formats.rendering import write_calls
from grammars.turn.grammar import GrammarError, TurnGrammar
from grammars.turn.pieces import Prose, RawJson, Thought
from grammars.turn.read.turn import GrammarViolation, Reader
from grammars.turn.spec import TurnSpec
from grammars.turn.syntax import ModelSyntax

TRIAL: list[ProbeCall] = [
    (TOOLS[0], {"keyone": "two\nlines é", "count": -1.5, "flag": True, "nested": {"list": [None, "text"]}}),
    (TOOLS[1], {}),
    (TOOLS[0], {"keyone": "third"}),
]
_TYPES = {"keyone": {"type": "string"}, "nested": {"type": "object"}}

ThinkingState = Literal["optional", "open", "closed"]
"""Where a prompt leaves the thinking block: not yet begun, begun, or ended."""


def thinking_state(rendered: str, syntax: ModelSyntax) -> ThinkingState:
    """Returns where the rendered prompt leaves the thinking block."""
    end, thinking = rendered[-200:].rstrip(), syntax.thinking
    if end.endswith(thinking.close) and not syntax.format.has_message_headers:
        return "closed"
    return "open" if end.endswith(thinking.open.strip()) else "optional"


class RoundTrip:
    """A test of one syntax: each kind of turn, as the template writes it, must pass the grammar and read back."""

    def __init__(self, probes: Probes, syntax: ModelSyntax) -> None:
        self._probes = probes
        self._syntax = syntax
        self._schema = compile_arguments({"properties": _TYPES, "additionalProperties": True}, syntax.notation)

    def failure(self) -> str | None:
        """Returns the first kind of turn that does not read back. Calls are written as the history will show them."""
        probes, format_, thinking = self._probes, self._syntax.format, self._syntax.thinking
        is_wrapped = (probes.text_open.strip(), probes.text_close) in format_.wrappers
        text = REPLY + format_.text_close
        if format_.has_message_headers or is_wrapped:
            text = probes.written(Message("assistant", REPLY))
        if self._read(text, self._state([ASK])) != ("", REPLY, []):
            return "a text reply"
        thought = f"{thinking.open}{THOUGHT}{thinking.close}{text}"
        if thinking.expected and self._read(thought, "optional") != (THOUGHT, REPLY, []):
            return "a thought"
        calls = TRIAL[: 3 if format_.next and not probes.quirks.one_call_each else 1]
        if self._read(self._calls(calls, []), self._state([ASK])) != ("", "", calls):
            return "three calls" if len(calls) > 1 else "a call"
        earlier = [AGAIN, calling(calls), *(Message("tool", "done", call_id=id_) for id_ in IDS[: len(calls)])]
        second = self._calls(TRIAL[:1], [*earlier, Message("assistant", "Done.")])
        return None if self._read(second, self._state(earlier)) == ("", "", TRIAL[:1]) else "a second round of calls"

    def reads_calls(self, text: str, calls: Sequence[ProbeCall]) -> bool:
        """Returns whether `text` reads back as just these calls."""
        return self._read(text, "closed", required=True) == ("", "", calls)

    def _calls(self, calls: Sequence[ProbeCall], earlier: Sequence[Message]) -> str:
        count = sum(len(message.calls) for message in earlier)
        if self._probes.quirks.written_calls:
            return write_calls(self._syntax.format, calls, count)
        return self._probes.written(calling(calls, count), earlier=earlier)

    def _state(self, messages: Sequence[Message]) -> ThinkingState:
        return thinking_state(self._probes.render(messages, OFFER, True), self._syntax)

    def _read(self, text: str, state: ThinkingState, required: bool = False) -> tuple[str, str, list[ProbeCall]] | None:
        """Returns the thought, the text and the calls that `text` reads as, or None if it cannot be read."""
        syntax = self._syntax
        spec = TurnSpec(tuple((name, self._schema) for name in TOOLS), required, max_calls=4, thinking=state)
        try:
            reader = Reader(TurnGrammar(spec, syntax))
            tokens = syntax.vocabulary.encode(syntax.thinking.close + text if state == "open" else text)
            pieces = reader.feed(tokens) + reader.finish(cut=False)
            calls = [(piece.tool or "", json.loads(piece.json)) for piece in pieces if isinstance(piece, RawJson)]
        except (GrammarError, GrammarViolation, ValueError):
            return None
        thought, prose = ("".join(p.text for p in pieces if isinstance(p, kind)).strip() for kind in (Thought, Prose))
        return thought, prose, calls
