"""Notices that a value only repeats itself, and tells that from a run that the request asks for."""

import asyncio
import math
import re
from bisect import bisect_left
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from gateway.turn.plan import Plan
from gateway.types import Message
from grammars.turn.read.turn import Reader

_CHECK_EVERY = 16
"""Tokens."""
_MIN_TOKENS, _MAX_TOKENS = 96, 2048
"""A run is suspect from a quarter of the token limit on, but within these bounds."""
_COUNTING_FACTOR = 6
"""A run that counts may be this many times as long, up to half of the token limit."""
_STREAMED_TOKENS = 1024
"""The least in JSON that is streamed: it gets no other try, so to stop it early gains little and may lose it all."""
_FEW_REPEATS, _MANY_REPEATS = 4, 16
"""A run of fewer than many repeats is suspect only once it has taken a third of the token limit."""
_MARGIN = 2
"""A run may be this many times as long as was asked for, since models count badly."""
_PROBE, _MAX_UNIT = 48, 2048
"""Bytes: the end that is looked for further back, and how far back."""
_LATEST_MESSAGES = 3

_DIGITS = re.compile(rb"[0-9]{1,18}")
_NUMBER = r"\d{1,3}(?:,\d{3})+|\d+"
_COUNT = re.compile(
    rf"(?<![\d.,:/#$€£-])({_NUMBER})(?=[ -]?[^\W\d]| ['\"`])"  # 500 zeros
    rf"|(?:\b(?:length|size|width|count|to|through|n)\b\W{{1,3}}(?:of |is )?|[*×] ?)({_NUMBER})"  # of length 500
)
_DIMENSIONS = re.compile(r"(?<!\d)\d{1,5}(?:(?: ?[x×*] ?|[ -]by[ -]| (?:rows|lines|columns)\D{1,12})\d{1,5}){1,3}")
_MAGNITUDES = {"dozen": 100, "hundred": 1000, "百": 1000, "thousand": 10_000, "千": 10_000}
"""For a word in a spelled count, about the most that the count can be."""
_MIN_ITEMS = re.compile(r'"min(?:Items|Properties|Contains)": ?(\d{1,9})')
_MIN_LENGTH = re.compile(r'"minLength": ?(\d{1,9})|\{(\d{1,9})[,}]')
_ESCAPE = re.compile(rb"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_SPACES = bytes.maketrans(b"\n\r\t", b"   ")
_LAYOUT = b" \\\"',[]"


@dataclass(frozen=True)
class Run:
    """The end of some data, from the offset `start` on, which is one unit written `repeats` times."""

    start: int
    repeats: int
    counts: bool = False
    """Whether the units differ by numbers that go up or down in even steps, as `item1` and `item2` do."""


def final_run(data: bytes) -> Run | None:
    """Returns the longest run that `data` ends in, if it ends in one."""
    runs = [run for run in (_exact_run(data), _counting_run(data)) if run and run.repeats >= _FEW_REPEATS]
    return min(runs, key=lambda run: run.start, default=None)


def _exact_run(data: bytes) -> Run | None:
    length, unit = _period(data)
    return Run(len(data) - length, length // unit) if unit else None


def _counting_run(data: bytes) -> Run | None:
    """Measurements are alike but for their digits too, so each number must also keep its step from unit to unit."""
    data = data.rstrip(b"0123456789")  # the last number may go on
    shape = _DIGITS.sub(b"0", data[-4 * _MAX_UNIT :])
    unit = _period(shape)[1]
    if not unit or not (per_unit := shape[-unit:].count(b"0")):
        return None
    places = list(_DIGITS.finditer(data))[-_period(_DIGITS.sub(b"0", data))[0] // unit * per_unit :]
    numbers = [int(place[0]) for place in places]
    steps = [after - before for before, after in zip(numbers, numbers[per_unit:], strict=False)]
    first = next((at + 1 for at in reversed(range(len(steps) - per_unit)) if steps[at] != steps[at + per_unit]), 0)
    if not any(steps[first:]):
        return None
    return Run(places[first].start(), (len(places) - first) // per_unit, counts=True)


def _period(data: bytes) -> tuple[int, int]:
    """Returns the length of the longest end of `data` that repeats a unit, and the unit's. Without one, zeros."""
    best, end, size = (0, 0), len(data) - 1, len(data)
    for _ in range(4):  # the nearest match may lie within the unit
        if (at := data.rfind(data[-_PROBE:], max(size - _MAX_UNIT, 0), end)) < 0:
            break
        unit, end = size - _PROBE - at, at + _PROBE - 1
        length = unit + _overlap(data, unit)
        if length > best[0] and length >= _FEW_REPEATS * unit:
            best = length, unit
    return best


def _overlap(data: bytes, shift: int) -> int:
    """Returns how many bytes at the end of `data` equal those that stand `shift` before them."""
    sizes = range(1, len(data) - shift + 1)
    return bisect_left(sizes, True, key=lambda size: not data.endswith(data[-size - shift : -shift]))


class LoopDetector:
    """A watch on the JSON that one attempt writes. Ask `is_looping` once the reader has `next_check` tokens."""

    def __init__(self, plan: Plan, reader: Reader, streamed: Container[str | None]) -> None:
        self.next_check = _CHECK_EVERY
        self.was_asked_for = False
        """Whether the request asks for a run like the latest one, if not for so long a one."""
        self._reader = reader
        self._limit = plan.max_tokens
        self._min_tokens = min(max(plan.max_tokens // 4, _MIN_TOKENS), _MAX_TOKENS)
        self._plan = plan
        self._streamed = streamed
        self._allowances: dict[str | None, _Allowance] = {}
        self._start = self._calls = 0
        """The first token that is known to lie in the open JSON, and the calls before it."""

    async def is_looping(self) -> bool:
        """Returns whether the open call or answer ends in a run that is longer than the request explains."""
        reader, now = self._reader, len(self._reader.tokens)
        # Checks thin out as a value grows, so that all of them together take linear time.
        self.next_check = now + max(_CHECK_EVERY, (now - self._start) // 16)
        if not reader.in_json or reader.calls != self._calls:
            self._start, self._calls, self.was_asked_for = now, reader.calls, False
        if now - self._start < self._min_tokens:
            return False
        data = reader.data_from(self._start)
        run = final_run(data)
        if not run or not self._is_suspect(run, reader.tokens_in_last(len(data) - run.start)):
            self.was_asked_for = False
            return False
        if (tool := reader.open_tool) not in self._allowances:
            schema = self._plan.grammar.tools.get(tool) if tool else self._plan.grammar.spec.answer
            self._allowances[tool] = _Allowance(self._plan.messages, schema.validator.schema if schema else "")
        allowance, text = self._allowances[tool], data[run.start :]
        if await asyncio.to_thread(allowance.asks_for, run, text):
            self.was_asked_for = True
            return False
        return len(text.decode(errors="ignore")) > _MARGIN * allowance.min_length

    def _is_suspect(self, run: Run, tokens: int) -> bool:
        if self._reader.open_tool in self._streamed and tokens < _STREAMED_TOKENS:
            return False
        if run.counts:
            enough = max(min(_COUNTING_FACTOR * self._min_tokens, self._limit // 2), 2 * _MIN_TOKENS)
            return tokens >= enough and run.repeats >= _MANY_REPEATS
        return tokens >= self._min_tokens and (run.repeats >= _MANY_REPEATS or tokens >= self._limit // 3)


class _Allowance:
    """The runs that a conversation and a schema ask for. Each part is worked out when it is first needed."""

    def __init__(self, messages: Sequence[Message], schema: str) -> None:
        self._messages = messages
        self._schema = schema

    def asks_for(self, run: Run, text: bytes) -> bool:
        """Returns whether a count explains `run`, whose bytes are `text`, or the request holds such a run itself."""
        if run.repeats <= _MARGIN * self._count:
            return True
        text = _unescaped(text)[6:-6]  # either end may lie within an escape
        if bare := text.translate(None, _LAYOUT):
            return bare[: len(bare) // _MARGIN] in self._bare_sources
        return text[: len(text) // _MARGIN] in self._sources

    @cached_property
    def min_length(self) -> int:
        """The most characters that the schema demands of a string."""
        return max((int(bound or times) for bound, times in _MIN_LENGTH.findall(self._schema)), default=0)

    @cached_property
    def _count(self) -> int:
        """The most repeats that the user's words, the schema, or the rows of a table in the conversation call for."""
        said = [message.text for message in self._messages if message.role == "user"][-_LATEST_MESSAGES:]
        words = "\n".join(said).lower()
        numbers = ((before or after).replace(",", "") for before, after in _COUNT.findall(words))
        counts = [int(number) for number in numbers if len(number) <= 5]
        counts += (math.prod(map(int, re.findall(r"\d+", sizes))) for sizes in _DIMENSIONS.findall(words))
        counts += (most for word, most in _MAGNITUDES.items() if word in words)
        counts += map(int, _MIN_ITEMS.findall(self._schema))
        for message in self._messages:
            shapes = _DIGITS.sub(b"0", message.text.encode(errors="ignore")).splitlines()
            counts.append(max((len(list(rows)) for _, rows in groupby(shapes)), default=0))
        return max(counts, default=0)

    @cached_property
    def _sources(self) -> bytes:
        texts = [self._schema, *(message.text for message in self._messages)]
        texts += (call.arguments for message in self._messages for call in message.calls)
        return _unescaped("\0".join(texts).encode(errors="ignore"))

    @cached_property
    def _bare_sources(self) -> bytes:
        return self._sources.translate(None, _LAYOUT)


def _unescaped(text: bytes) -> bytes:
    """Returns `text` so that it compares equal to its copy in a JSON string. All space becomes blanks."""
    plain = _ESCAPE.sub(lambda found: chr(int(found[1] or b"20", 16)).encode(errors="replace"), text)
    return re.sub(rb"[\xf0-\xf4][\x80-\xbf]{3}", b"??", plain).translate(_SPACES)  # as two surrogates would be
