"""Writes the Lark for the parts of a turn that every format has. `grammars.turn.read.base` mirrors this."""

import re
from collections.abc import Collection

from grammars import lark
from grammars.formats import NAME, marker_of, spaced
from grammars.formats.rendering import spell_name
from grammars.turn.spec import TurnSpec
from grammars.turn.syntax import ModelSyntax
from grammars.turn.write.lexemes import Lexemes, spelled
from grammars.turn.write.text import ProseWriter

NAME_TAIL = "A-Za-z0-9_.-"
"""The characters of a name that is not among the tools."""


def call_limit(spec: TurnSpec, syntax: ModelSyntax) -> int:
    """Returns how many calls the turn may hold in this format."""
    return spec.max_calls if syntax.format.next else 1


def answers_directly(spec: TurnSpec, syntax: ModelSyntax) -> bool:
    """Returns whether the grammar holds the JSON answer's own rules.

    Where a call starts as JSON does, the lexer cannot keep both apart; an answer then counts as prose.
    """
    starts_as_json = syntax.vocabulary.spell(syntax.format.trigger).startswith((b"{", b"["))
    return spec.answer is not None and not (spec.tools and starts_as_json)


def may_think_again(spec: TurnSpec, syntax: ModelSyntax) -> bool:
    """Returns whether any message of a format with headers may be a thought.

    Where a thought's header starts as a call's does, masking the thought would turn it into a call.
    """
    return syntax.thinking.expected and not (spec.required or spec.resumed)


def odd_names(spec: TurnSpec) -> tuple[str, ...]:
    """Returns the tool names that hold characters outside `NAME_TAIL`."""
    return tuple(name for name, _ in spec.tools if not re.fullmatch(f"[{NAME_TAIL}]+", name))


class Writer:
    """The Lark rules for a thought, an answer, prose and calls. A subclass puts them in order, in the rule `reply`."""

    def __init__(self, spec: TurnSpec, syntax: ModelSyntax, gap: str | None) -> None:
        """`gap` is the Lark for the space that may stand around a thought and before a call, if any may."""
        self._spec = spec
        self._syntax = syntax
        self._format = syntax.format
        self._thinking = syntax.thinking
        self._lexemes = Lexemes(syntax.vocabulary)
        self._rules = self._lexemes.rules
        self._until, self._markup = self._lexemes.until, self._lexemes.markup
        self._gap = gap if spec.thinking or self._format.first[0][0].isspace() else None
        self._prose = self._prose_writer() if spec.allows_prose else None

    def _program(self, start: str) -> str:
        # The end stays optional: llguidance then takes its own EOS as the end of input, which it can roll back.
        return lark.program(f"{start} {lark.tokens(self._syntax.vocabulary.ends)}?", self._rules)

    def _start(self, call_tokens: Collection[int] = ()) -> str:
        """Returns the Lark for the reply and any thought before it, which may hold `call_tokens`."""
        if self._spec.thinking == "optional":
            thought = self._thought(call_tokens)
            return f"(reply | {self._until(self._gap, self._thinking.open)} {thought})"
        return self._thought(call_tokens) if self._spec.thinking == "open" else "reply"

    def _prose_writer(self) -> ProseWriter:
        spec = self._spec
        starts = [r"/[{\[]/"] if answers_directly(spec, self._syntax) else []
        if spec.thinking == "optional" and not self._thinking.expected:
            starts.append(lark.literal(self._thinking.open))
        # Only the whole head of a call is markup: plain JSON may well start with a name.
        starts += (spelled(head.rstrip(), self._any_name(head)) for head in self._format.unmarked)
        return ProseWriter(self._lexemes, self._syntax, starts)

    def _thought(self, call_tokens: Collection[int] = ()) -> str:
        """Returns the rule for free text that may hold tentative calls. The turn may end in it, as on a stray call."""
        text = f"/(?s:.+)/ & {lark.without([self._thinking.close])}"
        free = self._lexemes.terminal(text)
        before = f"({free}? {lark.tokens(call_tokens)})* " if call_tokens else ""
        self._rules["thought"] = f"{before}({free}? | {self._until(text, self._thinking.close)} reply)"
        return "thought"

    def _closed_text(self) -> str:
        """Returns the Lark for a text or an answer, its closing markup, and any message that may follow."""
        format_, text = self._format, lark.either(self._texts())
        if not (end := self._syntax.text_end):
            return text
        more = f"{self._markup(format_.between if format_.text_close else '')} reply"
        if not (marker_of(format_.between) and self._spec.tools and self._prose):
            end, more = format_.text_close, ""
        elif format_.text_close:
            more = f"({more})?"
        if self._prose and end and self._syntax.vocabulary.split_text(end)[0]:
            return f"({text} | {self._prose.before(end)} {more})"
        return f"{text} ({self._markup(end)} {more})?" if end else text

    def _texts(self) -> list[str]:
        spec, texts = self._spec, []
        if self._prose:
            # Asked again or with its thought closed, a model that cannot call would often end its turn at once.
            owes_text = (spec.thinking == "closed" or spec.resumed) and not spec.tools
            texts.append(self._prose.whole(blank=not owes_text))
        if spec.answer and answers_directly(spec, self._syntax):
            self._rules.update(spec.answer.rules)
            gap = f"{self._lexemes.terminal(self._gap)}? " if self._gap else ""
            texts.append(gap + spec.answer.root)
        if spec.text:  # with no gap before it, which could not be told from its own spaces
            self._rules.update(spec.text.rules)
            texts.append(spec.text.root)
        return texts

    def _calls(self, heads: list[str]) -> str:
        return f"{self._call(heads)} {self._after_first_call()}"

    def _after_first_call(self) -> str:
        """Returns the rule for the first call's close, any further calls, and the markup that ends the list.

        A call is whole once it is closed, so the model may end its turn without that last markup.
        """
        format_, most = self._format, call_limit(self._spec, self._syntax)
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
        """Returns the Lark for one call up to its close. Heads that are alike before the name share that part."""
        tails: dict[str, list[str]] = {}
        for head in heads:
            before = self._before_name(head)
            tails.setdefault(before, []).append(head.removeprefix(before))
        ways = (f"{self._markup(before)} {self._named(own, before + own[0])}" for before, own in tails.items())
        return lark.either(ways)

    def _before_name(self, head: str) -> str:
        return head.partition(NAME)[0]

    def _named(self, tails: list[str], head: str) -> str:
        """Returns the rule for a tool's name, the rest of the head in any spelling in `tails`, and the arguments."""
        names = self._names(head)
        ways = (f"{lark.either(self._markup(tail, name) for tail in tails)} {root}" for name, root in names)
        return self._lexemes.rule(" | ".join(ways))

    def _names(self, head: str) -> list[tuple[str, str]]:
        """Returns each name that `head` may hold as Lark, with the rule for its arguments."""
        names = [(lark.literal(spell_name(head, name)), tool) for name, tool in self._spec.tools]
        if self._takes_other_names(head):
            known = self._lexemes.terminal(lark.either(name for name, _ in names))
            other = f"/[{NAME_TAIL}]+/"
            if words := self._header_words(head):
                other = f"({other} & ~({lark.one_of(words)} {lark.ANY_TEXT}) | {known} {other})"
            names.append((f"({other} & ~{known})", self._syntax.any_arguments))
        for _, schema in names:
            self._rules.update(schema.rules)
        return [(name, schema.root) for name, schema in names]

    def _any_name(self, head: str) -> str:
        odd = (lark.literal(spell_name(head, name)) for name in odd_names(self._spec))
        return lark.either([f"/[{NAME_TAIL}]+/", *odd])

    def _header_words(self, head: str) -> list[str]:
        """Returns the words that other headers hold where `head` holds a name, such as `user` in ` to=user`."""
        before = head.partition(NAME)[0]
        headers = (self._format.text_open, self._thinking.open) if self._format.has_message_headers else ()
        words = (re.match(f"{re.escape(before)}([{NAME_TAIL}]+)", header) for header in headers)
        return [word[1] for word in words if word]

    def _takes_other_names(self, head: str) -> bool:
        """Returns whether the model may write a name that is not among the tools.

        A mask would turn `archive` into `delete`. But where one tool is forced, the client chose its name.
        """
        spec = self._spec
        ends_clearly = not re.match(f"[{NAME_TAIL}]", head.partition(NAME)[2])
        return NAME in head and ends_clearly and not (spec.required and len(spec.tools) == 1)
