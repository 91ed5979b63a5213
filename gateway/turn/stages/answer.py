"""The stage for a JSON answer, which it streams without sending what may have to be taken back.

A value is sent once the exact grammar has taken it, which proves that a valid answer can still
follow. From the first that it does not take, all is held. A repair then writes the whole answer
again with the sent values fixed, and only the rest of it is sent.
"""

import asyncio
import json
from contextlib import aclosing
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher

from gateway.schemas.cache import Schemas
from gateway.turn.repair.check import check
from gateway.turn.stages import Stream
from gateway.types import Text
from grammars import CompiledSchema
from grammars.schema.emit.scalars.terminals import byte_tokenizer
from grammars.turn.grammar import TurnGrammar
from grammars.turn.pieces import AnswerText, RawJson
from grammars.turn.spelling import Part, Speller


class _Number(str):
    """A number as it was spelled."""


class AnswerStream:
    """The part of an answer that has been sent, and the part that waits."""

    def __init__(self, schemas: Schemas, answer: CompiledSchema, streamed: bool) -> None:
        self._schemas = schemas
        self._answer = answer
        self._streamed = streamed
        self._speller = Speller(answer.outline)
        self._unread: list[str] = []
        self._matcher: LLMatcher | None = None
        self._holding = False
        self._sent: list[str] = []
        self._closers: list[str] = []

    async def feed(self, text: str) -> str:
        """What may be sent now."""
        self._unread.append(text)
        return await self.flush() if self._streamed else ""

    async def flush(self) -> str:
        """What may be sent of an answer that is not complete."""
        text, self._unread = "".join(self._unread), []
        if self._holding or not text:
            return ""
        if self._matcher is None:
            exact = await self._schemas.compile_answer(self._answer.validator.schema, "exact")
            if exact is None or exact.deferred:  # nothing short of the whole answer can be checked
                self._holding = True
                return ""
            self._matcher = (await asyncio.to_thread(_matcher, exact)).deep_copy()
        start = len(self._sent)
        for part in self._speller.feed(text):
            if not _takes(self._matcher, part):
                self._holding = True
                break
            self._sent.append(part.text)
            self._closers[max(part.depth - 1, 0) :] = part.closer
        return "".join(self._sent[start:])

    def rest(self, valid: str) -> str:
        """What is still to be sent of the answer that was fed, once that has proven valid."""
        return valid.removeprefix("".join(self._sent))

    def pinned(self) -> str | None:
        """The answer's schema with the sent values as constants, if any were sent."""
        if not self._sent:
            return None
        return json.dumps(json.loads(self._answer.validator.schema) | _pins(self._so_far(), len(self._closers)))

    def continued(self, again: str) -> str | None:
        """What is still to be sent of a new, valid answer. None if it differs from what was sent."""
        if not self._sent:
            return again
        new = json.loads(again, parse_float=_Number, parse_int=_Number)
        rest = _rest(self._so_far(), new, len(self._closers))
        if rest is None or _canonical("".join(self._sent) + rest) != _canonical(again):
            return None
        return rest

    def _so_far(self) -> Any:
        return json.loads("".join([*self._sent, *reversed(self._closers)]))


async def send_answer(stream: Stream, answer: AnswerStream, schemas: Schemas, grammar: TurnGrammar) -> Stream:
    """Sends the answer as `Text`. An invalid one is passed to the repair stage as `CheckedJson`."""
    is_closed = False
    async with aclosing(stream):
        async for item in stream:
            if isinstance(item, AnswerText):
                if text := await answer.feed(item.text):
                    yield Text(text)
            elif isinstance(item, RawJson) and item.tool is None:
                is_closed = True
                checked = await check(schemas, grammar, item)
                yield checked if checked.problems else Text(answer.rest(checked.json))
            else:
                yield item
    if not is_closed and (text := await answer.flush()):
        yield Text(text)


@lru_cache(maxsize=64)
def _matcher(exact: CompiledSchema) -> LLMatcher:
    return LLMatcher(byte_tokenizer(), exact.lark, log_level=0)


def _takes(matcher: LLMatcher, part: Part) -> bool:
    """The answer's last part waits for the validator."""
    if part.faulty or part.last:
        return False
    if not (data := list(part.plain.encode())):
        return True
    matcher.compute_bitmask()  # this renews its fuel
    if matcher.try_consume_tokens(data) < len(data):
        return False
    # 48 is the start of a valid 480, so a number must also be able to end.
    return not part.plain[-1].isdigit() or any(matcher.validate_tokens([ord(mark)]) for mark in ("," + part.closer))


def _pins(sent: Any, depth: int) -> dict[str, Any]:
    """A schema for the values that go on from `sent`, in which the last `depth` brackets are still open."""
    if depth == 0:
        return {"const": sent}
    values = list(sent.values() if isinstance(sent, dict) else sent)
    pins = [_pins(value, depth - 1 if index == len(values) else 0) for index, value in enumerate(values, 1)]
    if isinstance(sent, dict):
        return {"type": "object", "properties": dict(zip(sent, pins, strict=True)), "required": list(sent)}
    return {"type": "array", "prefixItems": pins, "minItems": len(pins)}


def _rest(sent: Any, new: Any, depth: int) -> str | None:
    """The text that takes `sent`, with its last `depth` brackets open, to `new`."""
    if depth == 0:
        return ""
    if type(new) is not type(sent):
        return None
    if isinstance(sent, dict):
        last = [(sent[key], new.get(key)) for key in list(sent)[-1:]]
        more = _spell({key: value for key, value in new.items() if key not in sent})
    else:
        last = list(zip(sent, new, strict=False))[len(sent) - 1 :]
        more = _spell(new[len(sent) :])
    if (inner := _rest(*last[0], depth - 1) if last else "") is None:
        return None
    return f"{inner}, {more[1:]}" if sent and len(more) > 2 else inner + more[1:]


def _canonical(text: str) -> Any:
    """Python's own values would let `true` equal 1."""
    return json.loads(text, parse_float=lambda digits: (float(digits),), parse_int=lambda digits: (int(digits),))


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spell(key)}: {_spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
