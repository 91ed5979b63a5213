"""Writes a turn in each of the two ways that formats arrange it. `grammars.turn.read.replies` mirrors this."""

from grammars import lark
from grammars.formats import marker_of, spaced
from grammars.turn.spec import TurnSpec
from grammars.turn.syntax import ModelSyntax
from grammars.turn.write.base import Writer, may_think_again
from grammars.turn.write.lexemes import spelled

_GAP = r"/[ \t\r\n]{1,4}/"
_SPACE = r"/[ \t\r\n]*/"


def write_turn(spec: TurnSpec, syntax: ModelSyntax, rest_of_head: str | None = None) -> str:
    """Returns a turn's Lark grammar. With `rest_of_head`, it starts at that last part of the first call's head."""
    if syntax.format.has_message_headers:
        return MessageWriter(spec, syntax, gap=None).write(rest_of_head)
    return InlineWriter(spec, syntax, gap=_GAP).write(rest_of_head)


class MessageWriter(Writer):
    """The writer for a format such as Harmony, where each message's header says what the message is."""

    def write(self, rest_of_head: str | None) -> str:
        """Returns the grammar of thoughts and texts in any order, and then any calls."""
        self._rules["reply"] = self._messages() if rest_of_head is None else self._calls([rest_of_head])
        return self._program(self._closed_text() if self._spec.prefilled else self._start())

    def _messages(self) -> str:
        spec, format_ = self._spec, self._format
        messages, heads = [], list(format_.first)
        if may_think_again(spec, self._syntax):
            messages.append(f"{self._markup(self._thinking.open)} {self._thought()}")
        elif not spec.required and (thought_stem := self._thinking.open.rpartition("<")[0]):
            heads = [head for head in heads if not head.startswith(thought_stem)]
        if spec.tools:
            messages.append(self._calls(heads))
        if not spec.required:
            headers = [format_.text_open, *([format_.aside] if format_.aside and spec.tools else [])]
            messages.append(f"{lark.either(map(self._markup, headers))} {self._closed_text()}")
        return " | ".join(messages)

    def _before_name(self, head: str) -> str:
        """Returns the markup before the name, less any text at its end that another header holds too.

        The lexer would take the `s` of ` to=search` for that of the header ` to=self`. Such text joins the name.
        """
        before = super()._before_name(head)
        text = self._syntax.trailing_text(before)
        return before.removesuffix(text) if text in self._format.text_open or text in self._thinking.open else before


class InlineWriter(Writer):
    """The writer for a format such as Hermes, where a thought, a text and calls follow each other in one message."""

    def write(self, rest_of_head: str | None) -> str:
        """Returns the grammar of any thought, and then the reply."""
        self._rules["reply"] = self._wrapped() if rest_of_head is None else self._calls([rest_of_head])
        closing = set(self._syntax.vocabulary.pieces(self._thinking.close))
        return self._program(self._start(self._syntax.call_tokens - closing))

    def _wrapped(self) -> str:
        """Returns the Lark for a reply in its optional wrappers. One that text may hold anyway needs no rule."""
        reply = lark.either(self._replies())
        for opener, closer in reversed(self._format.wrappers) if self._prose else ():
            if self._syntax.is_markup(opener):
                closing = f"({self._markup(closer)} {self._markup(spaced(''))})?" if closer else ""
                reply = f"({self._until(_GAP, opener)})? {reply} {closing}"
        return reply

    def _replies(self) -> list[str]:
        spec, format_, prose = self._spec, self._format, self._prose
        replies = [] if spec.required else [self._closed_text()]
        if not spec.tools:
            return replies
        for trigger, rests in format_.triggers.items():
            opening = prose.before(trigger) if prose else self._until(self._gap, trigger)
            replies.append(f"{opening} {self._calls(rests)}")
        if format_.unmarked:
            replies.append(f"{lark.either(map(self._unmarked_call, format_.unmarked))} {self._after_first_call()}")
        if prose:
            markers = filter(None, map(marker_of, format_.strays))
            replies += (f"{prose.before(marker)} {prose.anything}" for marker in markers)
        return replies

    def _unmarked_call(self, head: str) -> str:
        """Returns the Lark for a call whose head has no marker.

        Until its head is whole it may be text, so the head is one terminal.
        """
        gap = _SPACE if self._prose else f"{self._gap}?" if self._gap else ""
        names = self._names(head)
        return lark.either(f"{self._lexemes.terminal(f'{gap} {spelled(head, name)}')} {root}" for name, root in names)
