"""Learns from vLLM's metrics how many tokens its prefix cache holds."""

import logging
import re
import time

import aiohttp

from gateway.engines.vllm.connection import Connection

log = logging.getLogger(__name__)

_CHECK_SECONDS = 5


class CacheSize:
    """The size of the one cache that gets all our jobs. `tokens` is 0 if there is no such cache, or it is unknown."""

    def __init__(self, connection: Connection) -> None:
        self.tokens = 0
        self.jobs = 0
        """The jobs that have ended since `read`. The engine's client counts them."""
        self._connection = connection
        self._counted_at_first = 0.0
        self._jobs_at_check = 0
        self._checked_at = 0.0

    async def read(self) -> None:
        """Reads the size. It must follow a first job, since only that shows whether vLLM offloads its cache."""
        metrics = await self._metrics()
        self.tokens, self._counted_at_first, self.jobs = _tokens(metrics), _jobs(metrics), 0

    async def check(self) -> None:
        """Forgets the size if vLLM has not counted all our jobs: a router passes on the metrics of one replica."""
        if not (self.tokens and self.jobs) or time.monotonic() - self._checked_at < _CHECK_SECONDS:
            return
        # vLLM counts a job just after it has sent its tokens, so the latest jobs are left for the next check.
        due, self._jobs_at_check, self._checked_at = self._jobs_at_check, self.jobs, time.monotonic()
        if (metrics := await self._metrics()) and _jobs(metrics) - self._counted_at_first < due:
            log.info("Several engines serve %s, so no session waits for room in a cache", self._connection.served)
            self.tokens = 0

    async def _metrics(self) -> str:
        try:
            async with self._connection.session.get("metrics", timeout=aiohttp.ClientTimeout(total=10)) as response:
                return await response.text(errors="replace") if response.ok else ""
        except (aiohttp.ClientError, TimeoutError):
            return ""


def _tokens(metrics: str) -> int:
    """Returns the cache's size, which vLLM gives for sequences of the full context length.

    With sliding windows or recurrent layers, shorter ones take more room for each token. The size is then too high,
    which makes fewer turns wait.
    """
    caches = re.findall(r"(?m)^vllm:cache_config_info\{(.*)\}", metrics)
    if len(caches) != 1:  # data parallelism has a cache for each rank, and sends a session to any of them
        return 0
    settings = dict(re.findall(r'(\w+)="([^"]*)"', caches[0]))
    size = settings.get("kv_cache_size_tokens", "")
    is_offloaded = _total(metrics, "external_prefix_cache_queries_total") > 0
    return int(size) if size.isdecimal() and settings.get("enable_prefix_caching") == "True" and not is_offloaded else 0


def _jobs(metrics: str) -> float:
    return _total(metrics, "time_to_first_token_seconds_count")


def _total(metrics: str, name: str) -> float:
    return sum(map(float, re.findall(rf"(?m)^vllm:{name}\{{.*\}} ([\d.e+]+)", metrics)))
