"""The Redis or Valkey server that gateway processes share."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cachetools import TTLCache
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    BusyLoadingError,
    MasterDownError,
    NoPermissionError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisError,
    ResponseError,
)
from redis.exceptions import ConnectionError as NotConnected

from gateway.errors import StartupError, StateUnavailable

log = logging.getLogger(__name__)

PREFIX = "surecall"
CONNECTIONS = 16
_TIMEOUT_SECONDS = 3
_LOG_SECONDS = 60
_UNREACHABLE = "cannot be reached"
_CAUSES = {
    "OOM": "is full: it has reached its `maxmemory`",
    "READONLY": "is read-only, as a replica is",
    "MISCONF": "refuses writes, because it cannot save to its disk",
    "NOREPLICAS": "refuses writes, because it has too few replicas",
    "MASTERDOWN": "is a replica that has lost its primary",
    "LOADING": "is still loading its data",
    "BUSY": "is busy with a script",
    "NOAUTH": "does not accept the gateway's password",
    "NOPERM": "does not allow the gateway's user a command that it needs",
}
"""What each of the server's error codes says of it."""
_CODES = {
    OutOfMemoryError: "OOM",
    ReadOnlyError: "READONLY",
    MasterDownError: "MASTERDOWN",
    BusyLoadingError: "LOADING",
    AuthenticationError: "NOAUTH",
    NoPermissionError: "NOPERM",
}
"""The codes that the client takes out of an error's text."""


class Valkey:
    """A pool of connections to the server at `state_url`. It logs when that fails, and when it is back."""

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
        self._logged: TTLCache[str, None] = TTLCache(len(_CAUSES), _LOG_SECONDS)
        """The refusals logged of late. A server that refuses writes still answers reads, so a reply is no recovery."""

    @asynccontextmanager
    async def connection(self, what: str) -> AsyncIterator[Redis]:
        """Yields the client. A failure in the block becomes `StateUnavailable`, which names `what` and the cause."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                yield self.redis
        except (RedisError, OSError) as error:
            cause = _cause(error)
            if cause == _UNREACHABLE:
                if self._is_up:
                    log.error("The server at `state_url` fails (%s)", type(error).__name__)
                self._is_up = False
            elif cause not in self._logged:
                log.error("The server at `state_url` %s", cause)
                self._logged[cause] = None
            raise StateUnavailable(f"The server that holds {what} {cause}. Try again shortly.") from None
        if not self._is_up:
            log.info("The server at `state_url` is back")
        self._is_up = True


def _cause(error: Exception) -> str:
    """Returns what an error says of the server, in words that quote no data."""
    if code := _CODES.get(type(error)):
        return _CAUSES[code]
    if not isinstance(error, ResponseError):
        return _UNREACHABLE
    # Before Redis 7, the code of an error in a script is in the middle of its text.
    codes = (word for word in re.findall("[A-Z]+", str(error)) if word in _CAUSES)
    return _CAUSES.get(next(codes, ""), "has refused a command")
