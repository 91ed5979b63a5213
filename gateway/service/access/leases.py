"""Counts a key's running turns across gateway processes. Those of a process that was killed lapse by themselves."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from gateway.errors import StateUnavailable
from gateway.service.access.backlog import Backlog
from gateway.service.access.slots import Limit
from gateway.service.storage.valkey import PREFIX, Valkey

LEASE_SECONDS = 15
_WHAT = "this key's running requests"
_TAKE = """
if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
local now = tonumber(redis.call('TIME')[1])
local seconds, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local is_new = not redis.call('ZSCORE', KEYS[1], ARGV[3])
if is_new and limit > 0 and redis.call('ZCARD', KEYS[1]) + #ARGV - 2 > limit then return 0 end
for index = 3, #ARGV do redis.call('ZADD', KEYS[1], now + seconds, ARGV[index]) end
redis.call('EXPIRE', KEYS[1], seconds)
return 1
"""
"""The script that takes a lease, given its length, the limit and a name for each turn. A limit of 0 renews it."""
_RELEASE = """
for index = 2, #ARGV do redis.call('ZREM', KEYS[1], ARGV[index]) end
if ARGV[1] ~= '0' then redis.call('SET', KEYS[2], 1, 'EX', ARGV[1]) end
"""
"""The script that frees a lease, given its tombstone's seconds and its turns. A full server runs it too."""


class Leases:
    """The places that this process takes among each key's `max_concurrent` in Valkey."""

    def __init__(self, valkey: Valkey) -> None:
        self._valkey = valkey
        self._backlog = Backlog()

    @asynccontextmanager
    async def hold(self, limit: Limit, turns: int) -> AsyncIterator[None]:
        """Counts `turns` against a key's limit until the block is left. Raises `Overloaded` if they have no room."""
        lease = _Lease(self._valkey, limit.name, turns)
        try:
            is_taken = await lease.take(int(limit.most))
        except StateUnavailable:  # without an answer, Valkey may have granted the lease, or may yet
            self._backlog.defer(lease.id, lease.release)
            raise
        except asyncio.CancelledError:
            await self._backlog.write(lease.id, lease.release)
            raise
        if not is_taken:
            raise limit.reached()
        renewing = asyncio.create_task(lease.keep(), name="lease")
        try:
            yield
        finally:
            renewing.cancel()
            await self._backlog.write(lease.id, lease.release)


class _Lease:
    """The turns of one request, as members of its key's sorted set. Their scores are the times at which they lapse."""

    def __init__(self, valkey: Valkey, key: str, turns: int) -> None:
        self.id = secrets.token_hex(8)
        self._valkey = valkey
        self._running = f"{PREFIX}:running/{key}"
        self._tombstone = f"{PREFIX}:released/{self.id}"
        self._turns = [f"{self.id}/{turn}" for turn in range(turns)]
        self._unanswered = 0
        self._is_released = False

    async def take(self, limit: int) -> bool:
        """Returns whether the turns fit under `limit`, and so count from now on."""
        self._unanswered += 1
        async with self._valkey.connection(_WHAT) as redis:
            is_taken = await redis.eval(_TAKE, 2, self._running, self._tombstone, LEASE_SECONDS, limit, *self._turns)
        self._unanswered -= 1
        return bool(is_taken)

    async def keep(self) -> None:
        """Renews the lease until its release. It checks for that, since redis-py can swallow a cancellation."""
        await asyncio.sleep(LEASE_SECONDS / 3)
        while not self._is_released:
            with suppress(StateUnavailable):
                await self.take(0)
            await asyncio.sleep(LEASE_SECONDS / 3)

    async def release(self) -> None:
        """Frees the turns. A tombstone voids any take that is still on its way, over another connection."""
        self._is_released = True
        seconds = LEASE_SECONDS if self._unanswered else 0
        async with self._valkey.connection(_WHAT) as redis:
            await redis.eval(_RELEASE, 2, self._running, self._tombstone, seconds, *self._turns)
