"""The states inside a call's arguments or a JSON answer."""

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
_SCALAR = re.compile(r"(\s*)([\w.+-]{0,40})")


@dataclass(frozen=True)
class ValueStyle:
    """How nested values are written. Spacing is learned for each `name` and depth, as answers are often indented."""

    name: str
    quote: str = '"'
    raw: bool = False
    """Whether strings have no escapes, keys no quotes, and punctuation no spaces."""
    depth: int = 0

    def deeper(self) -> "ValueStyle":
        if self.depth > _MAX_DEPTH:
            raise OffFormat
        return ValueStyle(self.name, self.quote, self.raw, self.depth + 1)

    def spacing_key(self, role: str) -> tuple[str, int, str]:
        """Returns the key under which a `TurnMemory` holds the spacing at `role`."""
        return self.name, self.depth, role

    @property
    def space(self) -> str:
        return "" if self.raw else " "


@dataclass(slots=True)
class ValueState:
    """The state before a value, or in a number or a keyword.

    `role` says what stands before the value, and `space` is the usual gap there.
    """

    slot: ValueSlot
    style: ValueStyle
    then: DraftState
    role: str = "whole"
    space: str = ""

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        found = _SCALAR.match(text)
        assert found
        space, word = found.groups()
        rest, quote = text[found.end() :], self.style.quote
        if not rest or (not word and rest != quote and quote.startswith(rest)):
            return None
        if rest.startswith("]") and not word:  # an empty array
            return self.then, rest
        memory.store(self.style.spacing_key(self.role), space)
        if word:
            guesser.saw_value(self.slot, word, memory)
            return self.then, rest
        if rest.startswith("{"):
            return ObjectState(self.slot, self.style.deeper(), self.then), rest
        if rest.startswith("["):
            return ArrayState(self.slot.item(guesser.summary), self.style.deeper(), self.then), rest
        if opened := next((mark for mark in (quote, "'") if rest.startswith(mark)), None):
            memory.store((self.style.name, "quote"), opened)
            return StringState(self.slot, opened, not self.style.raw, self.then), rest[len(opened) :]
        raise OffFormat

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        begun, kind = text.lstrip(), self.slot.node.kind
        if not begun:
            space = memory.recall(self.style.spacing_key(self.role), self.space)
            yield Guess(rest_of(space, text), Reason.SPACING)
        quote = memory.recall((self.style.name, "quote"), self.style.quote)
        opening = {"object": "{", "array": "[", "string": quote}.get(kind)
        if opening and opening.startswith(begun):
            yield Guess(opening[len(begun) :], Reason.MARKUP)
            return
        value = guesser.value(self.slot, begun, memory)
        if value and _SCALAR.fullmatch(value.text):
            yield Guess(value.text[len(begun) :], value.reason)
        elif begun and begun[-1] not in ".-":
            yield Guess("", Reason.END_OF_VALUE)
        else:
            return
        # Only what follows a number shows that it has ended.
        ahead = memory.fork()
        guesser.saw_value(self.slot, value.text if value else begun, ahead)
        yield from self.then.guess("", guesser, ahead)


@dataclass(slots=True)
class StringState:
    """The state inside a string, which `closer` ends."""

    slot: ValueSlot
    closer: str
    escaped: bool
    then: DraftState
    long: bool = False
    """Whether the string's start has been dropped, so that each step reads only what is new."""

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        if (end := self._end(text)) >= 0:
            guesser.saw_value(self.slot, text[:end], memory)
            return self.then, text[end + len(self.closer) :]
        if len(text) <= _SHORT_VALUE + lookup.TAIL:
            return None
        content = _content(self.closer, self.escaped).match(text, 0, len(text) - lookup.TAIL)
        assert content
        return replace(self, long=True), text[content.end() :]

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        closing = next((self.closer[:n] for n in range(len(self.closer), 1, -1) if text.endswith(self.closer[:n])), "")
        if closing:
            yield Guess(self.closer[len(closing) :], Reason.MARKUP)
            return
        is_copied = self.long or guesser.is_copied(self.slot, memory)
        if not is_copied:
            if value := guesser.value(self.slot, text, memory):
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
class ArrayState:
    """The state at an array's opening bracket, or after one of its items."""

    item: ValueSlot
    style: ValueStyle
    then: DraftState

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        if not (stripped := text.lstrip()):
            return None
        mark, rest = stripped[0], stripped[1:]
        match mark:
            case "[":
                return ValueState(self.item, self.style, self, "first item"), rest
            case ",":
                return ValueState(self.item, self.style, self, "next item", self.style.space), rest
            case "]":
                memory.store(self.style.spacing_key("]"), text.removesuffix(rest))
                return self.then, rest
        raise OffFormat

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        if not text and guesser.lists_more(memory):
            yield Guess(",", Reason.LISTED_ITEM)
        else:
            yield Guess(rest_of(memory.recall(self.style.spacing_key("]"), "]"), text), Reason.LAST_ITEM)


@dataclass(slots=True)
class ObjectState:
    """The state at an object's opening brace, or after one of its values."""

    slot: ValueSlot
    style: ValueStyle
    then: DraftState
    written: tuple[str, ...] = ()

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        if found := _MEMBER.match(text):
            lead, key, _ = found.groups()
            memory.store(self.style.spacing_key("," if self.written else "{"), lead)
            guesser.saw_key(self.slot, self.written, key, memory)
            after = ObjectState(self.slot, self.style, self.then, (*self.written[-_MAX_KEYS:], key))
            value = ValueState(self.slot.member(key, guesser.summary), self.style, after, "member", self.style.space)
            return value, text[found.end() :]
        if found := _OBJECT_END.match(text):
            guesser.saw_key(self.slot, self.written, END, memory)
            if self.written:
                memory.store(self.style.spacing_key("}"), found[0])
            return self.then, text[found.end() :]
        if text.strip() and not _BEGUN_MEMBER.fullmatch(text):
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        lead, found = self._usual_lead(memory), _BEGUN_MEMBER.fullmatch(text)
        begun = found[2] if found and text.strip() != "{" else None
        # Only a closing brace has space before it.
        key = Guess(END, Reason.MARKUP) if text.isspace() else guesser.key(self.slot, self.written, begun, memory)
        if key and key.text == END:
            close = memory.recall(self.style.spacing_key("}"), "\n}" if "\n" in lead else "}")
            yield Guess(rest_of(close, text) if self.written else "}", key.reason)
        elif key:
            key_has_begun = found and (found[2] or found[1][-1] in "\"'")
            lead = found[1] if found and key_has_begun else text + rest_of(lead, text)
            quote = lead[-1] if lead[-1] in "\"'" else ""
            yield Guess(rest_of(f"{lead}{key.text}{quote}:", text), key.reason)

    def _usual_lead(self, memory: TurnMemory) -> str:
        """Returns what stands before the next key. An object that opens on a new line gives each key one."""
        style = self.style
        first = memory.recall(style.spacing_key("{"), "{" if style.raw else '{"')
        if not self.written:
            return first
        return memory.recall(style.spacing_key(","), "," + ("" if "\n" in first else style.space) + first[1:])


@dataclass(slots=True)
class KeyedState:
    """The state between arguments that are written one by one. `close` ends the call."""

    slot: ValueSlot
    keyed: Keyed
    close: str
    then: DraftState
    written: tuple[str, ...] = ()

    def read(self, text: str, guesser: Guesser, memory: TurnMemory) -> Step | None:
        keyed, (lead, close) = self.keyed, self._markup()
        if text.startswith(close):
            guesser.saw_key(self.slot, self.written, END, memory)
            return self.then, text[len(close) :]
        if lead.startswith(text) or close.startswith(text):
            return None
        key, mark, rest = text.removeprefix(lead).partition(keyed.before_value[0])
        if not text.startswith(lead) or len(key) > _SHORT_VALUE:
            raise OffFormat
        slot, rest = self.slot.member(key, guesser.summary), mark + rest
        after = KeyedState(self.slot, keyed, self.close, self.then, (*self.written[-_MAX_KEYS:], key))
        for before, raw in self._ways(slot):
            if rest.startswith(before):
                guesser.saw_key(self.slot, self.written, key, memory)
                if raw:
                    return StringState(slot, keyed.after_value, False, after), rest[len(before) :]
                style = ValueStyle("argument", keyed.quote or '"', raw=keyed.values == "quoted")
                return ValueState(slot, style, Markup(((keyed.after_value, after),))), rest[len(before) :]
        if not any(before.startswith(rest) for before, _ in self._ways(slot)):
            raise OffFormat
        return None

    def guess(self, text: str, guesser: Guesser, memory: TurnMemory) -> Iterator[Guess]:
        lead, close = self._markup()
        if not close.startswith(text):
            begun = text[len(lead) :].partition(self.keyed.before_value[0])[0]
            key = guesser.key(self.slot, self.written, begun, memory)
        elif commonprefix([lead, close]).startswith(text):
            key = guesser.key(self.slot, self.written, None, memory)
        else:
            key = Guess(END, Reason.MARKUP)
        if key and key.text == END:
            yield Guess(close[len(text) :], key.reason)
        elif key:
            members = (lead + key.text + way for way, _ in self._ways(self.slot.member(key.text, guesser.summary)))
            if member := next((member for member in members if member.startswith(text)), None):
                yield Guess(member[len(text) :], key.reason)

    def _markup(self) -> tuple[str, str]:
        """Returns what opens the next argument, and what closes the call instead."""
        keyed = self.keyed
        return (keyed.separator, self.close) if self.written else (keyed.open, keyed.empty + self.close)

    def _ways(self, slot: ValueSlot) -> list[tuple[str, bool]]:
        """Returns each markup that may precede a value, the likelier first, and whether raw text follows it."""
        keyed = self.keyed
        if keyed.before_string is None:
            return [(keyed.before_value, False)]
        ways = [(keyed.before_string, True), (keyed.before_value, False)]
        return ways if slot.node.kind in ("string", "unknown") else ways[::-1]
