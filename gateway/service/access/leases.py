"""Counts a key's running turns across gateway processes. Those of a process that was killed lapse by themselves."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from gateway.errors import StateUnavailable
from gateway.service.storage.valkey import PREFIX, Valkey

LEASE_SECONDS = 15
_WHAT = "this key's running requests"
_TAKE = """
local now = tonumber(redis.call('TIME')[1])
local seconds, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if limit > 0 and redis.call('ZCARD', KEYS[1]) + #ARGV - 2 > limit then return 0 end
for index = 3, #ARGV do redis.call('ZADD', KEYS[1], now + seconds, ARGV[index]) end
redis.call('EXPIRE', KEYS[1], seconds)
return 1
"""
"""The script that takes leases, given their length, the limit and a name for each turn. A limit of 0 renews them."""


@asynccontextmanager
async def lease(valkey: Valkey, name: str, count: int, limit: int) -> AsyncIterator[bool]:
    """Yields whether `count` more turns fit under `limit`. If so, they count until the block is left."""
    key, turns = f"{PREFIX}:running/{name}", [secrets.token_hex(8) for _ in range(count)]

    async def take(limit: int) -> bool:
        async with valkey.connection(_WHAT) as redis:
            return bool(await redis.eval(_TAKE, 1, key, LEASE_SECONDS, limit, *turns))

    async def renew() -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            with suppress(StateUnavailable):
                await take(0)

    if not await take(limit):
        yield False
        return
    renewing = asyncio.create_task(renew())
    try:
        yield True
    finally:
        renewing.cancel()
        with suppress(StateUnavailable):
            async with valkey.connection(_WHAT) as redis:
                await redis.zrem(key, *turns)
