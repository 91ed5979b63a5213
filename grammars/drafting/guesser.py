"""Guesses the choices in a turn: its tool, its next key and its values. It knows nothing of their markup."""

import json
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from grammars.drafting.hints import DraftContext, SchemaSummary, SummaryNode
from grammars.drafting.lookup import Lookup
from grammars.drafting.mentions import MINOR_WORDS, Mentions, plain_number, stems
from grammars.drafting.stats import ClientStats, Guess, Reason, TurnMemory

END = "\0"
"""The text that stands for the end of an object among its keys, and for the end of a value after its text."""

_FROM_USER, _REPEATED, _COPIED = "message", "repeated", "copied"
"""Where an argument's last value came from: the user, an earlier call or result, or a passage such as a file."""
_MAX_USED = 256
_MAX_OPTIONAL = 32
_PAIR = re.compile(r'"([^"\\]{1,60})":\s*(?:"([^"\\]{1,120})"|([\w.+-]{1,30}))')
_REST_OF_WORD = re.compile(r"\w*(?:[-'.@/]\w+)*")
_NEXT_WORD = re.compile(r" \w+(?:[-'.@/]\w+)*")
_LABELLED = re.compile(r"(?:\s*[:=]\s*| is | of | as | to )([^\n,;]{1,60}?)(?=[\n,;]|[.?!](?:\s|$)| and |$)")
_REST_OF_QUOTATION = re.compile(r"""[^"'\\\n]{0,80}(?=["'])""")
_CODE = re.compile(r"[(={\n\\]|: ")
_LISTED = re.compile(r"\W{0,2}(?:,|,? and|,? or) ?\W{0,2}")


class ValueSlot(NamedTuple):
    """Where a value stands. `path` is the same in every turn that writes this argument of this tool."""

    node: SummaryNode
    key: str
    path: int
    listed: bool = False
    """Whether the value is an item of an array."""

    def member(self, key: str, summary: SchemaSummary) -> "ValueSlot":
        return ValueSlot(summary.node(self.node.members.get(key)), key, hash((self.path, key)))

    def item(self, summary: SchemaSummary) -> "ValueSlot":
        return ValueSlot(summary.node(self.node.item), self.key, hash((self.path,)), listed=True)


class Guesser:
    """The source of one turn's guesses. Each `saw_` method learns from a choice that has been read."""

    def __init__(self, summary: SchemaSummary, context: DraftContext, prompt: str, stats: ClientStats) -> None:
        self.summary = summary
        self.lookup = Lookup()
        self._context = context
        self._prompt = prompt
        self._chances = stats.chances

    def tool(self, begun: str, memory: TurnMemory) -> Guess | None:
        """Returns the likeliest tool whose name starts with `begun`."""
        fitting = [name for name in self.summary.tools if name.startswith(begun)]
        if len(fitting) < 2:
            return Guess(fitting[0], Reason.ONLY_NAME) if fitting else None
        usual = memory.recall(("tool after", memory.tools[-1] if memory.tools else self._context.last_tool))
        if self._context.last_tool and usual in fitting:
            return Guess(usual, Reason.USUAL_TOOL)
        *_, (second, _), (first, name) = sorted((self._relevance(name, memory), name) for name in fitting)
        return Guess(name, Reason.NAMED_TOOL if first > second + 0.5 else Reason.SOME_NAME)

    def saw_tool(self, name: str, memory: TurnMemory) -> None:
        memory.store(("tool after", memory.tools[-1] if memory.tools else self._context.last_tool), name)
        memory.tools = (*memory.tools[-7:], name)

    def key(self, slot: ValueSlot, written: tuple[str, ...], begun: str | None, memory: TurnMemory) -> Guess | None:
        """Returns the likeliest next key, or `END`. Once `begun` is a string, the model has chosen to write a key."""
        node, taken = slot.node, set(written)
        fitting = [key for key in node.members if key not in taken and key.startswith(begun or "")]
        if begun is not None and len(fitting) == 1:
            return Guess(fitting[0], Reason.ONLY_NAME)
        usual = memory.recall(("key after", slot.path, written[-1:]))
        if usual in fitting:
            return Guess(usual, Reason.USUAL_KEY)
        if fitting and fitting[0] in node.required:  # those come first
            return Guess(fitting[0], Reason.REQUIRED_KEY)
        for key in fitting[:_MAX_OPTIONAL]:
            if self._mentioned(slot.member(key, self.summary), memory):
                return Guess(key, Reason.MENTIONED_KEY)
        if begun is None:
            return Guess(END, Reason.LAST_KEY if node.members and not fitting else Reason.ENOUGH_KEYS)
        return Guess(fitting[0], Reason.SOME_NAME) if fitting else None

    def saw_key(self, slot: ValueSlot, written: tuple[str, ...], key: str, memory: TurnMemory) -> None:
        memory.store(("key after", slot.path, written[-1:]), key)

    def lists_more(self, memory: TurnMemory) -> bool:
        """Whether the user's message goes on from the latest value as a list does."""
        mentions, index = self._mentions.all, memory.used[-1] + 1 if memory.used else 0
        if not 0 < index < len(mentions) or index in memory.used:
            return False
        latest, following = mentions[index - 1 : index + 1]
        between = self._mentions.message[latest.end : following.start]
        return latest.number == following.number and _LISTED.fullmatch(between) is not None

    def value(self, slot: ValueSlot, begun: str, memory: TurnMemory) -> Guess | None:
        """Returns a whole value that starts with `begun`, from the likeliest source that has one."""
        guesses = [guess for guess in self._candidate_values(slot, begun, memory) if guess.text.startswith(begun)]
        best = max(guesses, key=lambda guess: self._chances[guess.reason], default=None)
        return Guess(best.text, Reason.BEGUN_MENTION) if best and begun else best

    def saw_value(self, slot: ValueSlot, text: str, memory: TurnMemory) -> None:
        indexes = self._mentions.by_text.get(plain_number(text), ())
        if unused := [index for index in indexes if index not in memory.used]:
            memory.used = (*memory.used[-_MAX_USED:], unused[0])
            memory.store(("word before", slot.path), self._mentions.word_before(unused[0]))
        memory.store(("usual value", slot.path), text if text == memory.recall(("value", slot.path)) else "")
        memory.store(("value", slot.path), text)
        if text == self._earlier_values.get(slot.key):
            origin = _REPEATED
        elif _CODE.search(text) and self._mentions.find(text) is None:
            origin = _COPIED
        else:
            origin = _FROM_USER
        memory.store(("origin", slot.path), origin)

    def is_copied(self, slot: ValueSlot, memory: TurnMemory) -> bool:
        """Whether this argument last held code, or other text that is not the user's."""
        return memory.recall(("origin", slot.path)) == _COPIED

    def phrase(self, begun: str) -> Iterator[Guess]:
        """Yields the rest of a string that the user's message holds, in words, and then `END`. Else it is empty."""
        message, start = self._mentions.message, self._mentions.find(begun)
        if start is None:
            return
        rest = _REST_OF_WORD.match(message, start + len(begun))
        assert rest
        yield Guess(rest[0], Reason.BEGUN_WORD)
        at, is_sentence = rest.end(), begun.count(" ") > 2
        while (word := _NEXT_WORD.match(message, at)) and (is_sentence or word[0][1:] not in MINOR_WORDS):
            yield Guess(word[0], Reason.MORE_OF_PHRASE)
            at = word.end()
        yield Guess(END, Reason.END_OF_PHRASE)

    def quotation(self, begun: str) -> str | None:
        """Returns the rest of a string that the prompt quotes, such as a schema's example or a result's id."""
        for quote in "\"'" if len(begun) > 2 else ():
            start = self._prompt.rfind(quote + begun)
            if start >= 0 and (rest := _REST_OF_QUOTATION.match(self._prompt, start + 1 + len(begun))):
                return rest[0]
        return None

    def sequel(self, tail: str, escaped: bool = False) -> tuple[str, int]:
        """Returns `Lookup.sequel` for `tail`. With `escaped`, it finds a raw file that is copied into JSON too."""
        escaped_sources = (self._context.earlier, self._escaped_prompt) if escaped else ()
        return self.lookup.sequel(tail, (*escaped_sources, self._prompt))

    def _candidate_values(self, slot: ValueSlot, begun: str, memory: TurnMemory) -> Iterator[Guess]:
        node = slot.node
        if node.choices:
            fitting = [choice for choice in node.choices if choice.startswith(begun)]
            if mentioned := self._mentioned_choice(fitting):
                yield Guess(mentioned, Reason.MENTIONED_CHOICE)
                return
            yield from (Guess(choice, Reason.SOME_CHOICE) for choice in fitting[:1])
        elif node.kind == "boolean":
            yield from (Guess(word, Reason.SOME_CHOICE) for word in ("true", "false", "True", "False"))
        elif mention := self._mention(slot, begun, memory):
            yield mention
        if usual := memory.recall(("usual value", slot.path)):
            yield Guess(usual, Reason.USUAL_VALUE)
        tends_to_repeat = memory.recall(("origin", slot.path), _REPEATED) == _REPEATED
        if tends_to_repeat and (earlier := self._earlier_values.get(slot.key)):
            yield Guess(earlier, Reason.EARLIER_VALUE)
        end = self._mentions.after(stems(slot.key)) if node.kind == "string" and not node.choices else None
        if end and (found := _LABELLED.match(self._mentions.message, end)):
            yield Guess(found[1], Reason.LABELLED_WORDS)

    def _mention(self, slot: ValueSlot, begun: str, memory: TurnMemory) -> Guess | None:
        """Returns the unused mention nearest to the key's name, or else the one after the latest that was used."""
        mentions, number, used = self._mentions.all, slot.node.kind == "number", set(memory.used)
        any_kind = slot.node.kind == "unknown"
        fitting = [i for i, m in enumerate(mentions) if (any_kind or m.number == number) and m.text.startswith(begun)]
        unused = [index for index in fitting if index not in used]
        if not (candidates := unused or fitting):
            return None
        if slot.listed and self.lists_more(memory) and memory.used[-1] + 1 in unused:
            return Guess(mentions[memory.used[-1] + 1].text, Reason.LISTED_ITEM)
        if number and len(unused) == 1:
            return Guess(mentions[unused[0]].text, Reason.ONLY_NUMBER)
        near = self._mentions.nearness({*stems(slot.key), memory.recall(("word before", slot.path))})
        if scored := [index for index in candidates if index in near]:
            best = max(scored, key=lambda index: near[index] - index / len(mentions) / 4)
            return Guess(mentions[best].text, Reason.NEAR_NUMBER if number else Reason.NEAR_PHRASE)
        if not unused and not begun:
            return None
        latest = memory.used[-1] if memory.used else -1
        following = next((index for index in candidates if index > latest), candidates[0])
        return Guess(mentions[following].text, Reason.NEXT_NUMBER if number else Reason.NEXT_PHRASE)

    def _mentioned(self, slot: ValueSlot, memory: TurnMemory) -> bool:
        """Whether the user seems to give this optional argument."""
        if self._mentioned_choice(slot.node.choices) or not stems(slot.key).isdisjoint(self._mentions.stems):
            return True
        return slot.node.kind == "number" and not self._mentions.numbers.issubset(memory.used)

    def _mentioned_choice(self, choices: Collection[str]) -> str | None:
        mentioned = (choice for choice in choices if (words := stems(choice)) and words <= self._mentions.stems)
        return max(mentioned, key=len, default=None)

    def _relevance(self, name: str, memory: TurnMemory) -> float:
        message, keys = self._mentions.stems, self.summary.node(self.summary.tools[name]).members
        score = len(stems(name) & message) - len(stems(name) - message) / 4
        score += sum(0.5 for key in keys if not stems(key).isdisjoint(message))
        return score / 2 if name in memory.tools else score

    @cached_property
    def _mentions(self) -> Mentions:
        return Mentions(self._context.said)

    @cached_property
    def _earlier_values(self) -> dict[str, str]:
        return {key: text or word for key, text, word in _PAIR.findall(self._context.earlier)}

    @cached_property
    def _escaped_prompt(self) -> str:
        return escape(self._prompt)


def escape(text: str) -> str:
    """Returns `text` as it stands between the quotes of a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
