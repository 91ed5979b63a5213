"""Writes the Lark for a turn's shape in one model's language."""

import re

from grammars import lark
from grammars.formats import NAME, marker_of, spaced
from grammars.formats.writing import spell_name
from grammars.turn.language import Language
from grammars.turn.lexemes import Lexemes, spelled
from grammars.turn.prose import ProseWriter
from grammars.turn.shape import TurnShape

NAME_TAIL = "A-Za-z0-9_.-"
"""With these a model may write on past the name of a tool."""
_GAP = r"/[ \t\r\n]{1,4}/"
_SPACE = r"/[ \t\r\n]*/"


def call_limit(shape: TurnShape, language: Language) -> int:
    return shape.max_calls if language.format.next else 1


def answers_directly(shape: TurnShape, language: Language) -> bool:
    """Where a call starts as JSON does, the lexer cannot keep both apart; an answer then counts as prose."""
    starts_as_json = language.vocabulary.spell(language.format.trigger).startswith((b"{", b"["))
    return shape.answer is not None and not (shape.tools and starts_as_json)


def may_think_again(shape: TurnShape, language: Language) -> bool:
    """Where a thought's header starts as a call's does, masking the thought would turn it into a call."""
    return language.format.framed and language.thinking.expected and not (shape.required or shape.resumed)


def odd_names(shape: TurnShape) -> tuple[str, ...]:
    return tuple(name for name, _ in shape.tools if not re.fullmatch(f"[{NAME_TAIL}]+", name))


class Writer:
    def __init__(self, shape: TurnShape, language: Language, rest_of_head: str | None = None) -> None:
        self._max_calls = call_limit(shape, language)
        self._direct_answer = answers_directly(shape, language)
        self._rest_of_head = rest_of_head
        self._shape = shape
        self._language = language
        self._format = language.format
        self._thinking = language.thinking
        self._vocabulary = language.vocabulary
        self._lexemes = Lexemes(language.vocabulary)
        self._rules = self._lexemes.rules
        self._until, self._markup = self._lexemes.until, self._lexemes.markup
        self._gap = _GAP if (shape.thinking or self._format.first[0][0].isspace()) and not self._format.framed else None
        self._prose = self._prose_writer()

    def write(self) -> str:
        if self._rest_of_head is not None:
            self._rules["reply"] = self._calls([self._rest_of_head])
        else:
            self._rules["reply"] = " | ".join(self._messages()) if self._format.framed else self._wrapped()
        start = "reply"
        if self._shape.thinking in ("optional", "open"):
            start = self._thought()
        if self._shape.thinking == "optional":
            start = f"(reply | {self._until(None if self._format.framed else _GAP, self._thinking.open)} {start})"
        if self._shape.prefilled and self._format.framed:
            start = self._said_and_closed()
        # The end stays optional: llguidance then takes its own EOS as the end of input, which it can roll back.
        return lark.program(f"{start} {lark.tokens(self._vocabulary.ends)}?", self._rules)

    def _prose_writer(self) -> ProseWriter | None:
        """With prose masked, a model that owes JSON often calls again, for ever. So it too may write text."""
        shape = self._shape
        if shape.required or shape.text or (shape.answer and not shape.tools):
            return None
        starts = [r"/[{\[]/"] if self._direct_answer else []
        if shape.thinking == "optional" and not self._thinking.expected:
            starts.append(lark.literal(self._thinking.open))
        # Only the whole head of a call is markup: plain JSON may well start with a name.
        starts += (spelled(head.rstrip(), self._any_name(head)) for head in self._format.unmarked)
        return ProseWriter(self._lexemes, self._language, starts)

    def _thought(self) -> str:
        """Free text, where calls may be drafted. The turn may end in it: the reader looks for a call at its end."""
        text = f"/(?s:.+)/ & {lark.without([self._thinking.close])}"
        drafts = self._language.call_tokens - set(self._vocabulary.pieces(self._thinking.close))
        free = self._lexemes.terminal(text)
        before = f"({free}? {lark.tokens(drafts)})* " if drafts and not self._format.framed else ""
        self._rules["thought"] = f"{before}({free}? | {self._until(text, self._thinking.close)} reply)"
        return "thought"

    def _wrapped(self) -> str:
        """A wrapper that text may hold anyway needs no rule."""
        reply = lark.either(self._replies())
        for opener, closer in reversed(self._format.wrappers) if self._prose else ():
            if self._language.is_markup(opener):
                closing = f"({self._markup(closer)} {self._markup(spaced(''))})?" if closer else ""
                reply = f"({self._until(_GAP, opener)})? {reply} {closing}"
        return reply

    def _replies(self) -> list[str]:
        shape, format_, prose = self._shape, self._format, self._prose
        replies = [] if shape.required else [self._said_and_closed()]
        if not shape.tools:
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
        shape, format_ = self._shape, self._format
        messages, heads = [], list(format_.first)
        if may_think_again(shape, self._language):
            messages.append(f"{self._markup(self._thinking.open)} {self._thought()}")
        elif not shape.required:
            heads = [head for head in heads if not self._starts_as_thought(head)]
        if shape.tools:
            messages.append(self._calls(heads))
        if not shape.required:
            headers = [format_.text_open, *([format_.aside] if format_.aside and shape.tools else [])]
            messages.append(f"{lark.either(map(self._markup, headers))} {self._said_and_closed()}")
        return messages

    def _starts_as_thought(self, head: str) -> bool:
        stem = self._thinking.open.rpartition("<")[0]
        return bool(stem) and head.startswith(stem)

    def _said_and_closed(self) -> str:
        format_, said = self._format, lark.either(self._said())
        if not (end := self._language.text_end):
            return said
        more = f"{self._markup(format_.between if format_.text_close else '')} reply"
        if not (marker_of(format_.between) and self._shape.tools and self._prose):
            end, more = format_.text_close, ""
        elif format_.text_close:
            more = f"({more})?"
        if self._prose and end and self._vocabulary.split_text(end)[0]:
            return f"({said} | {self._prose.before(end)} {more})"
        return f"{said} ({self._markup(end)} {more})?" if end else said

    def _said(self) -> list[str]:
        shape, said = self._shape, []
        if self._prose:
            owed = shape.thinking == "closed" and not shape.tools  # see `Generation.run`
            said.append(self._prose.whole(blank=not owed))
        if shape.answer and self._direct_answer:
            self._rules.update(shape.answer.rules)
            gap = f"{self._lexemes.terminal(self._gap)}? " if self._gap else ""
            said.append(gap + shape.answer.root)
        if shape.text:  # with no gap before it, which could not be told from its own spaces
            self._rules.update(shape.text.rules)
            said.append(shape.text.root)
        return said

    def _calls(self, heads: list[str]) -> str:
        return f"{self._call(heads)} {self._after_first_call()}"

    def _after_first_call(self) -> str:
        """A call is whole once it is closed, so the model may end its turn without the markup that ends the list."""
        format_, most = self._format, self._max_calls
        close = "" if format_.keyed else lark.either(map(self._markup, format_.close))
        more = ""
        if most > 1:
            self._rules["next_call"] = f"{self._call(format_.further)} {close}"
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
        return before.removesuffix(text) if self._format.framed and any(text in h for h in headers) else before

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
        names = [(lark.literal(spell_name(head, name)), tool) for name, tool in self._shape.tools]
        if strangers:
            known = self._lexemes.terminal(lark.either(name for name, _ in names))
            other = f"(({'' if any_name else known} /[{NAME_TAIL}]+/) & ~{known})"
            names.append((other, self._language.any_arguments))
        for _, schema in names:
            self._rules.update(schema.rules)
        return [(name, schema.root) for name, schema in names]

    def _any_name(self, head: str) -> str:
        odd = (lark.literal(spell_name(head, name)) for name in odd_names(self._shape))
        return lark.either([f"/[{NAME_TAIL}]+/", *odd])

    def _names_may_run_on(self, head: str) -> bool:
        """A mask would cut `delete_files` to `delete_file`. But where one tool is forced, the client chose its name."""
        shape = self._shape
        ends_clearly = not re.match(f"[{NAME_TAIL}]", head.partition(NAME)[2])
        return NAME in head and ends_clearly and not (shape.required and len(shape.tools) == 1)
