"""Decides whether a new value may be sent in place of the one that the model first wrote.

There are two reasons to send it: it is the same thing in another form, or nobody stated or implied the old one.
Rules decide where they are certain, and then the model, if it is a trusted judge. In doubt the answer is no.
"""

import asyncio
import json
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from gateway.turn.repair import forms
from gateway.turn.repair.judge import Asker, Judge
from gateway.turn.repair.origin import Conversation, leaves
from gateway.turn.repair.questions import IS_OWN, IS_SAME
from gateway.turn.repair.splice import parse
from gateway.types import ChangeOutcome, Message, RepairPolicy, Request
from grammars.schema.errors import shorten
from grammars.schema.fields import Field

_MAX_SHOWN = 6000
"""The characters of a conversation that a judge is shown. Of a longer one it sees the end."""
_CAUTION = 1.5
"""The further log odds that it takes to call a required value the model's own. Such a value is rarely a default."""
_CODE_CAUTION = 5
"""The same for a code made of a name's letters. It looks right to a judge even if it is not, as `P` for potassium."""


class Verdicts:
    """The verdicts on the repairs of one turn."""

    def __init__(self, request: Request, judge: Judge | None, asker: Asker) -> None:
        self._messages = request.messages
        self._is_forced = request.choice.mode in ("required", "named")
        self._is_answer = not request.tools
        self._judge = judge
        self._asker = asker

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation(self._messages)

    @property
    def has_judge(self) -> bool:
        return self._judge is not None and self._judge.is_trusted

    async def may_make_up(self, wrote: str | None) -> bool:
        """Returns whether a value that the model lacks may be made up. A blank one never is, but in a forced call."""
        is_asked = await asyncio.to_thread(lambda: self.conversation.asks_for_made_up_values)
        return is_asked and (wrote is None or self._is_forced)

    async def decide(
        self, field: Field, wrote: str | None, sent: str | None, policy: RepairPolicy | None
    ) -> ChangeOutcome | None:
        """Returns why `sent` may replace `wrote`, or None if it may not. Both are JSON, or None for an absent key."""
        if policy == "never":
            return None
        old, new = (None if text is None else parse(text) for text in (wrote, sent))
        if await self._is_same(field, old, new, sent):
            return "repaired"
        if policy != "same" and await self._is_open(field, wrote, sent):
            return "rechosen"
        return "coerced" if policy == "any" else None

    async def is_same_name(self, what: str, old: str, new: str) -> bool:
        """Returns whether two names of a tool or of an argument mean the same. Only a judge can say so."""
        case = (f"name of {what}", _shown(old), _shown(new))
        return old == new or bool(self._judge and await self._judge.allows(IS_SAME, case, self._asker))

    async def _is_same(self, field: Field, old: Any, new: Any, sent: str | None) -> bool:
        if sent is None:  # `none` may be a choice of its own, which a tool's default is not
            return forms.is_blank(old) and not (isinstance(old, str) and old.lower() == "none")
        if old is None and field.default is not None and parse(field.default) == new:
            return True
        ruled = await asyncio.to_thread(lambda: forms.is_same(old, new, field, self.conversation))
        if ruled is None and self._judge:
            case, caution = (
                (_label(field), _shown(old), _shown(new)),
                _CODE_CAUTION if _looks_abbreviated(old, new) else 0,
            )
            return await self._judge.allows(IS_SAME, case, self._asker, caution)
        return bool(ruled)

    async def _is_open(self, field: Field, wrote: str | None, sent: str | None) -> bool:
        """Returns whether the conversation leaves the field to the model."""
        if wrote is None:  # the model may have forgotten a value that it was given
            is_given = await asyncio.to_thread(lambda: self.conversation.gives_for(parse(sent or "null"), field))
            return is_given or (sent == "[]" and self._is_answer) or await self.may_make_up(wrote)
        if sent is None and await asyncio.to_thread(lambda: self.conversation.gives(field.name)):
            return False  # a key may be the user's too
        if forms.is_blank(old := parse(wrote)):
            return await self.may_make_up(wrote)
        ruled = await asyncio.to_thread(lambda: self.conversation.is_models_own(old, field))
        if ruled is not None or not self._judge:
            return bool(ruled)
        shown = _transcript(self._messages)
        if not field.is_optional and (len(shown) > _MAX_SHOWN or not list(leaves(old))):
            return False
        case = (json.dumps(shown[-_MAX_SHOWN:], ensure_ascii=False), _label(field), _shown(old))
        return await self._judge.allows(IS_OWN, case, self._asker, caution=0 if field.is_optional else _CAUTION)


def _looks_abbreviated(name: Any, code: Any) -> bool:
    is_code = isinstance(name, str) and isinstance(code, str) and re.fullmatch("[A-Z]{1,4}", code)
    return bool(is_code and re.match(".*?".join(code), name.upper()))


def _label(field: Field) -> str:
    name = shorten(field.name or "answer", 100)
    return f"{name} ({shorten(' '.join(field.description.split()), 300)})" if field.description else name


def _shown(value: Any) -> str:
    return shorten(
        str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False, default=float), 500
    )


def _transcript(messages: Sequence[Message]) -> str:
    """Returns the conversation as text. The user's latest message stands last, so that a cut never takes it."""
    latest = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    others = [f"({m.role}: {m.text})" for index, m in enumerate(messages) if index != latest and m.text]
    return "\n".join([*others, *(message.text for message in messages[latest : latest + 1])])
