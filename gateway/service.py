"""What all requests share, and the admission of each."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from gateway.access import Access, Caller
from gateway.audit import Audit
from gateway.config import Config
from gateway.errors import Forbidden, GatewayError, Overloaded
from gateway.metrics import Metrics
from gateway.model import Model, Models
from gateway.store import Store
from gateway.types import Call, End, Event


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


@dataclass
class Exchange:
    """One request, from its first byte to its last. `held` releases its slots."""

    service: Service
    caller: Caller
    held: ExitStack
    deadline: float
    body: bytes = b""
    model: str = ""
    error: GatewayError | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def admit(self, name: str, turns: int = 1) -> Model:
        service = self.service
        self.model = self.resolve(name)
        self.held.enter_context(service.slot("model", self.model, turns, service.config.limits.queue))
        return service.models.get(self.model)

    def models(self) -> list[str]:
        return [config.name for config in self.service.config.models if self.caller.may_use(config.name)]

    def resolve(self, name: str) -> str:
        visible = self.models()
        resolved = self.service.models.resolve(name, visible).name
        if resolved not in visible:
            raise Forbidden(f"This API key may not use the model {name!r:.100}.", "model")
        return resolved

    async def record(self, event: Event) -> None:
        """Must succeed before `event` is sent."""
        service, key = self.service, self.caller.key.name
        if isinstance(event, Call):
            if service.audit:
                await service.audit.call(key, self.model, event)
            service.metrics.calls.labels(self.model).inc()
        elif isinstance(event, End):
            service.metrics.spent(self.model, key, event.usage)
