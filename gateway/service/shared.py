"""What all requests share."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.config import Config
from gateway.errors import Overloaded
from gateway.service.access import Access
from gateway.service.audit import Audit
from gateway.service.metrics import Metrics
from gateway.service.models import Models
from gateway.service.store import Store


class Service:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.models = Models(config)
        self.access = Access(config)
        self.audit = Audit(config.audit) if config.audit else None
        self.metrics = Metrics()
        self.store = Store(config.limits.store_mb * 2**20, config.limits.store_seconds)
        self.in_flight: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def slot(self, kind: str, name: str, count: int, limit: int | None) -> Iterator[None]:
        if limit is not None and self.in_flight[kind, name] + count > limit:
            raise Overloaded(f"The {kind} {name!r} is at its limit of {limit} concurrent requests. Try again shortly.")
        self.in_flight[kind, name] += count
        try:
            yield
        finally:
            self.in_flight[kind, name] -= count
