"""One request's dealings with the service: its admission, and the record of what it is sent."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from gateway.errors import Forbidden, GatewayError
from gateway.service.access import Caller
from gateway.service.shared import Service
from gateway.turn.model import Model
from gateway.types import Call, End, Event, Repair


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
        elif isinstance(event, Repair):
            if service.audit:
                await service.audit.repair(key, self.model, event)
            service.metrics.repair_outcomes.labels(self.model, event.outcome).inc()
        elif isinstance(event, End):
            service.metrics.spent(self.model, key, event.usage)
