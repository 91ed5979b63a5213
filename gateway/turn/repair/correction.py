"""Corrects the faulty values of one call or answer, and nothing else in it.

    {"country": "Germany", "dry_run": true}    the first try, whose one problem is at /country
    {"country": "DE"}                          the second try, which is all that the model is asked for
    {"country": "DE", "dry_run": true}         the first try with that value spliced in

Once the result is valid, each new value needs a verdict. One refusal refuses the whole.
"""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gateway.prompt.tools import EXAMPLE_ARGUMENTS
from gateway.schemas.pool import WorkerFailed
from gateway.turn.generation import OutOfTokens
from gateway.turn.model import ChatModel
from gateway.turn.repair import forms
from gateway.turn.repair.forms.words import name_words, words
from gateway.turn.repair.origin import is_schema_echo
from gateway.turn.repair.policy import policy_of
from gateway.turn.repair.second_try import SecondTries
from gateway.turn.repair.splice import members, parse, spliced, value_at
from gateway.turn.repair.verdict import Verdicts
from gateway.turn.validation import CheckedJson, validate
from gateway.types import Change, RepairPolicy, Request
from grammars.schema.errors import Problem, child, shorten, steps
from grammars.schema.fields import Field
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import RawJson

_MAX_ROUNDS = 16
"""A round corrects the faults that one check found, and a check finds only so many."""
_NO_SECOND_TRY = {"duplicateKey", "loop"}
_SURPLUS = {"additionalProperties", "unevaluatedProperties"}
_NAMELESS = {"argument", "arg", "parameter", "param", "value", "input"}
"""Keys that say nothing of their value. A model that knows no tools writes them in place of the real one."""
_TAG = re.compile(r"</?[^<>\n]{1,60}>")

Difference = tuple[str, str | None, str | None]
"""A pointer, with the JSON that stood there and the JSON that stands there now. None is an absent key."""


@dataclass(frozen=True)
class Corrected:
    """A valid call or answer, with all that differs in it from the first try."""

    valid: CheckedJson
    changes: Sequence[Change]


class Uncorrectable(Exception):
    """No valid version may be sent. Its message, if it has one, is a sentence that says why."""


class SecondTryCut(Exception):
    """The token limit ended a second try."""


@dataclass(frozen=True, kw_only=True)
class Corrector:
    """What the corrections of one turn share."""

    model: ChatModel
    request: Request
    grammar: TurnGrammar
    tries: SecondTries
    verdicts: Verdicts

    @property
    def coerces(self) -> bool:
        return self.model.coerces(self.request)

    async def correct(self, invalid: CheckedJson, others: Sequence[CheckedJson]) -> Corrected:
        """Returns the corrected `invalid`, or raises `Uncorrectable`. `others` are the turn's valid calls."""
        changes: list[Change] = []
        if invalid.problems[0].keyword == "tool":
            invalid = await self._with_known_tool(invalid, others, changes)
        elif any(problem.keyword == "doubt" for problem in invalid.problems):
            invalid = await self._without_doubt(invalid, others, changes)
        latest, tried = invalid, Counter[str]()
        for _ in range(_MAX_ROUNDS):
            if latest.problems:
                latest = await self._round(latest, others, tried)
        if latest.problems:
            raise Uncorrectable(f"It still had faults after {len(tried)} were corrected.")
        changes += await self._judged(invalid, latest, _outermost(tried))
        if latest in others:
            raise Uncorrectable("The model's correction only repeats another call.")
        respelled = (change for change in invalid.changes if not _is_within(change.field, tried))
        return Corrected(latest, [*respelled, *changes])

    async def _round(self, invalid: CheckedJson, others: Sequence[CheckedJson], tried: Counter[str]) -> CheckedJson:
        """Returns `invalid` with a new value for each of its innermost faults, checked again."""
        problems = _innermost(invalid.problems)
        if edits := _key_named(invalid.json, problems):
            tried.update(edits.keys())
            return await self._validate(RawJson(invalid.tool, _edited(invalid.json, edits)))
        asked = []
        for problem, field in zip(problems, await self._fields(invalid, [p.pointer for p in problems]), strict=True):
            policy, wrote = self._policy(invalid, field), value_at(invalid.json, field.pointer)
            tried[field.pointer] += 1
            if policy == "never":
                raise Uncorrectable(f"The policy for {_place(field)} allows no repair.")
            if tried[field.pointer] > max(self.model.repairs, 1) or (
                problem.keyword in _NO_SECOND_TRY and policy != "any"
            ):
                raise Uncorrectable
            is_blank = wrote is not None and forms.is_blank(parse(wrote))
            if problem.keyword in _SURPLUS or (is_blank and field.is_optional and not field.takes_null):
                edits[field.pointer] = None
            elif is_blank and field.takes_null:
                edits[field.pointer] = "null"
            elif (wrote and not is_blank) or policy == "any" or await self.verdicts.may_make_up(wrote):
                asked.append(field)
            elif field.default is not None:
                edits[field.pointer] = field.default
            elif wrote is None:  # with no way out, the mask would make a value up
                asked.append(replace(field, schema={"anyOf": [field.schema, {"type": "null"}]}))
            else:
                raise Uncorrectable(f"The model has no value for {_place(field)}.")
        if asked:
            edits |= await self._new_values(replace(invalid, problems=problems), others, asked)
        return await self._validate(RawJson(invalid.tool, await asyncio.to_thread(_edited, invalid.json, edits)))

    async def _judged(self, first: CheckedJson, valid: CheckedJson, pointers: Sequence[str]) -> list[Change]:
        """Returns each difference at or within `pointers` with its verdict, or raises at the first refusal."""
        found = await asyncio.to_thread(_found, first.json, valid.json, pointers)
        moved, changes, schema = await self._moved(found), [], self.request.schema_of(valid.tool)
        for field, (_, wrote, sent) in zip(
            await self._fields(valid, [entry[0] for entry in found]), found, strict=True
        ):
            policy = self._policy(valid, field)
            is_echo = sent is None and is_schema_echo(field.name, parse(wrote or "null"), valid.json, schema)
            loses_nothing = (field.pointer in moved or is_echo) and policy != "never"
            if not (outcome := "repaired" if loses_nothing else await self.verdicts.decide(field, wrote, sent, policy)):
                raise Uncorrectable(_why_refused(field, wrote, sent))
            changes.append(Change(field.pointer, wrote, sent, outcome))
        return changes

    async def _moved(self, differences: Sequence[Difference]) -> set[str]:
        """Returns both pointers of each value that went to a missing key from another name for that key."""
        missing = {sent: pointer for pointer, wrote, sent in differences if wrote is None}
        moved = set()
        for pointer, wrote, sent in differences:
            target = missing.get(wrote) if sent is None else None
            if not target:
                continue
            old, new = steps(pointer)[-1], steps(target)[-1]
            if old in _NAMELESS or await self.verdicts.is_same_name("an argument", old, new):
                moved |= {pointer, target}
        return moved

    async def _with_known_tool(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], changes: list[Change]
    ) -> CheckedJson:
        """Returns the same arguments for the offered tool that the model meant."""
        wrote = invalid.tool or ""
        meant = name_words(wrote)  # two words may swap, but `copy_a_to_b` is not `copy_b_to_a`
        tool = next((name for name in self.grammar.tools if len(meant) == 2 and name_words(name) == meant[::-1]), None)
        is_same = tool is not None
        if tool is None and (self.coerces or self.verdicts.has_judge):
            field = Field(name="tool", schema={"enum": list(self.grammar.tools)})
            tool = json.loads((await self._new_values(invalid, others, [field]))[""])
            is_same = await self.verdicts.is_same_name("a tool", wrote, tool or "")
        if not (is_same or self.coerces):
            raise Uncorrectable
        changes.append(Change("", json.dumps(wrote), json.dumps(tool), "repaired" if is_same else "coerced"))
        return await self._validate(RawJson(tool, invalid.json))

    async def _without_doubt(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], changes: list[Change]
    ) -> CheckedJson:
        """Returns the call as the model writes it again. Only where its values begin and end may differ."""
        again = await self.tries.whole_call(invalid, others)
        if not isinstance(again, RawJson):
            raise SecondTryCut if isinstance(again, OutOfTokens) else Uncorrectable
        checked = await self._validate(replace(again, doubt=None))
        if again.doubt:
            markup = again.doubt.quoted
            is_quoted = markup is not None and any(markup in message.text for message in self.request.messages)
            if not is_quoted or checked.json != invalid.json:
                raise Uncorrectable
        found = list(_differences("", invalid.json, checked.json))
        old, new = (Counter(w for entry in found for w in _untagged_words(entry[side])) for side in (1, 2))
        is_lost = self.verdicts.conversation.gives(list(old - new))
        is_same_text = not (new - old or is_lost) and all(_is_reread(*entry[1:]) for entry in found)
        if not (is_same_text or self.coerces):
            raise Uncorrectable("The model's correction was refused, since it changed more than the call's markup.")
        changes += (Change(*entry, "repaired" if is_same_text else "coerced") for entry in found)
        return checked

    async def _new_values(
        self, invalid: CheckedJson, others: Sequence[CheckedJson], fields: Sequence[Field]
    ) -> Mapping[str, str]:
        schema = self.grammar.schema_of(invalid.tool)
        definitions = json.loads(schema.validator.schema)["$defs"] if schema else {}
        values = await self.tries.values(invalid, others, fields, definitions)
        if isinstance(values, OutOfTokens):
            raise SecondTryCut
        if len(values) < len(fields):
            raise Uncorrectable
        return values

    async def _fields(self, checked: CheckedJson, pointers: Sequence[str]) -> list[Field]:
        schema = self.request.schema_of(checked.tool)
        try:
            return await self.model.planner.schemas.fields(schema, checked.json, pointers)
        except WorkerFailed:
            raise Uncorrectable from None

    async def _validate(self, raw: RawJson) -> CheckedJson:
        return await validate(self.model.planner.schemas, self.grammar, raw)

    def _policy(self, checked: CheckedJson, field: Field) -> RepairPolicy | None:
        return policy_of(checked.tool, field, self.model.repair_policies) or ("any" if self.coerces else None)


def _innermost(problems: Sequence[Problem]) -> list[Problem]:
    """Returns the problems that hold no other. Correcting these may well solve the rest."""
    pointers = {problem.pointer: problem for problem in reversed(problems)}
    inner = (p for p in pointers.values() if not any(other.startswith(f"{p.pointer}/") for other in pointers))
    return list(inner)[::-1]


def _outermost(pointers: Counter[str]) -> list[str]:
    return [pointer for pointer in pointers if not any(pointer.startswith(f"{other}/") for other in pointers)]


def _is_within(pointer: str, others: Counter[str]) -> bool:
    return any(f"{pointer}/".startswith(f"{other}/") for other in others)


def _key_named(text: str, problems: Sequence[Problem]) -> dict[str, str | None]:
    """Returns the edits that move a value from a nameless key to the one that is missing, if nothing else is wrong."""
    match sorted(problems, key=lambda problem: problem.keyword):
        case [Problem(keyword="additionalProperties") as nameless, Problem(keyword="required") as missing]:
            *parent, key = steps(nameless.pointer)
            value = value_at(text, nameless.pointer)
            is_example = {key: parse(value or "null")} == EXAMPLE_ARGUMENTS
            if key in _NAMELESS and not is_example and steps(missing.pointer)[:-1] == parent:
                return {nameless.pointer: None, missing.pointer: value}
    return {}


def _edited(text: str, edits: Mapping[str, str | None]) -> str:
    for pointer, value in edits.items():
        text = spliced(text, pointer, value and _with_old_members(value_at(text, pointer), value))
    return text


def _found(first: str, valid: str, pointers: Sequence[str]) -> list[Difference]:
    return [entry for at in pointers for entry in _differences(at, value_at(first, at), value_at(valid, at))]


def _with_old_members(old: str | None, new: str) -> str:
    """Returns `new`. Where an object as a whole is at fault, keys may come and go, but those that stay are kept."""
    if old and old.startswith("{") and new.startswith("{"):
        for key, value in members(old).items():
            new = spliced(new, child("", key), value) if key in members(new) else new
    return new


def _differences(pointer: str, old: str | None, new: str | None) -> Iterator[Difference]:
    """Yields where two JSON values differ, with both texts. Two objects are compared key by key."""
    if old and new and old.lstrip().startswith("{") and new.lstrip().startswith("{"):
        before, after = members(old), members(new)
        for key in before | after:
            yield from _differences(child(pointer, key), before.get(key), after.get(key))
    elif old != new:
        yield pointer, old, new


def _untagged_words(value: str | None) -> list[str]:
    return words(_TAG.sub(" ", str(parse(value)))) if value else []


def _is_reread(old: str | None, new: str | None) -> bool:
    """Returns whether a value has only gained or lost text at its end."""
    before, after = (" ".join(_untagged_words(value)) for value in (old, new))
    return before.startswith(after) or after.startswith(before)


def _place(field: Field) -> str:
    return field.pointer or f"the {field.name or 'value'}"


def _why_refused(field: Field, wrote: str | None, sent: str | None) -> str:
    if wrote is None:
        return f"The model has no value for {_place(field)}."
    change = f"to {shorten(sent, 200)}" if sent else "to leave it out"
    return f"The model's correction of {_place(field)}, {change}, was refused: it may not be what was asked for."
