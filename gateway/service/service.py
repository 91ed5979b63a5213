"""What all requests share."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.config import Config
from gateway.errors import Overloaded, StartupError
from gateway.service.access.keys import Access, Caller
from gateway.service.access.quotas import Quotas
from gateway.service.audit import Audit
from gateway.service.metrics import Metrics
from gateway.service.models.registry import Models
from gateway.service.storage.responses import MemoryStore, SharedStore, Store
from gateway.service.storage.valkey import Valkey


class Service:
    """The parts of the gateway that outlive a request: models, keys, rate limits, storage, audit log and metrics."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.access = Access(config)
        self.models = Models(config, is_shared=len(self.access.keys) > 1)
        self.audit = Audit(config.audit) if config.audit else None
        self.metrics = Metrics()
        self.valkey = Valkey(config.state_url) if config.state_url else None
        self.store: Store = SharedStore(self.valkey, config.limits) if self.valkey else MemoryStore(config.limits)
        self.quotas = Quotas(self.valkey)
        self.in_flight: Counter[tuple[str, str]] = Counter()
        """The running turns of each key, of each model and of the server, by that kind and its name."""
        self.max_turns: float = math.inf
        """The most turns that may run at once: as many as the process has file descriptors for."""
        self._running: dict[Callable[[], object], Caller] = {}

    def apply(self, config: Config) -> None:
        """Applies all of a new configuration or, if it raises, none. The models follow in the background."""
        if config.state_url != self.config.state_url:
            raise StartupError("a change of `state_url` takes a restart")
        audit = Audit(config.audit) if config.audit else None
        self.config, self.audit, self.access = config, audit, Access(config, self.access.needs_key)
        self.store.resize(config.limits)
        self.models.apply(config, is_shared=len(self.access.keys) > 1)
        for end, caller in self._running.items():
            if not self.access.still_admits(caller):
                end()

    @contextmanager
    def revocable(self, caller: Caller, end: Callable[[], object]) -> Iterator[None]:
        """Calls `end` if the caller's key is removed meanwhile."""
        self._running[end] = caller
        try:
            yield
        finally:
            del self._running[end]

    @contextmanager
    def slot(self, kind: str, name: str, count: int, limit: float | None) -> Iterator[None]:
        """Counts `count` more turns in flight until the block is left. Raises `Overloaded` if that passes `limit`."""
        if limit is not None and self.in_flight[kind, name] + count > limit:
            raise at_limit(kind, name, limit)
        self.in_flight[kind, name] += count
        try:
            yield
        finally:
            self.in_flight[kind, name] -= count


def at_limit(kind: str, name: str, limit: float) -> Overloaded:
    """Returns the error for a key, a model or the server that has no room for another turn."""
    reason = f"The {kind} {name!r} is at its limit of {limit} concurrent requests, where each choice counts as one."
    return Overloaded(f"{reason} Try again shortly.")
