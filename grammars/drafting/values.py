"""The places inside a call's arguments or a JSON answer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from os.path import commonprefix

from grammars.drafting import lookup
from grammars.drafting.guesser import END, Guesser, ValueSlot, escape
from grammars.drafting.states import DraftState, Markup, OffFormat, Step, rest_of
from grammars.drafting.stats import Guess, Reason, TurnMemory
from grammars.formats import Keyed

_MAX_DEPTH = 24
_MAX_KEYS = 256
_SHORT_VALUE = 120
_MEMBER = re.compile(r"""(\s*[{,]\s*["']?)([^"':{}\s][^"':]{0,99})(["']?\s*:)""")
_BEGUN_MEMBER = re.compile(r"""(\s*[{,]\s*["']?)([^"':]{0,100})["']?\s*""")
_OBJECT_END = re.compile(r"\s*(?:\{\s*)?\}")
_ARRAY_MARK = re.compile(r"(\s*)([\[,\]]?)")
_SCALAR = re.compile(r"(\s*)([\w.+-]{0,40})")


@dataclass(frozen=True)
class Style:
    """How nested values are written. Spacing is learned for each `name` and depth, since answers are often indented."""

    name: str
    quote: str = '"'
    raw: bool = False
    """Strings have no escapes, keys no quotes, and punctuation no spaces."""
    depth: int = 0

    def deeper(self) -> "Style":
        if self.depth > _MAX_DEPTH:
            raise OffFormat
        return Style(self.name, self.quote, self.raw, self.depth + 1)

    def habit(self, role: str) -> tuple[str, int, str]:
        return self.name, self.depth, role

    @property
    def space(self) -> str:
        return "" if self.raw else " "


@dataclass(slots=True)
class Value:
    """Before a value, or in a number or a keyword. `role` says what stands before it, and `space` is the usual gap."""

    spot: ValueSlot
    style: Style
    then: DraftState
    role: str = "whole"
    space: str = ""

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        found = _SCALAR.match(text)
        assert found
        space, word = found.groups()
        rest, quote = text[found.end() :], self.style.quote
        if not rest or (not word and rest != quote and quote.startswith(rest)):
            return None
        if not rest.startswith("]") or word:
            notes.note(self.style.habit(self.role), space)
        if word:
            guesser.saw_value(self.spot, word, notes)
            return self.then, rest
        if rest.startswith("{"):
            return Members(self.spot, self.style.deeper(), self.then), rest
        if rest.startswith("["):
            return Items(self.spot.item(guesser.sketch), self.style.deeper(), self.then), rest
        if rest.startswith("]"):
            return self.then, rest
        if opened := next((mark for mark in (quote, "'") if rest.startswith(mark)), None):
            notes.note((self.style.name, "quote"), opened)
            return String(self.spot, opened, not self.style.raw, self.then), rest[len(opened) :]
        raise OffFormat

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        begun, kind = text.lstrip(), self.spot.node.kind
        if not begun:
            space = notes.recall(self.style.habit(self.role), self.space)
            yield Guess(rest_of(space, text), Reason.SPACING)
        quote = notes.recall((self.style.name, "quote"), self.style.quote)
        opening = {"object": "{", "array": "[", "string": quote}.get(kind)
        if opening and opening.startswith(begun):
            yield Guess(opening[len(begun) :], Reason.MARKUP)
            return
        value = guesser.value(self.spot, begun, notes)
        if value and _SCALAR.fullmatch(value.text):
            yield Guess(value.text[len(begun) :], value.reason)
        elif begun and begun[-1] not in ".-":
            yield Guess("", Reason.END_OF_VALUE)
        else:
            return
        # Only what follows a number shows that it has ended.
        ahead = notes.imagined()
        guesser.saw_value(self.spot, value.text if value else begun, ahead)
        yield from self.then.guess("", guesser, ahead)


@dataclass(slots=True)
class String:
    spot: ValueSlot
    closer: str
    escaped: bool
    then: DraftState
    long: bool = False
    """Its start has been let go, so that each step reads only what is new."""

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        if (end := self._end(text)) >= 0:
            guesser.saw_value(self.spot, text[:end], notes)
            return self.then, text[end + len(self.closer) :]
        if len(text) <= _SHORT_VALUE + lookup.TAIL:
            return None
        content = _content(self.closer, self.escaped).match(text, 0, len(text) - lookup.TAIL)
        assert content
        return replace(self, long=True), text[content.end() :]

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        closing = next((self.closer[:n] for n in range(len(self.closer), 1, -1) if text.endswith(self.closer[:n])), "")
        if closing:
            yield Guess(self.closer[len(closing) :], Reason.MARKUP)
            return
        is_copied = self.long or guesser.is_copied(self.spot, notes)
        if not is_copied:
            if value := guesser.value(self.spot, text, notes):
                rest = value.text[len(text) :]
                yield Guess((escape(rest) if self.escaped else rest) + self.closer, value.reason)
                return
            if (quoted := guesser.quotation(text)) is not None:
                yield Guess(quoted + self.closer, Reason.BEGUN_QUOTATION)
                return
            if words := list(guesser.phrase(text)):
                yield from (Guess(self.closer, word.reason) if word.text == END else word for word in words)
                return
        sequel, matched = guesser.sequel(text, self.escaped)
        if sequel:
            end = self._end(text + sequel)
            sequel = (text + sequel)[len(text) : end + len(self.closer)] if end >= 0 else sequel
            yield from lookup.word_by_word(sequel, matched, lookup.COPIES)
        elif text and not is_copied:
            yield Guess(self.closer, Reason.END_OF_VALUE)

    def _end(self, text: str) -> int:
        if not self.escaped:
            return text.find(self.closer)
        content = _content(self.closer, True).match(text)
        assert content
        return content.end() if text.startswith(self.closer, content.end()) else -1


@lru_cache
def _content(quote: str, escaped: bool) -> re.Pattern[str]:
    return re.compile(rf"[^{quote}\\]*(?:\\.[^{quote}\\]*)*" if escaped else ".*", re.DOTALL)


@dataclass(slots=True)
class Items:
    """At an array's opening bracket, or after one of its items."""

    item: ValueSlot
    style: Style
    then: DraftState

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        found = _ARRAY_MARK.match(text)
        assert found
        rest = text[found.end() :]
        match found[2]:
            case "[":
                return Value(self.item, self.style, self, "first item"), rest
            case ",":
                return Value(self.item, self.style, self, "next item", self.style.space), rest
            case "]":
                notes.note(self.style.habit("]"), found[0])
                return self.then, rest
        if rest:
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        if not text and guesser.lists_more(notes):
            yield Guess(",", Reason.LISTED_ITEM)
        else:
            yield Guess(rest_of(notes.recall(self.style.habit("]"), "]"), text), Reason.LAST_ITEM)


@dataclass(slots=True)
class Members:
    """At an object's opening brace, or after one of its values."""

    spot: ValueSlot
    style: Style
    then: DraftState
    written: tuple[str, ...] = ()

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        if found := _MEMBER.match(text):
            lead, key, _ = found.groups()
            notes.note(self.style.habit("," if self.written else "{"), lead)
            guesser.saw_key(self.spot, self.written, key, notes)
            after = Members(self.spot, self.style, self.then, (*self.written[-_MAX_KEYS:], key))
            value = Value(self.spot.member(key, guesser.sketch), self.style, after, "member", self.style.space)
            return value, text[found.end() :]
        if found := _OBJECT_END.match(text):
            guesser.saw_key(self.spot, self.written, END, notes)
            if self.written:
                notes.note(self.style.habit("}"), found[0])
            return self.then, text[found.end() :]
        if text.strip() and not _BEGUN_MEMBER.fullmatch(text):
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        lead, found = self._usual_lead(notes), _BEGUN_MEMBER.fullmatch(text)
        if text.isspace():  # only a closing brace has space before it
            key: Guess | None = Guess(END, Reason.MARKUP)
        elif found and text.strip() != "{":
            key = guesser.key(self.spot, self.written, found[2], notes)
        else:
            key = guesser.key(self.spot, self.written, None, notes)
        if key and key.text == END:
            close = notes.recall(self.style.habit("}"), "\n}" if "\n" in lead else "}")
            yield Guess(rest_of(close, text) if self.written else "}", key.reason)
        elif key:
            key_has_begun = found and (found[2] or found[1][-1] in "\"'")
            lead = found[1] if found and key_has_begun else text + rest_of(lead, text)
            quote = lead[-1] if lead[-1] in "\"'" else ""
            yield Guess(rest_of(f"{lead}{key.text}{quote}:", text), key.reason)

    def _usual_lead(self, notes: TurnMemory) -> str:
        """What stands before the next key. An object that opens on a new line gives each key one."""
        style = self.style
        first = notes.recall(style.habit("{"), "{" if style.raw else '{"')
        if not self.written:
            return first
        return notes.recall(style.habit(","), "," + ("" if "\n" in first else style.space) + first[1:])


@dataclass(slots=True)
class Listing:
    """Between arguments that are written one by one. `close` ends the call."""

    spot: ValueSlot
    keyed: Keyed
    close: str
    then: DraftState
    written: tuple[str, ...] = ()

    def read(self, text: str, guesser: Guesser, notes: TurnMemory) -> Step | None:
        keyed, (lead, close) = self.keyed, self._markup()
        if text.startswith(close):
            guesser.saw_key(self.spot, self.written, END, notes)
            return self.then, text[len(close) :]
        if lead.startswith(text) or close.startswith(text):
            return None
        key, mark, rest = text.removeprefix(lead).partition(keyed.before_value[0])
        if not text.startswith(lead) or len(key) > _SHORT_VALUE:
            raise OffFormat
        spot, rest = self.spot.member(key, guesser.sketch), mark + rest
        after = Listing(self.spot, keyed, self.close, self.then, (*self.written[-_MAX_KEYS:], key))
        for before, raw in self._ways(spot):
            if rest.startswith(before):
                guesser.saw_key(self.spot, self.written, key, notes)
                if raw:
                    return String(spot, keyed.after_value, False, after), rest[len(before) :]
                style = Style("argument", keyed.quote or '"', raw=keyed.values == "quoted")
                return Value(spot, style, Markup(((keyed.after_value, after),))), rest[len(before) :]
        if not any(before.startswith(rest) for before, _ in self._ways(spot)):
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, notes: TurnMemory) -> Iterator[Guess]:
        lead, close = self._markup()
        if not close.startswith(text):
            begun = text[len(lead) :].partition(self.keyed.before_value[0])[0]
            key = guesser.key(self.spot, self.written, begun, notes)
        elif commonprefix([lead, close]).startswith(text):
            key = guesser.key(self.spot, self.written, None, notes)
        else:
            key = Guess(END, Reason.MARKUP)
        if key and key.text == END:
            yield Guess(close[len(text) :], key.reason)
        elif key:
            members = (lead + key.text + way for way, _ in self._ways(self.spot.member(key.text, guesser.sketch)))
            if member := next((member for member in members if member.startswith(text)), None):
                yield Guess(member[len(text) :], key.reason)

    def _markup(self) -> tuple[str, str]:
        """What opens the next argument, and what closes the call instead."""
        keyed = self.keyed
        return (keyed.separator, self.close) if self.written else (keyed.open, keyed.empty + self.close)

    def _ways(self, spot: ValueSlot) -> list[tuple[str, bool]]:
        """The markup before a value, and whether raw text follows it. The likelier comes first."""
        keyed = self.keyed
        if keyed.before_string is None:
            return [(keyed.before_value, False)]
        ways = [(keyed.before_string, True), (keyed.before_value, False)]
        return ways if spot.node.kind in ("string", "unknown") else ways[::-1]
