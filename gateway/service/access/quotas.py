"""Rate limits: each key's requests a minute and tokens a day. A window starts with its first count."""

import math
import secrets
import time
from collections import Counter
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from limits.aio.storage import MemoryStorage, RedisStorage, Storage

from gateway.config import KeyConfig
from gateway.errors import OverQuota
from gateway.service.access.backlog import Backlog
from gateway.service.storage.valkey import PREFIX, Valkey

MINUTE, DAY = 60, 86_400
_CHARGE = """
local seconds, spent = ARGV[1], tonumber(ARGV[2])
local charged = math.max(tonumber(redis.call('GET', KEYS[2]) or 0), tonumber(ARGV[3]))
local owed = spent - charged
if owed > 0 and redis.call('INCRBY', KEYS[1], owed) == owed then redis.call('EXPIRE', KEYS[1], seconds) end
redis.call('SET', KEYS[2], math.max(spent, charged), 'EX', seconds)
return tonumber(redis.call('GET', KEYS[1]) or 0)
"""
"""The script that charges tokens once, however often and in whatever order it runs, and returns the day's count.

It gets the window's length, all that one process has seen a key spend, and how much of that Valkey has confirmed. The
second Valkey key holds how much of it has been charged, confirmed or not. That key is written even if nothing is owed,
so a server that could not count a request's tokens refuses it before the model runs.
"""


@dataclass(frozen=True, kw_only=True)
class _Window:
    """One rate limit of a key, and how much of it the current minute or day has used."""

    kind: str
    limit: int
    used: int
    ends: float

    @property
    def seconds_left(self) -> int:
        return max(math.ceil(self.ends - time.time()), 1)

    def headers(self) -> dict[str, str]:
        """Returns the rate-limit headers, as OpenAI and Anthropic name them."""
        limit, remaining = str(self.limit), str(max(self.limit - self.used, 0))
        ends = datetime.fromtimestamp(math.ceil(self.ends), UTC).isoformat().replace("+00:00", "Z")
        return {
            f"x-ratelimit-limit-{self.kind}": limit,
            f"anthropic-ratelimit-{self.kind}-limit": limit,
            f"x-ratelimit-remaining-{self.kind}": remaining,
            f"anthropic-ratelimit-{self.kind}-remaining": remaining,
            f"x-ratelimit-reset-{self.kind}": f"{self.seconds_left}s",
            f"anthropic-ratelimit-{self.kind}-reset": ends,
        }

    def exceeded(self, period: str) -> OverQuota:
        """Returns the error for a request that this window has no room for."""
        wait = self.seconds_left
        return OverQuota(f"This API key has used its {self.limit:,} {self.kind} {period}. Try again in {wait} s.", wait)


HEADERS = [name for kind in ("requests", "tokens") for name in _Window(kind=kind, limit=0, used=0, ends=0).headers()]
"""The names of all the rate-limit headers."""


class Quotas:
    """The counts behind the keys' rate limits, kept in this process or in Valkey."""

    def __init__(self, valkey: Valkey | None) -> None:
        self._valkey = valkey
        self._counts: Storage = MemoryStorage()
        if valkey:
            pool: Any = valkey.redis.connection_pool
            url = f"async+{valkey.url}"
            self._counts = RedisStorage(url, implementation="redispy", key_prefix=PREFIX, connection_pool=pool)
        self._ends: dict[str, float] = {}
        self._process = secrets.token_hex(8)
        self._spent: Counter[str] = Counter()
        """The tokens that each key has spent through this process since it started."""
        self._confirmed: Counter[str] = Counter()
        """How many of those are known to be in the key's count."""
        self._backlog = Backlog()

    async def admit(self, key: KeyConfig, headers: dict[str, str]) -> None:
        """Counts a request, and adds what is left to `headers`. Its tokens count once it has ended."""
        if not (key.requests_per_minute or key.tokens_per_day):
            return
        async with self._connection():
            requests = tokens = None
            if key.requests_per_minute:
                used = await self._counts.incr(counter := f"requests/{key.name}", MINUTE)
                ends = await self._window_end(counter, is_new=used == 1)
                requests = _Window(kind="requests", limit=key.requests_per_minute, used=used, ends=ends)
            if key.tokens_per_day:
                used = await self._charge_and_read(key.name)
                ends = await self._window_end(f"tokens/{key.name}") if used else time.time() + DAY
                tokens = _Window(kind="tokens", limit=key.tokens_per_day, used=used, ends=ends)
        for window in filter(None, (requests, tokens)):
            headers |= window.headers()
        if tokens and tokens.used >= tokens.limit:
            raise tokens.exceeded("a day")
        if requests and requests.used > requests.limit:
            raise requests.exceeded("a minute")

    async def spend(self, key: KeyConfig, tokens: int) -> None:
        """Counts the tokens of a request that has ended. If Valkey is away, they are counted once it is back."""
        if key.tokens_per_day and tokens:
            self._spent[key.name] += tokens
            await self._backlog.write(key.name, partial(self._charge, key.name))

    async def _charge(self, name: str) -> None:
        async with self._connection():
            await self._charge_and_read(name)

    async def _charge_and_read(self, name: str) -> int:
        """Adds the key's unconfirmed tokens to its count for the day, and returns that count."""
        counter, spent, confirmed = f"tokens/{name}", self._spent[name], self._confirmed[name]
        if not self._valkey:
            if spent == confirmed:
                return await self._counts.get(counter)
            self._confirmed[name] = spent
            return await self._counts.incr(counter, DAY, spent - confirmed)
        keys = f"{PREFIX}:{counter}", f"{PREFIX}:charged/{name}/{self._process}"
        used = await self._valkey.redis.eval(_CHARGE, len(keys), *keys, DAY, spent, confirmed)
        self._confirmed[name] = max(self._confirmed[name], spent)
        return int(used)

    async def _window_end(self, counter: str, is_new: bool = False) -> float:
        """Returns when the counter's window ends. The storage is asked only once in each window."""
        if is_new or self._ends.get(counter, 0) <= time.time():
            self._ends[counter] = await self._counts.get_expiry(counter)
        return self._ends[counter]

    def _connection(self) -> AbstractAsyncContextManager[object]:
        return self._valkey.connection("this key's quota") if self._valkey else nullcontext()
