"""Counts each key's requests and tokens. A window starts with the first count after the one before it has ended."""

import math
import time
from collections import Counter
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from limits.aio.storage import MemoryStorage, RedisStorage, Storage

from gateway.config import KeyConfig
from gateway.errors import OverQuota, StateUnavailable
from gateway.service.storage.valkey import PREFIX, Valkey

MINUTE, DAY = 60, 86_400
HEADERS = [
    name
    for kind in ("requests", "tokens")
    for part in ("limit", "remaining", "reset")
    for name in (f"x-ratelimit-{part}-{kind}", f"anthropic-ratelimit-{kind}-{part}")
]


@dataclass(frozen=True)
class _Window:
    kind: str
    limit: int
    used: int
    ends: float

    @property
    def seconds_left(self) -> int:
        return max(math.ceil(self.ends - time.time()), 1)

    def headers(self) -> dict[str, str]:
        """As OpenAI and Anthropic name them."""
        limit, left = str(self.limit), str(max(self.limit - self.used, 0))
        ends = datetime.fromtimestamp(math.ceil(self.ends), UTC).isoformat().replace("+00:00", "Z")
        values = [limit, limit, left, left, f"{self.seconds_left}s", ends]
        return dict(zip((name for name in HEADERS if self.kind in name), values, strict=True))


class Quotas:
    def __init__(self, state: Valkey | None) -> None:
        self._state = state
        self._counts: Storage = MemoryStorage()
        if state:
            pool: Any = state.redis.connection_pool
            url = f"async+{state.url}"
            self._counts = RedisStorage(url, implementation="redispy", key_prefix=PREFIX, connection_pool=pool)
        self._ends: dict[str, float] = {}
        self._unrecorded: Counter[str] = Counter()
        """Tokens that were spent while the shared server was away."""

    async def admit(self, key: KeyConfig, headers: dict[str, str]) -> None:
        """Counts a request, and adds what is left to `headers`. Its tokens count once it has ended."""
        if not (key.requests_per_minute or key.tokens_per_day):
            return
        async with self._reached():
            requests = tokens = None
            if key.requests_per_minute:
                used = await self._counts.incr(counter := f"requests/{key.name}", MINUTE)
                requests = _Window("requests", key.requests_per_minute, used, await self._end(counter, used == 1))
            if key.tokens_per_day:
                used = await self._tokens(key.name)
                ends = await self._end(f"tokens/{key.name}") if used else time.time() + DAY
                tokens = _Window("tokens", key.tokens_per_day, used, ends)
        for window in filter(None, (requests, tokens)):
            headers |= window.headers()
        if tokens and tokens.used >= tokens.limit:
            raise _over(tokens, "a day")
        if requests and requests.used > requests.limit:
            raise _over(requests, "a minute")

    async def spend(self, key: KeyConfig, tokens: int) -> None:
        if key.tokens_per_day and tokens:
            self._unrecorded[key.name] += tokens
            with suppress(StateUnavailable):
                async with self._reached():
                    await self._tokens(key.name)

    async def _tokens(self, name: str) -> int:
        counter, owed = f"tokens/{name}", self._unrecorded.pop(name, 0)
        try:
            return await (self._counts.incr(counter, DAY, owed) if owed else self._counts.get(counter))
        except BaseException:
            self._unrecorded[name] += owed
            raise

    async def _end(self, counter: str, is_new: bool = False) -> float:
        """It is asked for once in each window."""
        if is_new or self._ends.get(counter, 0) <= time.time():
            self._ends[counter] = await self._counts.get_expiry(counter)
        return self._ends[counter]

    def _reached(self) -> AbstractAsyncContextManager[object]:
        return self._state.connection("this key's quota") if self._state else nullcontext()


def _over(window: _Window, period: str) -> OverQuota:
    message = (
        f"This API key has used its {window.limit:,} {window.kind} {period}. Try again in {window.seconds_left} s."
    )
    return OverQuota(message, window.seconds_left)
