"""What all requests share."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gateway.config import Config
from gateway.errors import Revoked, ShuttingDown, StartupError
from gateway.service.access.keys import Access, Caller
from gateway.service.access.leases import Leases
from gateway.service.access.quotas import Quotas
from gateway.service.access.slots import InFlight
from gateway.service.audit import Audit
from gateway.service.background import Background
from gateway.service.metrics import Metrics
from gateway.service.models.registry import ModelRegistry
from gateway.service.recording import Recording
from gateway.service.storage.responses import MemoryStore, SharedStore, Store
from gateway.service.storage.thoughts import MemoryThoughts, SharedThoughts, Thoughts
from gateway.service.storage.valkey import Valkey


class Service:
    """The parts of the gateway that outlive a request: models, keys, rate limits, storage, audit log and metrics."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.access = Access(config)
        self.metrics = Metrics()
        self.background = Background(self.metrics.count_restart)
        self.models = ModelRegistry(config, len(self.access.keys) > 1, self.metrics.count_restart)
        self.audit = Audit(config.audit) if config.audit else None
        self.recordings = _recordings(config)
        """The recording of each key that has one, by the key's name."""
        self.valkey = Valkey(config.state_url) if config.state_url else None
        self.store: Store = SharedStore(self.valkey, config.limits) if self.valkey else MemoryStore(config.limits)
        self.thoughts: Thoughts = (
            SharedThoughts(self.valkey, config.limits) if self.valkey else MemoryThoughts(config.limits)
        )
        self.quotas = Quotas(self.valkey)
        self.leases = Leases(self.valkey) if self.valkey else None
        self.in_flight: InFlight = Counter()
        self.max_turns: float = math.inf
        """The most turns that may run at once: as many as the process has file descriptors for."""
        self._running: dict[Callable[[Exception], None], Caller] = {}

    def apply(self, config: Config) -> None:
        """Applies all of a new configuration or, if it raises, none. The models follow in the background."""
        if config.state_url != self.config.state_url:
            raise StartupError("a change of `state_url` takes a restart")
        audit = Audit(config.audit) if config.audit else None
        self.recordings = _recordings(config)
        self.config, self.audit, self.access = config, audit, Access(config, self.access.needs_key)
        for end, caller in self._running.items():
            if not self.access.still_admits(caller):
                end(Revoked())
        self.store.resize(config.limits)
        self.thoughts.resize(config.limits)
        self.models.apply(config, is_shared=len(self.access.keys) > 1)

    def problems(self) -> list[str]:
        """Returns why this process cannot work. An engine or a Valkey that is away is no reason to restart it."""
        found = self.background.problems()
        if self.models.workers.cannot_start:
            found.append("no schema worker can be started")
        return found

    def interrupt(self) -> None:
        """Ends every running request with an error, since the gateway stops."""
        for end in self._running:
            end(ShuttingDown())

    @contextmanager
    def running(self, caller: Caller, end: Callable[[Exception], None]) -> Iterator[None]:
        """Calls `end` with the cause if the caller's key is removed meanwhile, or the gateway stops."""
        self._running[end] = caller
        try:
            yield
        finally:
            del self._running[end]


def _recordings(config: Config) -> dict[str, Recording]:
    return {key.name: Recording(key.record) for key in config.keys if key.record}
