"""Reads a turn's token ids back into reasoning, text and calls."""

import codecs
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from grammars.formats import ANY_HOLE, NAME, marker_of, markers_in
from grammars.formats.writing import spell_name
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import AnswerText, ArgumentText, Piece, Prose, RawJson, Stray, Thought
from grammars.turn.read import patterns
from grammars.turn.read.arguments import KeyedReader, json_object
from grammars.turn.read.scanner import SPACE, Reading, Scanner, Unreadable
from grammars.turn.read.text import TextReader
from grammars.turn.read.unmarked import UnmarkedReader
from grammars.turn.write.turn import NAME_TAIL, may_think_again
from grammars.vocabulary import ANY_CONTROL

_NAME = re.compile(f"[{NAME_TAIL}]*".encode())
_REFUEL = 128
"""llguidance renews a matcher's fuel only as it computes a mask. Without one every so many tokens, it runs dry."""


class GrammarViolation(Exception):
    """The tokens are not what the grammar allows, so the engine did not enforce it."""


class Reader:
    """Follows the grammar token by token, so it only ever reads output that the grammar allows."""

    def __init__(self, grammar: TurnGrammar, eager: bool = False) -> None:
        """An `eager` one also gives the parts of a call that is not complete."""
        self._eager = eager
        self._told = 0
        self._news: Callable[[], ArgumentText] | None = None
        self.tokens: list[int] = []
        self.thinking = grammar.spec.thinking == "open"
        self.calls = 0
        self.spoke = False
        self.answered = False
        self.text_start = 0
        """The token with which the latest text or answer starts."""
        self.stray: Stray | None = None
        self._grammar = grammar
        self._syntax = grammar.syntax
        self._format = grammar.syntax.format
        self._vocabulary = grammar.syntax.vocabulary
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

    def leave_thought(self) -> list[Piece]:
        """For a turn that was stopped while thinking: the thought held back. A call in it is only a draft."""
        self._release_draft(len(self._scanner.data))
        return self._take()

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
        spec, format_ = self._grammar.spec, self._format
        if spec.thinking == "optional":
            self.thinking = yield from self._starts_with(self._syntax.thinking.open)
        if self.thinking and not (yield from self._think()):
            return
        if format_.has_message_headers:
            yield from self._messages()
            return
        after_thought = self._thought_end is not None or spec.thinking == "closed"
        if not spec.text and (after_thought or (format_.text_open.isspace() and not spec.prefilled)):
            yield from self._skip_gap()
        yield from self._reply()

    def _messages(self) -> Reading[None]:
        """In a framed format, each message's header says what it is."""
        scanner, format_, spell = self._scanner, self._format, self._spell
        texts = [spell(header) for header in (format_.text_open, format_.aside) if header]
        thinks = may_think_again(self._grammar.spec, self._syntax)
        headers = [*texts, *([spell(self._syntax.thinking.open)] if thinks else [])]
        header = texts[0] if self._grammar.spec.prefilled else (yield from scanner.choose(headers))
        while header:
            if header not in texts:
                self.thinking, self._space = True, "" if self._thought_end is None else "\n\n"
                if not (yield from self._think()):
                    return
            elif not (yield from self._text_message()):
                return
            header = yield from scanner.choose(headers)
        yield from self._read_calls(format_.first)

    def _text_message(self) -> Reading[bool]:
        """Says whether another message follows."""
        if (yield from self._answer()):
            return False
        self._space = "" if self._prose_start is None else "\n\n"
        if not (yield from self._say()):
            return False
        between = self._spell(self._format.between)
        return not self._format.text_close or bool((yield from self._scanner.choose([between])))

    def _reply(self) -> Reading[None]:
        spec, format_ = self._grammar.spec, self._format
        is_free = not (spec.required or spec.text or (spec.answer and not spec.tools))
        openers = (yield from self._unwrap()) if is_free and not spec.prefilled else []
        # After a wrapper that is text to the grammar, all that follows is text to it too.
        is_followed = all(map(self._syntax.is_markup, openers))
        if spec.tools and (trigger := (yield from self._starts_with_trigger())):
            yield from self._read_calls(format_.triggers[trigger])
        elif is_followed and spec.tools and (yield from self._starts_unmarked()):
            yield from self._read_calls(format_.unmarked)
        elif is_followed and (yield from self._answer()):
            return
        elif not (spec.tools and not spec.prefilled and (yield from self._only_calls())):
            yield from self._say([closer for opener, closer in format_.wrappers if opener in openers and closer])

    def _skip_gap(self) -> Reading[None]:
        if not self._format.has_message_headers:
            yield from self._scanner.run(SPACE)

    def _starts_with(self, markup: str) -> Reading[bool]:
        start = self._scanner.at
        yield from self._skip_gap()
        if (yield from self._scanner.choose([self._spell(markup)])) is None:
            self._scanner.at = start
            return False
        return True

    def _unwrap(self) -> Reading[list[str]]:
        """Takes the wrappers that open the reply."""
        openers = []
        for opener, _ in self._format.wrappers:
            if (yield from self._starts_with(opener)):
                openers.append(opener)
                yield from self._skip_gap()
        return openers

    def _starts_with_trigger(self) -> Reading[str | None]:
        for trigger in self._format.triggers:
            if (yield from self._starts_with(trigger)):
                return trigger
        return None

    def _starts_unmarked(self) -> Reading[bool]:
        """Whether a whole head without a marker comes next. If so, only the space before it is taken."""
        scanner, start = self._scanner, self._scanner.at
        for head in self._format.unmarked:
            yield from self._skip_gap()
            if self._grammar.spec.required:
                return True
            head_start, (before, _, after) = scanner.at, head.rstrip().partition(NAME)
            odd = [(spell_name(head, name) + after).encode() for name in self._grammar.odd_names]
            if (yield from scanner.choose([self._spell(before)])) is not None and (
                (yield from scanner.choose(odd))
                or ((yield from scanner.run(_NAME)) and (yield from scanner.choose([self._spell(after)])) is not None)
            ):
                scanner.at = head_start
                return True
            scanner.at = start
        return False

    def _only_calls(self) -> Reading[bool]:
        """Holds the reply back for as long as all of it may be calls."""
        start = self._scanner.at
        with suppress(Unreadable):
            calls = yield from UnmarkedReader(self._scanner, self._syntax, self._grammar.tools).read()
            self._pieces += (RawJson(*call) for call in calls[: self._grammar.spec.max_calls])
            self.calls = len(calls)
            return True
        self._scanner.at = start
        return False

    def _think(self) -> Reading[bool]:
        """Reads a thinking block, and says whether a reply follows. From a first tag of a call on, it is held back."""
        scanner, close = self._scanner, self._spell(self._syntax.thinking.close)
        tags = map(self._spell, self._tags()) if self._format.triggers else ()
        yield from scanner.run(SPACE)
        stop = yield from scanner.until([close, *tags], lambda data: self._emit(Thought, ANY_CONTROL.sub(b"", data)))
        if stop and stop != close:
            self._draft = scanner.at - len(stop)
            stop = yield from scanner.until([close], len)
        end = scanner.at - len(stop or b"")
        if stop:
            self.thinking, self._thought_end = False, end
        if self._draft is not None:
            # Calls in a thought are drafts, unless the model ends its turn with them.
            start = self._last_calls(self._draft, end) if (yield from self._only_space_follows()) else end
            self._release_draft(start)
            if start < end:
                self.stray = self._stray(start, end, "thought")
        if stop:
            self._space = ""
        return not (self.thinking or self.stray)

    def _only_space_follows(self) -> Reading[bool]:
        start = self._scanner.at
        yield from self._scanner.run(SPACE)
        following = yield from self._scanner.peek()
        self._scanner.at = start
        return not following

    def _last_calls(self, start: int, end: int) -> int:
        """Where the calls start with which the data from `start` to `end` ends. Without any, `end`."""
        format_, data = self._format, bytes(self._scanner.data[start:end])
        markups = [
            ANY_HOLE.split(markup)[-1].strip() for close in format_.close for markup in (close, close + format_.end)
        ]
        markups += (marker_of(close.lstrip()) for close in format_.close if format_.strays and format_.keyed)
        closes = tuple(map(self._spell, markups))
        openers = [self._spell(marker) for marker in (*format_.triggers, *map(marker_of, format_.strays)) if marker]
        first = len(data)
        while self._grammar.tools and (before := data[:first].rstrip()).endswith(closes):
            if (opener := max((before.rfind(marker) for marker in openers), default=-1)) < 0:
                break
            first = opener
            if (before := data[:first].rstrip()).endswith(trigger := self._spell(format_.trigger)):
                first = len(before) - len(trigger)
        return start + first

    def _stray(self, start: int, end: int, place: Literal["thought", "text", "code"]) -> Stray:
        text = self._vocabulary.visible(self._scanner.data[start:end]).decode(errors="replace")
        return Stray(self._token_at(start), text, place)

    def _tags(self) -> frozenset[str]:
        return self._format.markers | markers_in(self._format.argument_markup)

    def _release_draft(self, end: int) -> None:
        if self._draft is None:
            return
        text, tags = self._stray(self._draft, end, "thought").text, patterns.tags(self._tags())
        while tags.search(text):
            text = tags.sub(lambda found: f"{found[1]} " if found[1] else "", text)
        self._emit(Thought, "".join(p for p in self._vocabulary.pieces(text) if isinstance(p, str)).encode())
        self._draft = None

    def _answer(self) -> Reading[bool]:
        """Reads the JSON answer, if that comes next."""
        scanner, closing = self._scanner, self._spell(self._format.text_close)
        if not self._grammar.direct_answer:
            return False
        yield from scanner.run(SPACE)
        if (yield from scanner.peek()) not in (b"{", b"[") and self._grammar.tools:
            return False
        start, self.text_start = scanner.at, self._token_at(scanner.at)
        stop = yield from scanner.until([closing] if closing else [], partial(self._emit, AnswerText))
        self._pieces.append(RawJson(None, scanner.data[start : scanner.at - len(stop or b"")].decode()))
        self.answered = True
        return True

    def _say(self, closers: Sequence[str] = ()) -> Reading[bool]:
        """Reads text, and any calls that a marker starts after it. Says whether markup ended it as a message."""
        scanner, format_, spell, tools = self._scanner, self._format, self._spell, self._grammar.tools
        triggers = {spell(trigger): rests for trigger, rests in format_.triggers.items() if tools}
        ends = [spell(end) for end in (self._syntax.text_end, *closers) if end]
        text = TextReader(scanner, self._syntax, partial(self._emit, Prose), holds=bool(tools))
        self._prose_start = scanner.at if self._prose_start is None else self._prose_start
        yield from scanner.peek()
        self.text_start = self._token_at(scanner.at)
        while stop := (yield from text.read([*triggers, *self._grammar.stray_starts, *ends])):
            if stop in triggers:
                yield from self._read_calls(triggers[stop])
                return False
            if stop not in ends:
                start, self._space, self._prose_start = scanner.at - len(stop), "", None
                yield from scanner.until([], len)
                self.stray = self._stray(start, scanner.at, "text")
                return False
            if format_.has_message_headers or (yield from self._only_space_follows()):
                self._space = ""
                return True
            self._emit(Prose, stop)
        if text.held is not None:
            start = self._last_calls(text.held, scanner.at)
            self._emit(Prose, bytes(scanner.data[text.held : start]))
            if start < scanner.at:
                stray = self._stray(start, scanner.at, "code")
                self.stray, self._space = replace(stray, text=self._space + stray.text), ""
        if self._space:
            self._pieces.append(Prose(self._space))
        return False

    def _emit(self, kind: type[Thought | Prose | AnswerText], data: bytes) -> None:
        # Trailing space waits: before a call or a closing marker it is the template's, not the text's.
        text = self._space + self._decode(self._vocabulary.visible(data))
        visible = text.rstrip()
        self._space = text[len(visible) :]
        if visible:
            self._pieces.append(kind(visible))

    def _read_calls(self, heads: Sequence[str]) -> Reading[None]:
        format_, syntax = self._format, self._syntax
        self._space, self._prose_start = "", None
        while name := (yield from self._head(heads)):
            if format_.keyed:
                keyed = KeyedReader(syntax, self._grammar.tools.get(name) or syntax.any_arguments)
                self._news = partial(self._keyed_news, name, keyed)
                first, *others = yield from keyed.read(self._scanner)
                self._pieces.append(RawJson(name, first, tuple(others), keyed.doubt))
            else:
                self._news, self._told = partial(self._json_news, name), self._scanner.at
                arguments = yield from json_object(self._scanner)
                self._news = None
                yield from self._scanner.match(patterns.closes(syntax))
                self._pieces.append(RawJson(name, arguments))
            self.calls, self._news = self.calls + 1, None
            heads = format_.next_heads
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
        pattern = patterns.heads(self._syntax, tuple(spellings), self._grammar.odd_names)
        if not (found := (yield from self._scanner.match(pattern))):
            return None
        name = found[found.lastindex or 0].decode()
        return str(json.loads(f'"{name}"')) if f'"{NAME}"' in self._format.first[0] else name
