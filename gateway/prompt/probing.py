"""Finds out how a model writes its turns and what its template can take, by rendering probes through it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway.errors import StartupError
from gateway.prompt.history import Style, arrange
from gateway.prompt.template import Template, TemplateRefusal
from gateway.types import Call, Message, Tool
from grammars import compile_arguments
from grammars.formats import CallFormat, learning
from grammars.formats.known import FORMATS, GENERIC, recognise
from grammars.formats.learning import IDS, SAID, THOUGHT, TOOLS, ProbeCall
from grammars.turn.grammar import GrammarError, TurnGrammar
from grammars.turn.language import Language
from grammars.turn.reader import GrammarViolation, Reader, Written
from grammars.turn.shape import TurnShape
from grammars.vocabulary import Vocabulary

_ASK = Message("user", "probeask")
_SCHEMA = {"type": "object", "properties": {"keyone": {"type": "string", "description": "probekey"}}}
_OFFER = [Tool(name, "probedescription", _SCHEMA, "") for name in TOOLS]
_TRIAL: list[ProbeCall] = [
    (TOOLS[0], {"keyone": "two\nlines é", "count": -1.5, "flag": True, "nested": {"list": [None, "text"]}}),
    (TOOLS[1], {}),
]


@dataclass(frozen=True)
class Findings:
    language: Language
    style: Style
    reply_open: str
    """Markup that starts every reply, for the prompt to end with."""
    reason: str
    """Why this format, for the start-up log."""


def probe(template: Template, vocabulary: Vocabulary, forced: str | None) -> Findings:
    """`forced` names a format to use whatever the template writes. Adds the template's end markers to `vocabulary`."""
    return _Prober(template, vocabulary).run(forced)


class _Prober:
    def __init__(self, template: Template, vocabulary: Vocabulary) -> None:
        self._template = template
        self._vocabulary = vocabulary
        self._format = GENERIC
        self._style = Style()

    def run(self, forced: str | None) -> Findings:
        try:
            self._template.render([{"role": "user", "content": _ASK.text}], [])
        except TemplateRefusal as refusal:
            raise StartupError(f"its chat template fails on a plain message: {refusal}") from None
        self._mend([Message("system", "proberule"), _ASK], [], {"no_system": True, "alternating": True})
        shows_tools = self._mend([_ASK], _OFFER, {"tools": "system field"}, {"tools": "written"}).tools != "written"
        self._learn_turn()
        native, reason = self._learn_calls(), "read back from its template"
        if native is None:
            self._style = replace(self._style, written_calls=True)
            native = self._hinted() if shows_tools else None
            reason = "its template takes tools, and it has this format's markers"
        self._format = FORMATS[forced] if forced else native or GENERIC
        if native is None or self._format.name != native.name:
            self._style = replace(self._style, tools="written", written_calls=True)
            reason = "its template writes no call that can be read back"
        if not self._format.framed:
            self._format = replace(self._format, text_open=self._text_open if self._text_open.isspace() else "")
        self._learn_history()
        language = Language(self._vocabulary, self._format, self._thinking)
        reply_open = self._text_open if self._text_open.strip() and not self._format.framed else ""
        return Findings(language, self._style, reply_open, "set in the configuration" if forced else reason)

    def _render(
        self, messages: Sequence[Message], tools: Sequence[Tool], generate: bool, style: Style | None = None
    ) -> str | None:
        try:
            return self._template.render(
                *arrange(messages, tools, style or self._style, self._format, lambda v: v), generate
            )
        except TemplateRefusal:
            return None

    def _after_ask(self, *messages: Message, tools: Sequence[Tool] = (), style: Style | None = None) -> str | None:
        rendered = self._render([_ASK, *messages], tools, not messages, style)
        return rendered and rendered.partition(_ASK.text)[2]

    def _mend(self, messages: Sequence[Message], tools: Sequence[Tool], *remedies: dict[str, Any]) -> Style:
        """Keeps the style if the prompt holds all of `messages` and `tools`, else takes the first remedy that helps."""
        wanted = [message.text for message in messages]
        if tools:
            wanted.append("probedescription")
        wanted += [value for m in messages for call in m.calls for value in json.loads(call.arguments).values()]
        for style in [self._style, *(replace(self._style, **remedy) for remedy in remedies), self._style.plainest()]:
            rendered = self._render(messages, tools, True, style) or ""
            if all(text in rendered for text in wanted):
                self._style = style
                return style
        raise StartupError("its chat template drops part of a plain conversation; set `chat_template`")

    def _learn_turn(self) -> None:
        """The header of a turn, its thinking markers, and the token that ends it."""
        said = self._after_ask(Message("assistant", SAID)) or ""
        reasoned = self._after_ask(Message("assistant", SAID, reasoning=THOUGHT))
        if THOUGHT not in (reasoned or ""):  # some show thoughts only beside calls
            reasoned = self._after_ask(replace(_calling([(TOOLS[0], {})]), reasoning=THOUGHT), tools=_OFFER)
            reasoned = reasoned and learning.with_reply(reasoned)
        prompt = self._after_ask() or ""
        self._thinking, self._header = learning.learn_thinking(prompt, said, reasoned, self._template.source)
        self._text_open, _, tail = learning.after_header(said, self._header, self._thinking).partition(SAID)
        followed = (self._after_ask(Message("assistant", SAID), Message("user", "again")) or "").partition(SAID)[2]
        inner = self._vocabulary.pieces(self._thinking.close)
        ends = (
            p
            for text in (tail, followed)
            for p in self._vocabulary.pieces(text)
            if isinstance(p, int) and p not in inner
        )
        self._vocabulary.ends |= {end} if (end := next(ends, None)) is not None else set()
        self._text_close, self._text_ends = self._before_end(tail), bool(tail.strip())

    def _before_end(self, text: str) -> str:
        spelled = (marker for marker, id_ in self._vocabulary.controls.items() if id_ in self._vocabulary.ends)
        return min((text.partition(marker)[0] for marker in spelled), key=len, default=text)

    def _learn_calls(self) -> CallFormat | None:
        for null_content, string_arguments in ((False, False), (True, False), (False, True), (True, True)):
            style = replace(self._style, null_content=null_content, string_arguments=string_arguments)

            def render(calls: Sequence[ProbeCall], style: Style = style) -> str | None:
                text = self._after_ask(_calling(calls), tools=_OFFER, style=style)
                return text and self._before_end(learning.after_header(text, self._header, self._thinking))

            self._learn_calls_end(style)
            for candidate in learning.candidates(render):
                if self._text_open.strip():
                    candidate = replace(candidate, text_open=self._text_open, text_close=self._text_close)
                trial = _TRIAL if candidate.next else _TRIAL[:1]
                empty_text = candidate.framed and candidate.first[0].startswith(candidate.text_open)
                if not empty_text and self._reads_back(candidate, render(trial) or "", trial):
                    self._style = style
                    return recognise(candidate)
        return None

    def _learn_calls_end(self, style: Style) -> None:
        """A turn of calls may end with a marker of its own, as in gpt-oss and Gemma."""
        renderings = (self._after_ask(_calling(_TRIAL[:count]), tools=_OFFER, style=style) for count in (2, 1))
        calls = next(filter(None, renderings), "").rstrip()
        if self._text_ends and TOOLS[0] in calls and self._before_end(tail := calls.partition(TOOLS[0])[2]) == tail:
            self._vocabulary.ends |= {piece for piece in self._vocabulary.pieces(calls)[-1:] if isinstance(piece, int)}

    def _reads_back(self, format_: CallFormat, text: str, calls: Sequence[ProbeCall]) -> bool:
        language = Language(self._vocabulary, format_, self._thinking)
        schema = compile_arguments(
            {"properties": {"nested": {"type": "object"}}, "additionalProperties": True}, language.notation
        )
        try:
            reader = Reader(TurnGrammar(TurnShape(tuple((name, schema) for name in TOOLS), max_calls=2), language))
            read = reader.feed(self._vocabulary.encode(text)) + reader.finish(cut=False)
        except (GrammarError, GrammarViolation):
            return False
        return [(p.tool, json.loads(p.json)) if isinstance(p, Written) else p for p in read] == list(calls)

    def _hinted(self) -> CallFormat | None:
        """For a template that takes tools but writes no calls: the format that its prompt or tokenizer points to."""
        prompt = self._render([_ASK], _OFFER, True) or ""
        taught = (f for f in FORMATS.values() if f.follows_text and f.first[0].partition('"$')[0] in prompt)
        own_tokens = (f for f in FORMATS.values() if f.markers and f.markers <= self._vocabulary.controls.keys())
        return next(taught, None) or next(own_tokens, None)

    def _learn_history(self) -> None:
        def exchange(*values: str, text: str = "", long_ids: bool = False) -> list[Message]:
            calls = tuple(
                Call(IDS[n] * 2 if long_ids else IDS[n], TOOLS[n], json.dumps({"keyone": v}))
                for n, v in enumerate(values)
            )
            results = [
                Message("tool", f"result {value[::-1]}", call_id=call.id)
                for call, value in zip(calls, values, strict=True)
            ]
            return [Message("assistant", text, calls, reasoning=THOUGHT), *results]

        rule, late, again = (
            Message("system", "proberule"),
            Message("system", "probelate"),
            Message("user", "probeagain"),
        )
        said, written = Message("assistant", SAID), {"written_calls": True, "written_results": True}
        self._mend([_ASK, again], [], {"alternating": True})
        self._mend(
            [_ASK, said, late, again], [], {"no_late_system": True}, {"no_late_system": True, "alternating": True}
        )
        self._mend([_ASK, *exchange("1st")], _OFFER, {"written_results": True}, written)
        calling, result = exchange("1st")
        if self._after_ask(calling, result) == self._after_ask(calling, Message("user", result.text)):
            self._style = replace(self._style, written_results=True)  # or the model takes a result for a new question
        self._mend([_ASK, *exchange("1st", long_ids=True)], _OFFER, {"short_ids": True})
        self._mend([_ASK, *exchange("1st", "2nd")], _OFFER, {"one_call_each": True}, written)
        beside = ({"text_beside_calls": way} for way in ("apart", "written"))
        self._mend([_ASK, *exchange("1st", text="probetext"), said, again], _OFFER, *beside)
        self._mend([rule, _ASK, *exchange("1st")], _OFFER, {"no_system": True, "alternating": True})
        # These are rare, and a template that refuses them gets plain turns for that request alone.
        for messages in ([rule, _ASK, *exchange("1st", "2nd"), late], [_ASK, *exchange("1st"), again]):
            if self._render(messages, _OFFER, True) is not None:
                self._mend(messages, _OFFER, {"no_late_system": True}, written)


def _calling(calls: Sequence[ProbeCall]) -> Message:
    return Message("assistant", "", tuple(Call(IDS[n], name, json.dumps(a)) for n, (name, a) in enumerate(calls)))
