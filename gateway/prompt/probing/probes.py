"""Renders made-up conversations through a template, and cuts out what the model itself would have written."""

import json
from collections.abc import Sequence
from dataclasses import replace

from gateway.prompt.history import TemplateQuirks, arrange
from gateway.prompt.template import Template, TemplateRefusal
from gateway.types import Call, Message, Tool
from grammars.formats import CallFormat, Thinking, learning
from grammars.formats.known import GENERIC
from grammars.formats.learning import IDS, REPLY, THOUGHT, TOOLS, ProbeCall
from grammars.vocabulary import Vocabulary

ASK, AGAIN = Message("user", "probeask"), Message("user", "probeagain")
_SCHEMA = {"type": "object", "properties": {"keyone": {"type": "string", "description": "probekey"}}}
OFFER = [Tool(name, "probedescription", _SCHEMA, "") for name in TOOLS]


def calling(calls: Sequence[ProbeCall], earlier: int = 0) -> Message:
    """Returns an assistant's message that makes `calls`, after `earlier` others in the conversation."""
    made = (Call(IDS[n], name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls, earlier))
    return Message("assistant", "", tuple(made))


class Probes:
    """A template under test, with what is known of it so far.

    `quirks` and `format` are the best guesses yet, and `vocabulary` has the end tokens found yet. `learn_turn` sets the
    other fields.
    """

    def __init__(self, template: Template, vocabulary: Vocabulary, quirks: TemplateQuirks) -> None:
        self.template = template
        self.vocabulary = vocabulary
        self.quirks = quirks
        self.format: CallFormat = GENERIC
        self.thinking = Thinking(expected=False)
        self.text_open = self.text_close = self._header = ""
        self._text_ends = False

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], generate: bool, quirks: TemplateQuirks | None = None
    ) -> str:
        """Returns the rendered conversation, or "" if the template refuses it."""
        try:
            arranged = arrange(messages, tools, quirks or self.quirks, self.format, lambda value: value)
            return arranged.render(self.template, generate)
        except TemplateRefusal:
            return ""

    def after_ask(self, *messages: Message, tools: Sequence[Tool] = (), quirks: TemplateQuirks | None = None) -> str:
        """Returns the template's text after a user's question: `messages`, or without any the generation prompt."""
        return self.render([ASK, *messages], tools, not messages, quirks).partition(ASK.text)[2]

    def written(self, reply: Message, quirks: TemplateQuirks | None = None, earlier: Sequence[Message] = ()) -> str:
        """Returns the template's text for `reply`, without its header and its end of turn."""
        text = self.render([*earlier, ASK, reply], OFFER if reply.calls else (), False, quirks).partition(ASK.text)[2]
        return self.before_end(learning.after_header(text, self._header, self.thinking))

    def before_end(self, text: str) -> str:
        """Returns `text` up to its first end token."""
        spelled = (marker for marker, id_ in self.vocabulary.controls.items() if id_ in self.vocabulary.ends)
        return min((text.partition(marker)[0] for marker in spelled), key=len, default=text)

    def learn_turn(self) -> None:
        """Learns the header of a turn, its thinking markers, and the token that ends it."""
        answered = self.after_ask(Message("assistant", REPLY))
        reasoned: str | None = self.after_ask(Message("assistant", REPLY, reasoning=THOUGHT))
        if THOUGHT not in (reasoned or ""):  # some show thoughts only beside calls
            reasoned = learning.with_reply(
                self.after_ask(replace(calling([(TOOLS[0], {})]), reasoning=THOUGHT), tools=OFFER)
            )
        prompt = self.after_ask()
        self.thinking, self._header = learning.learn_thinking(prompt, answered, reasoned, self.template.source)
        self.text_open, _, tail = learning.after_header(answered, self._header, self.thinking).partition(REPLY)
        before_next_turn = self.after_ask(Message("assistant", REPLY), AGAIN).partition(REPLY)[2]
        inner = self._control_ids(self.thinking.close)
        own = [id_ for id_ in self._control_ids(tail) if id_ not in inner]
        ends = own[:1] or [id_ for id_ in self._control_ids(before_next_turn)[:1] if id_ not in inner]
        # A text may have a closing marker of its own, before the one that ends every turn.
        self._add_ends(ends + [id_ for id_ in self._control_ids(prompt)[:1] if id_ in own[:2]])
        self.text_close, self._text_ends = self.before_end(tail).strip(), bool(tail.strip())

    def learn_calls_end(self, calls: Sequence[ProbeCall], quirks: TemplateQuirks) -> None:
        """Learns the token that ends a turn of calls, where that has one of its own, as in gpt-oss and Gemma."""
        renderings = (self.after_ask(calling(calls[:count]), tools=OFFER, quirks=quirks) for count in (2, 1))
        text = next(filter(None, renderings), "").rstrip()
        _, name, tail = text.partition(TOOLS[0])
        if self._text_ends and name and self.before_end(tail) == tail:
            self._add_ends([piece for piece in self.vocabulary.pieces(text)[-1:] if isinstance(piece, int)])

    def _add_ends(self, ids: list[int]) -> None:
        """Replaces the vocabulary. A `ModelSyntax` caches what it derives from the end tokens, so they never change."""
        known = self.vocabulary
        self.vocabulary = Vocabulary(known.tokenizer, known.controls, known.ends.union(ids))

    def _control_ids(self, text: str) -> list[int]:
        return [piece for piece in self.vocabulary.pieces(text) if isinstance(piece, int)]
