"""The Redis or Valkey server that gateway processes share."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as NotConnected
from redis.exceptions import RedisError

from gateway.errors import StartupError, StateUnavailable

log = logging.getLogger(__name__)

PREFIX = "surecall"
CONNECTIONS = 16
_TIMEOUT_SECONDS = 3


class Valkey:
    """A pool of connections to the server at `state_url`. It logs once when that fails, and once when it is back."""

    def __init__(self, url: str) -> None:
        self.url = "redis" + url.removeprefix("valkey").removeprefix("redis")
        # The one retry replaces a connection to a server that has since been restarted.
        retry = Retry(NoBackoff(), 1, (NotConnected,))
        try:
            pool = BlockingConnectionPool.from_url(self.url, max_connections=CONNECTIONS, timeout=None, retry=retry)
        except ValueError:
            raise StartupError("`state_url` is not a URL such as redis://:password@host:6379/0") from None
        self.redis = Redis.from_pool(pool)
        self._is_up = True

    @asynccontextmanager
    async def connection(self, what: str) -> AsyncIterator[Redis]:
        """Yields the client. A failure in the block becomes `StateUnavailable`, which names `what` needed it."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                yield self.redis
        except (RedisError, OSError) as error:
            if self._is_up:
                log.error("The server at `state_url` fails (%s)", type(error).__name__)
            self._is_up = False
            raise StateUnavailable(f"The server that holds {what} cannot be reached. Try again shortly.") from None
        if not self._is_up:
            log.info("The server at `state_url` is back")
        self._is_up = True
