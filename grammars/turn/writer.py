"""Writes the Lark for a turn's shape in one model's language."""

import re

from grammars import lark
from grammars.formats import ID, ID_PATTERN, NAME
from grammars.formats.writing import spell_name
from grammars.turn.language import Language
from grammars.turn.shape import TurnShape

NAME_TAIL = "A-Za-z0-9_.-"
"""With these a model may write on past the name of a tool."""
_GAP = r"/[ \t\r\n]{1,4}/"


def call_limit(shape: TurnShape, language: Language) -> int:
    return shape.max_calls if language.format.next else 1


def answers_directly(shape: TurnShape, language: Language) -> bool:
    """Where a call starts as JSON does, the lexer cannot keep both apart; an answer then counts as prose."""
    starts_as_json = language.vocabulary.spell(language.format.trigger).startswith((b"{", b"["))
    return shape.answer is not None and not (shape.tools and starts_as_json)


class Writer:
    """llguidance's lexer is greedy and never backtracks. So text that runs up to a marker shares a terminal with it."""

    def __init__(self, shape: TurnShape, language: Language, rest_of_head: str | None = None) -> None:
        self._max_calls = call_limit(shape, language)
        self._direct_answer = answers_directly(shape, language)
        self._rest_of_head = rest_of_head
        self._shape = shape
        self._language = language
        self._format = language.format
        self._thinking = language.thinking
        self._vocabulary = language.vocabulary
        self._rules: dict[str, str] = {}
        spaced = self._shape.thinking or self._format.first[0][0].isspace()
        self._gap = _GAP if spaced and not self._format.framed else None

    def write(self) -> str:
        self._rules["reply"] = " | ".join(self._replies())
        start = "reply"
        if self._shape.thinking in ("optional", "open"):
            start = self._thought()
        if self._shape.thinking == "optional":
            start = f"(reply | {self._until(None if self._format.framed else _GAP, self._thinking.open)} {start})"
        # The end stays optional: llguidance then takes its own EOS as the end of input, which it can roll back.
        return lark.program(f"{start} {lark.tokens(self._vocabulary.ends)}?", self._rules)

    def _terminal(self, body: str) -> str:
        self._rules[name := f"TEXT_{len(self._rules)}"] = body
        return name

    def _until(self, text: str | None, markup: str) -> str:
        """Optional `text`, then `markup`."""
        lead, rest = self._vocabulary.split_text(markup)
        if text is None:
            return self._vocabulary.lark(markup)
        head = self._terminal(f"({text})? {lark.literal(lead)}") if lead else self._terminal(text) + "?"
        return f"{head} {self._vocabulary.lark(rest)}"

    def _thought(self) -> str:
        """Free text, where calls may be drafted. The turn may end in it: the reader looks for a call at its end."""
        text = f"/(?s:.+)/ & {lark.without([self._thinking.close])}"
        pieces = self._vocabulary.pieces
        markups = (*self._format.markup, *self._format.argument_markup)
        drafts = {p for markup in markups for p in pieces(markup) if isinstance(p, int)}
        drafts -= {*pieces(self._thinking.close), *self._vocabulary.ends}
        free = self._terminal(text)
        before = f"({free}? {lark.tokens(drafts)})* " if drafts and not self._format.framed else ""
        self._rules["thought"] = f"{before}({free}? | {self._until(text, self._thinking.close)} reply)"
        return "thought"

    def _replies(self) -> list[str]:
        shape, format_ = self._shape, self._format
        text = None if shape.required or shape.text or (shape.answer and not shape.tools) else self._text()
        replies = []
        if self._rest_of_head is not None:
            return [self._calls([self._rest_of_head])]
        if shape.tools and not (shape.prefilled and format_.framed):
            before = text if text and format_.follows_text else self._gap
            replies.append(f"{self._until(before, format_.trigger)} {self._calls(format_.after_trigger)}")
        said = []
        if text:
            owed = shape.thinking == "closed" and not shape.tools  # see `Generation.run`
            said.append(self._terminal(rf"{text} & /\s*\S(?s:.*)/") if owed else self._terminal(text) + "?")
        if shape.answer and self._direct_answer:
            self._rules.update(shape.answer.rules)
            said.append(f"{self._terminal(self._gap)}? {shape.answer.root}" if self._gap else shape.answer.root)
        if shape.text:  # with no gap before it, which could not be told from its own spaces
            self._rules.update(shape.text.rules)
            said.append(shape.text.root)
        if said and format_.framed:
            opening, closing = map(self._vocabulary.lark, (format_.text_open, format_.text_close))
            if shape.prefilled:
                opening = ""
            said = [f"{opening} {lark.either(said)} {f'({closing})?' if closing else ''}"]
        return replies + said

    def _text(self) -> str:
        """With prose masked, a model that owes JSON often calls again, for ever. So it too may write text."""
        format_, thinking = self._format, self._thinking
        markers = format_.markers | (
            {thinking.open, thinking.close} if thinking.expected and not format_.framed else set()
        )
        parts = ["/(?s:.+)/", *([lark.without(markers)] if markers else [])]
        starts = [r"/[{\[]/"] if self._direct_answer else []
        if self._shape.thinking == "optional" and not thinking.expected:
            starts.append(lark.literal(thinking.open))
        if format_.trigger and not format_.follows_text:
            # Without tools, only the whole head of a call is markup: plain JSON may well start with a name.
            head = format_.trigger.rstrip('" ') if self._shape.tools else format_.first[0].strip()
            words = re.findall(rf"{re.escape(NAME)}|\w+|\S", head)
            starts.append(r" /\s*/ ".join(r"/[\w.-]+/" if word == NAME else lark.literal(word) for word in words))
        return " & ".join(parts + [rf"~(/\s*/ {start} {lark.ANY_TEXT})" for start in starts])

    def _calls(self, heads: list[str]) -> str:
        format_, most = self._format, self._max_calls
        close = "" if format_.keyed else lark.either(self._markup(close) or '""' for close in format_.close)
        self._rules["first_call"] = f"{lark.either(map(self._call, heads))} {close}"
        if format_.next and most > 1:
            self._rules["next_call"] = f"{self._call(format_.next)} {close}"
        for _, tool in self._shape.tools:
            self._rules.update(tool.rules)
        end = self._vocabulary.lark(format_.end)
        if format_.end.isspace():
            end += "?"
        return f"first_call {lark.repeat('next_call', 0, most - 1)} {end}"

    def _call(self, head: str) -> str:
        """The markup up to the last control token before the name is written once, for all tools."""
        before = head.partition(NAME)[0]
        last = self._vocabulary.pieces(before)[-1:]
        shared = before.removesuffix(last[0]) if last and isinstance(last[0], str) else before
        own = head.removeprefix(shared)
        names = [lark.literal(spell_name(head, name)) for name, _ in self._shape.tools]
        options = [
            f"{self._markup(own, name)} {tool.root}" for name, (_, tool) in zip(names, self._shape.tools, strict=True)
        ]
        if self._names_may_run_on(head):
            stranger = self._language.any_arguments
            self._rules.update(stranger.rules)
            known = self._terminal(lark.either(names))
            options.append(f"{self._markup(own, f'(({known} /[{NAME_TAIL}]+/) & ~{known})')} {stranger.root}")
        return f"{self._markup(shared)} {lark.either(options)}"

    def _names_may_run_on(self, head: str) -> bool:
        """A mask would cut `delete_files` to `delete_file`. But where one tool is forced, the client chose its name."""
        shape = self._shape
        ends_clearly = not re.match(f"[{NAME_TAIL}]", head.partition(NAME)[2])
        return NAME in head and ends_clearly and not (shape.required and len(shape.tools) == 1)

    def _markup(self, markup: str, name: str = '""') -> str:
        """`name` is Lark. It is one terminal with the text around it, and so is never searched for control tokens."""
        holes = {NAME: name, ID: f"/{ID_PATTERN}/"}
        written = []
        for piece in self._vocabulary.pieces(markup):
            if isinstance(piece, int):
                written.append(lark.tokens([piece]))
            else:
                parts = filter(None, re.split(f"({re.escape(NAME)}|{re.escape(ID)})", piece))
                written.append(self._terminal(" ".join(holes.get(part) or lark.literal(part) for part in parts)))
        return " ".join(written)
