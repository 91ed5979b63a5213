"""Reads a turn's token ids back into reasoning, text and calls."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from grammars.formats import ID, NAME
from grammars.formats.writing import spell_name
from grammars.turn.arguments import SPACE, KeyedReader, json_object
from grammars.turn.grammar import TurnGrammar
from grammars.turn.scanner import Reading, Scanner, Unreadable
from grammars.turn.tagged import Doubt
from grammars.turn.writer import NAME_TAIL
from grammars.vocabulary import CONTROL, any_of

_ID = re.compile(rb"[A-Za-z0-9]*")
_NAME_TAIL = re.compile(f"[{NAME_TAIL}]*".encode())
_REFUEL = 128
"""llguidance renews a matcher's fuel only as it computes a mask. Without one every so many tokens, it runs dry."""
_CONTROL = re.compile(re.escape(CONTROL) + rb"\[\d+\]")


class GrammarViolation(Exception):
    """The tokens are not what the grammar allows, so the engine did not enforce it."""


@dataclass(frozen=True)
class Thought:
    text: str


@dataclass(frozen=True)
class Prose:
    text: str


@dataclass(frozen=True)
class AnswerText:
    """The next part of a JSON answer, which comes again whole as `Written`."""

    text: str


@dataclass(frozen=True)
class ArgumentText:
    """The next part of the JSON of a call of `tool`, which comes again whole as `Written`."""

    tool: str
    text: str


@dataclass(frozen=True)
class Written:
    """JSON as the model wrote it, not yet validated: the arguments of `tool`, or without one the answer."""

    tool: str | None
    json: str
    alternatives: tuple[str, ...] = ()
    """Other ways to read the same raw arguments."""
    doubt: Doubt | None = None


Piece = Thought | Prose | AnswerText | ArgumentText | Written


class Reader:
    """Follows the grammar token by token, so it only ever reads output that the grammar allows."""

    def __init__(self, grammar: TurnGrammar, eager: bool = False) -> None:
        """An `eager` one also gives the parts of a call that is not complete."""
        self._eager = eager
        self._told = 0
        self._news: Callable[[], ArgumentText] | None = None
        self.tokens: list[int] = []
        self.thinking = grammar.shape.thinking == "open"
        self.calls = 0
        self.spoke = False
        self.answered = False
        self._grammar = grammar
        self._format = grammar.language.format
        self._vocabulary = grammar.language.vocabulary
        self._spell = self._vocabulary.spell
        self._matcher = grammar.matcher()
        self._scanner = Scanner()
        self._offsets: list[int] = []
        self._pieces: list[Piece] = []
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._space = ""
        self.ended = False
        self._draft: int | None = None
        self._thought_end: int | None = None
        self._prose_start: int | None = None
        self._reading = self._turn()

    def feed(self, ids: Sequence[int]) -> list[Piece]:
        for id_ in ids:
            if id_ in self._vocabulary.ends:
                self.ended = True
            elif self.ended or not self._matcher.consume_token(id_):
                raise GrammarViolation("it wrote a token that the grammar forbids")
            else:
                self.tokens.append(id_)
                self._offsets.append(len(self._scanner.data))
                self._scanner.data += self._vocabulary.decode([id_])
                if len(self.tokens) % _REFUEL == 0 and not self._matcher.is_stopped():
                    self._matcher.compute_bitmask()
        return self._advance()

    def allows(self, ids: list[int]) -> bool:
        return self._matcher.validate_tokens(ids) == len(ids)

    def finish(self, cut: bool) -> list[Piece]:
        """Ends the turn, which the token limit `cut` or the model ended. A partial call is dropped."""
        if cut:
            return [Prose(self._space)] if self._space and self._prose_start is not None else []
        if not self._matcher.is_accepting():
            raise GrammarViolation("it stopped where the turn cannot end")
        self.ended = self._scanner.ended = True
        return self._advance()

    @property
    def complete(self) -> bool:
        """Whether the turn holds all the calls that it may."""
        return self.calls == self._grammar.max_calls

    @property
    def prose_tokens(self) -> int:
        """How long the model has been writing text that no call has followed."""
        return 0 if self._prose_start is None else len(self.tokens) - self._token_at(self._prose_start)

    @property
    def thought(self) -> list[int] | None:
        """The tokens of the thinking block without its closing, if there is one."""
        if self.thinking:
            return self.tokens
        return None if self._thought_end is None else self.tokens[: self._token_at(self._thought_end)]

    def leave_thought(self) -> tuple[list[Piece], int | None]:
        """For a turn that stopped while thinking: the thought held back, and the token where closing calls start.

        A call inside the block is a draft, unless the model itself ended its turn with it.
        """
        data, trigger = self._scanner.data, self._spell(self._format.trigger)
        if self._draft is None:
            return [], None
        closes = tuple(self._spell(close.rpartition(ID)[2]).strip() for close in self._format.close)
        start = len(data)
        if self.ended and data.rstrip().endswith(
            tuple(close + self._spell(self._format.end).rstrip() for close in closes)
        ):
            start = data.rfind(trigger)
            while start > self._draft and data[:start].rstrip().endswith(closes):
                start = data.rfind(trigger, 0, start)
        self._release_draft(start)
        return self._take(), self._token_at(start) if start < len(data) else None

    def _token_at(self, offset: int) -> int:
        return max(bisect_right(self._offsets, offset) - 1, 0)

    def _advance(self) -> list[Piece]:
        try:
            next(self._reading, None)
        except (Unreadable, ValueError):
            raise GrammarViolation("it wrote a call that cannot be read") from None
        if self._eager and self._news and (news := self._news()).text:
            self._pieces.append(news)
        return self._take()

    def _take(self) -> list[Piece]:
        pieces, self._pieces = self._pieces, []
        if any(isinstance(piece, Prose) for piece in pieces):
            self.spoke = True
        return pieces

    def _turn(self) -> Reading[None]:
        scanner, shape, format_ = self._scanner, self._grammar.shape, self._format
        if shape.thinking == "optional":
            self.thinking = yield from self._starts_with(self._grammar.language.thinking.open)
        if self.thinking and not (yield from self._think()):
            return
        after_thought = self._thought_end is not None or shape.thinking == "closed"
        if not shape.text and (after_thought or (format_.text_open.isspace() and not shape.prefilled)):
            yield from self._skip_gap()
        if format_.framed:
            calling = not (shape.prefilled or (yield from scanner.choose([self._spell(format_.text_open)])))
        else:
            calling = bool(shape.tools) and (yield from self._starts_with(format_.trigger))
        if calling or (yield from self._say()):
            yield from self._read_calls()

    def _skip_gap(self) -> Reading[None]:
        if not self._format.framed:
            yield from self._scanner.run(SPACE)

    def _starts_with(self, markup: str) -> Reading[bool]:
        start = self._scanner.at
        yield from self._skip_gap()
        if (yield from self._scanner.choose([self._spell(markup)])) is None:
            self._scanner.at = start
            return False
        return True

    def _think(self) -> Reading[bool]:
        """Reads the thinking block, and says whether it was closed. From a first call marker on, it is held back."""
        scanner, close = self._scanner, self._spell(self._grammar.language.thinking.close)
        markers = {self._spell(marker) for marker in self._format.markers} if self._format.follows_text else set()
        yield from scanner.run(SPACE)
        stop = yield from scanner.until([close, *markers], lambda data: self._emit(Thought, data))
        if stop and stop != close:
            self._draft = scanner.at - len(stop)
            if stop := (yield from scanner.until([close], len)):
                self._release_draft(scanner.at - len(close))
        if stop:
            self.thinking, self._thought_end, self._space = False, scanner.at - len(close), ""
        return not self.thinking

    def _release_draft(self, end: int) -> None:
        text = _CONTROL.sub(b"", self._scanner.data[self._draft : end]).decode(errors="replace")
        markers = re.compile(any_of(self._format.markers))
        while markers.search(text):
            text = markers.sub("", text)
        self._emit(Thought, text.encode())
        self._draft = None

    def _say(self) -> Reading[bool]:
        """Reads text or the answer, and says whether calls follow."""
        scanner, shape = self._scanner, self._grammar.shape
        closing = [self._spell(self._format.text_close)] if self._format.text_close else []
        if self._grammar.direct_answer:
            yield from scanner.run(SPACE)
            if not shape.tools or (yield from scanner.peek()) in (b"{", b"["):
                start = scanner.at
                stop = yield from scanner.until(closing, lambda data: self._emit(AnswerText, data))
                self._pieces.append(Written(None, scanner.data[start : scanner.at - len(stop or b"")].decode()))
                self.answered = True
                return False
        self._prose_start = scanner.at
        trigger = [self._spell(self._format.trigger)] if shape.tools and self._format.follows_text else []
        stop = yield from scanner.until(trigger + closing, lambda data: self._emit(Prose, data))
        if stop in trigger:
            self._prose_start = None
        elif self._space:
            self._pieces.append(Prose(self._space))
        self._space = ""
        return stop in trigger

    def _emit(self, kind: type[Thought | Prose | AnswerText], data: bytes) -> None:
        # Trailing space waits: before a call or a closing marker it is the template's, not the text's.
        text = self._space + self._decode(_CONTROL.sub(b"", data))
        visible = text.rstrip()
        self._space = text[len(visible) :]
        if visible:
            self._pieces.append(kind(visible))

    def _read_calls(self) -> Reading[None]:
        format_, language = self._format, self._grammar.language
        heads = format_.after_trigger
        while name := (yield from self._head(heads)):
            if format_.keyed:
                keyed = KeyedReader(language, self._grammar.tools.get(name) or language.any_arguments)
                self._news = partial(self._keyed_news, name, keyed)
                first, *others = yield from keyed.read(self._scanner)
                self._pieces.append(Written(name, first, tuple(others), keyed.doubt))
            else:
                self._news, self._told = partial(self._json_news, name), self._scanner.at
                arguments = yield from json_object(self._scanner)
                self._news = None
                yield from self._markup(format_.close, ["-"])
                self._pieces.append(Written(name, arguments))
            self.calls, self._news = self.calls + 1, None
            heads = [format_.next] if format_.next else []
        if not self.calls:
            raise Unreadable

    def _keyed_news(self, tool: str, keyed: KeyedReader) -> ArgumentText:
        return ArgumentText(tool, keyed.news(self._scanner))

    def _json_news(self, tool: str) -> ArgumentText:
        text, used = codecs.utf_8_decode(self._scanner.data[self._told : self._scanner.at], "replace", False)
        self._told += used
        return ArgumentText(tool, text)

    def _head(self, spellings: Sequence[str]) -> Reading[str | None]:
        """Takes the markup before a call's arguments. The name in it may run on past that of a tool."""
        scanner, start = self._scanner, self._scanner.at
        stems = {
            self._spell(markup.partition(NAME)[0]) + spell_name(markup, name).encode(): name
            for markup in spellings
            for name in self._grammar.tools
        }
        if (stem := (yield from scanner.choose(stems))) is None:
            return None
        tail = yield from scanner.run(_NAME_TAIL)
        scanner.at = start
        if name := (yield from self._markup(spellings, [stems[stem], stems[stem] + tail.decode()])):
            return name
        raise Unreadable

    def _markup(self, spellings: Sequence[str], names: Sequence[str]) -> Reading[str | None]:
        """Takes one of `spellings`, and gives the name that stands in it."""
        options: dict[bytes, tuple[str, str, str]] = {}
        for markup in spellings:
            before_id, has_id, after_id = markup.partition(ID)
            parts = [self._spell(part) for part in before_id.split(NAME)]
            options |= {spell_name(markup, name).encode().join(parts): (name, has_id, after_id) for name in names}
        if (found := (yield from self._scanner.choose(options))) is None:
            return None
        name, has_id, after_id = options[found]
        if has_id:
            yield from self._scanner.run(_ID)
            yield from self._scanner.expect(self._spell(after_id))
        return name
