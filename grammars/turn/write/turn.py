"""Writes the Lark for a turn's shape in one model's language."""

import re

from grammars import lark
from grammars.formats import NAME, marker_of, spaced
from grammars.formats.writing import spell_name
from grammars.turn.spec import TurnSpec
from grammars.turn.syntax import ModelSyntax
from grammars.turn.write.lexemes import Lexemes, spelled
from grammars.turn.write.text import ProseWriter

NAME_TAIL = "A-Za-z0-9_.-"
"""With these a model may write on past the name of a tool."""
_GAP = r"/[ \t\r\n]{1,4}/"
_SPACE = r"/[ \t\r\n]*/"


def call_limit(spec: TurnSpec, syntax: ModelSyntax) -> int:
    return spec.max_calls if syntax.format.next else 1


def answers_directly(spec: TurnSpec, syntax: ModelSyntax) -> bool:
    """Where a call starts as JSON does, the lexer cannot keep both apart; an answer then counts as prose."""
    starts_as_json = syntax.vocabulary.spell(syntax.format.trigger).startswith((b"{", b"["))
    return spec.answer is not None and not (spec.tools and starts_as_json)


def may_think_again(spec: TurnSpec, syntax: ModelSyntax) -> bool:
    """Where a thought's header starts as a call's does, masking the thought would turn it into a call."""
    return syntax.format.has_message_headers and syntax.thinking.expected and not (spec.required or spec.resumed)


def odd_names(spec: TurnSpec) -> tuple[str, ...]:
    return tuple(name for name, _ in spec.tools if not re.fullmatch(f"[{NAME_TAIL}]+", name))


class Writer:
    def __init__(self, spec: TurnSpec, syntax: ModelSyntax, rest_of_head: str | None = None) -> None:
        self._max_calls = call_limit(spec, syntax)
        self._direct_answer = answers_directly(spec, syntax)
        self._rest_of_head = rest_of_head
        self._spec = spec
        self._syntax = syntax
        self._format = syntax.format
        self._thinking = syntax.thinking
        self._vocabulary = syntax.vocabulary
        self._lexemes = Lexemes(syntax.vocabulary)
        self._rules = self._lexemes.rules
        self._until, self._markup = self._lexemes.until, self._lexemes.markup
        self._gap = (
            _GAP
            if (spec.thinking or self._format.first[0][0].isspace()) and not self._format.has_message_headers
            else None
        )
        self._prose = self._prose_writer()

    def write(self) -> str:
        if self._rest_of_head is not None:
            self._rules["reply"] = self._calls([self._rest_of_head])
        else:
            self._rules["reply"] = " | ".join(self._messages()) if self._format.has_message_headers else self._wrapped()
        start = "reply"
        if self._spec.thinking in ("optional", "open"):
            start = self._thought()
        if self._spec.thinking == "optional":
            gap = None if self._format.has_message_headers else _GAP
            start = f"(reply | {self._until(gap, self._thinking.open)} {start})"
        if self._spec.prefilled and self._format.has_message_headers:
            start = self._said_and_closed()
        # The end stays optional: llguidance then takes its own EOS as the end of input, which it can roll back.
        return lark.program(f"{start} {lark.tokens(self._vocabulary.ends)}?", self._rules)

    def _prose_writer(self) -> ProseWriter | None:
        """With prose masked, a model that owes JSON often calls again, for ever. So it too may write text."""
        spec = self._spec
        if spec.required or spec.text or (spec.answer and not spec.tools):
            return None
        starts = [r"/[{\[]/"] if self._direct_answer else []
        if spec.thinking == "optional" and not self._thinking.expected:
            starts.append(lark.literal(self._thinking.open))
        # Only the whole head of a call is markup: plain JSON may well start with a name.
        starts += (spelled(head.rstrip(), self._any_name(head)) for head in self._format.unmarked)
        return ProseWriter(self._lexemes, self._syntax, starts)

    def _thought(self) -> str:
        """Free text, where calls may be drafted. The turn may end in it: the reader looks for a call at its end."""
        text = f"/(?s:.+)/ & {lark.without([self._thinking.close])}"
        drafts = self._syntax.call_tokens - set(self._vocabulary.pieces(self._thinking.close))
        free = self._lexemes.terminal(text)
        before = f"({free}? {lark.tokens(drafts)})* " if drafts and not self._format.has_message_headers else ""
        self._rules["thought"] = f"{before}({free}? | {self._until(text, self._thinking.close)} reply)"
        return "thought"

    def _wrapped(self) -> str:
        """A wrapper that text may hold anyway needs no rule."""
        reply = lark.either(self._replies())
        for opener, closer in reversed(self._format.wrappers) if self._prose else ():
            if self._syntax.is_markup(opener):
                closing = f"({self._markup(closer)} {self._markup(spaced(''))})?" if closer else ""
                reply = f"({self._until(_GAP, opener)})? {reply} {closing}"
        return reply

    def _replies(self) -> list[str]:
        spec, format_, prose = self._spec, self._format, self._prose
        replies = [] if spec.required else [self._said_and_closed()]
        if not spec.tools:
            return replies
        for trigger, rests in format_.triggers.items():
            replies.append(
                f"{prose.before(trigger) if prose else self._until(self._gap, trigger)} {self._calls(rests)}"
            )
        if format_.unmarked:
            replies.append(f"{lark.either(map(self._unmarked_call, format_.unmarked))} {self._after_first_call()}")
        if prose:
            replies += (
                f"{prose.before(marker)} {prose.anything}" for marker in map(marker_of, format_.strays) if marker
            )
        return replies

    def _messages(self) -> list[str]:
        """In a framed format, each message's header says what it is."""
        spec, format_ = self._spec, self._format
        messages, heads = [], list(format_.first)
        if may_think_again(spec, self._syntax):
            messages.append(f"{self._markup(self._thinking.open)} {self._thought()}")
        elif not spec.required:
            heads = [head for head in heads if not self._starts_as_thought(head)]
        if spec.tools:
            messages.append(self._calls(heads))
        if not spec.required:
            headers = [format_.text_open, *([format_.aside] if format_.aside and spec.tools else [])]
            messages.append(f"{lark.either(map(self._markup, headers))} {self._said_and_closed()}")
        return messages

    def _starts_as_thought(self, head: str) -> bool:
        stem = self._thinking.open.rpartition("<")[0]
        return bool(stem) and head.startswith(stem)

    def _said_and_closed(self) -> str:
        format_, said = self._format, lark.either(self._said())
        if not (end := self._syntax.text_end):
            return said
        more = f"{self._markup(format_.between if format_.text_close else '')} reply"
        if not (marker_of(format_.between) and self._spec.tools and self._prose):
            end, more = format_.text_close, ""
        elif format_.text_close:
            more = f"({more})?"
        if self._prose and end and self._vocabulary.split_text(end)[0]:
            return f"({said} | {self._prose.before(end)} {more})"
        return f"{said} ({self._markup(end)} {more})?" if end else said

    def _said(self) -> list[str]:
        spec, said = self._spec, []
        if self._prose:
            owed = spec.thinking == "closed" and not spec.tools  # see `Generation.run`
            said.append(self._prose.whole(blank=not owed))
        if spec.answer and self._direct_answer:
            self._rules.update(spec.answer.rules)
            gap = f"{self._lexemes.terminal(self._gap)}? " if self._gap else ""
            said.append(gap + spec.answer.root)
        if spec.text:  # with no gap before it, which could not be told from its own spaces
            self._rules.update(spec.text.rules)
            said.append(spec.text.root)
        return said

    def _calls(self, heads: list[str]) -> str:
        return f"{self._call(heads)} {self._after_first_call()}"

    def _after_first_call(self) -> str:
        """A call is whole once it is closed, so the model may end its turn without the markup that ends the list."""
        format_, most = self._format, self._max_calls
        close = "" if format_.keyed else lark.either(map(self._markup, format_.close))
        more = ""
        if most > 1:
            self._rules["next_call"] = f"{self._call(format_.next_heads)} {close}"
            more = lark.repeat("next_call", 0, most - 1)
        end = format_.end.strip()
        ends = ["", end, *(f"{end}{spaced(closer)}" for _, closer in format_.wrappers if closer)]
        endings = lark.either(self._markup(spaced(ending + spaced("") if ending else "")) for ending in ends)
        return self._lexemes.rule(f"{close} {more} {endings}")

    def _call(self, heads: list[str]) -> str:
        """Heads that differ only before the name share all that follows, and those that differ only after it too."""
        tails: dict[str, list[str]] = {}
        for head in heads:
            before = self._before_name(head)
            tails.setdefault(before, []).append(head.removeprefix(before))
        ways = (f"{self._markup(before)} {self._named(own, before + own[0])}" for before, own in tails.items())
        return lark.either(ways)

    def _before_name(self, head: str) -> str:
        """The lexer would take the `s` of ` to=search` for that of the header ` to=self`. Such text joins the name."""
        before = head.partition(NAME)[0]
        last = self._vocabulary.pieces(before)[-1:]
        text = last[0] if last and isinstance(last[0], str) else ""
        headers = (self._format.text_open, self._thinking.open)
        return (
            before.removesuffix(text)
            if self._format.has_message_headers and any(text in h for h in headers)
            else before
        )

    def _named(self, tails: list[str], head: str) -> str:
        """A tool's name, the rest of the head in any of the spellings `tails`, and the tool's arguments."""
        names = self._names(head, self._names_may_run_on(head))
        ways = (f"{lark.either(self._markup(tail, name) for tail in tails)} {root}" for name, root in names)
        return self._lexemes.rule(" | ".join(ways))

    def _unmarked_call(self, head: str) -> str:
        """Until its head is whole it may be text, so the head is one terminal. Another name is not masked either."""
        gap = _SPACE if self._prose else f"{self._gap}?" if self._gap else ""
        names = self._names(head, self._names_may_run_on(head), any_name=self._prose is not None)
        return lark.either(f"{self._lexemes.terminal(f'{gap} {spelled(head, name)}')} {root}" for name, root in names)

    def _names(self, head: str, strangers: bool, any_name: bool = False) -> list[tuple[str, str]]:
        """Each name as Lark, with the rule for its arguments."""
        names = [(lark.literal(spell_name(head, name)), tool) for name, tool in self._spec.tools]
        if strangers:
            known = self._lexemes.terminal(lark.either(name for name, _ in names))
            other = f"(({'' if any_name else known} /[{NAME_TAIL}]+/) & ~{known})"
            names.append((other, self._syntax.any_arguments))
        for _, schema in names:
            self._rules.update(schema.rules)
        return [(name, schema.root) for name, schema in names]

    def _any_name(self, head: str) -> str:
        odd = (lark.literal(spell_name(head, name)) for name in odd_names(self._spec))
        return lark.either([f"/[{NAME_TAIL}]+/", *odd])

    def _names_may_run_on(self, head: str) -> bool:
        """A mask would cut `delete_files` to `delete_file`. But where one tool is forced, the client chose its name."""
        spec = self._spec
        ends_clearly = not re.match(f"[{NAME_TAIL}]", head.partition(NAME)[2])
        return NAME in head and ends_clearly and not (spec.required and len(spec.tools) == 1)
