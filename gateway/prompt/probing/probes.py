"""Renders made-up conversations through a template, and cuts out what the model itself would have written."""

import json
from collections.abc import Sequence
from dataclasses import replace

from gateway.prompt.history import TemplateQuirks, arrange
from gateway.prompt.template import Template, TemplateRefusal
from gateway.types import Call, Message, Tool
from grammars.formats import CallFormat, Thinking, learning
from grammars.formats.known import GENERIC
from grammars.formats.learning import IDS, SAID, THOUGHT, TOOLS, ProbeCall
from grammars.vocabulary import Vocabulary

ASK, AGAIN = Message("user", "probeask"), Message("user", "probeagain")
_SCHEMA = {"type": "object", "properties": {"keyone": {"type": "string", "description": "probekey"}}}
OFFER = [Tool(name, "probedescription", _SCHEMA, "") for name in TOOLS]


def calling(calls: Sequence[ProbeCall], earlier: int = 0) -> Message:
    made = (Call(IDS[n], name, json.dumps(arguments)) for n, (name, arguments) in enumerate(calls, earlier))
    return Message("assistant", "", tuple(made))


class Probes:
    """`style` and `format` are the best that is known so far. `learn_turn` sets the other fields."""

    def __init__(self, template: Template, vocabulary: Vocabulary, style: TemplateQuirks) -> None:
        self.template = template
        self.vocabulary = vocabulary
        self.style = style
        self.format: CallFormat = GENERIC
        self.thinking = Thinking(expected=False)
        self.text_open = self.text_close = self._header = ""
        self._text_ends = False

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], generate: bool, style: TemplateQuirks | None = None
    ) -> str:
        """Empty if the template refuses."""
        try:
            arranged = arrange(messages, tools, style or self.style, self.format, lambda value: value)
            return arranged.render(self.template, generate)
        except TemplateRefusal:
            return ""

    def after_ask(self, *messages: Message, tools: Sequence[Tool] = (), style: TemplateQuirks | None = None) -> str:
        return self.render([ASK, *messages], tools, not messages, style).partition(ASK.text)[2]

    def written(self, reply: Message, style: TemplateQuirks | None = None, earlier: Sequence[Message] = ()) -> str:
        """The template's text for `reply`, without its header and its end of turn."""
        text = self.render([*earlier, ASK, reply], OFFER if reply.calls else (), False, style).partition(ASK.text)[2]
        return self.before_end(learning.after_header(text, self._header, self.thinking))

    def before_end(self, text: str) -> str:
        spelled = (marker for marker, id_ in self.vocabulary.controls.items() if id_ in self.vocabulary.ends)
        return min((text.partition(marker)[0] for marker in spelled), key=len, default=text)

    def learn_turn(self) -> None:
        """The header of a turn, its thinking markers, and the token that ends it."""
        said = self.after_ask(Message("assistant", SAID))
        reasoned: str | None = self.after_ask(Message("assistant", SAID, reasoning=THOUGHT))
        if THOUGHT not in (reasoned or ""):  # some show thoughts only beside calls
            reasoned = learning.with_reply(
                self.after_ask(replace(calling([(TOOLS[0], {})]), reasoning=THOUGHT), tools=OFFER)
            )
        prompt = self.after_ask()
        self.thinking, self._header = learning.learn_thinking(prompt, said, reasoned, self.template.source)
        self.text_open, _, tail = learning.after_header(said, self._header, self.thinking).partition(SAID)
        reader_grammar = self.after_ask(Message("assistant", SAID), AGAIN).partition(SAID)[2]
        inner = self._controls(self.thinking.close)
        own = [id_ for id_ in self._controls(tail) if id_ not in inner]
        ends = own[:1] or [id_ for id_ in self._controls(reader_grammar)[:1] if id_ not in inner]
        # A text may have a closing marker of its own, before the one that ends every turn.
        self.vocabulary.ends |= {*ends, *(id_ for id_ in self._controls(prompt)[:1] if id_ in own[:2])}
        self.text_close, self._text_ends = self.before_end(tail).strip(), bool(tail.strip())

    def learn_calls_end(self, calls: Sequence[ProbeCall], style: TemplateQuirks) -> None:
        """A turn of calls may end with a marker of its own, as in gpt-oss and Gemma."""
        renderings = (self.after_ask(calling(calls[:count]), tools=OFFER, style=style) for count in (2, 1))
        text = next(filter(None, renderings), "").rstrip()
        if self._text_ends and TOOLS[0] in text and self.before_end(tail := text.partition(TOOLS[0])[2]) == tail:
            self.vocabulary.ends |= {piece for piece in self.vocabulary.pieces(text)[-1:] if isinstance(piece, int)}

    def _controls(self, text: str) -> list[int]:
        return [piece for piece in self.vocabulary.pieces(text) if isinstance(piece, int)]
