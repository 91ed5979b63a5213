"""One request's dealings with the service: its admission, and the record of what it is sent."""

import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from gateway.config import ModelConfig
from gateway.errors import Forbidden, GatewayError, Unsupported
from gateway.service import images
from gateway.service.access.keys import Caller
from gateway.service.access.leases import lease
from gateway.service.models.loading import Served
from gateway.service.service import Service, at_limit
from gateway.types import Call, End, Event, Repair, Request, Started, Task, Usage

_VERBS = {"chat": "chat", "complete": "complete a text", "embed": "embed", "rerank": "rerank"}
_STARTED = int(time.time())


@dataclass(frozen=True)
class Card:
    """What the model list says of a model. Its context is known once it has loaded."""

    name: str
    created: int
    context_length: int | None
    abilities: list[str]


@dataclass
class RequestContext:
    """One request, from its first byte to its last. `held` releases its slots."""

    service: Service
    caller: Caller
    held: AsyncExitStack
    deadline: float
    body: bytes = b""
    model: str = ""
    error: GatewayError | None = None
    headers: dict[str, str] = field(default_factory=dict)
    usage_by_prompt: list[list[Usage]] = field(default_factory=list)
    """For each prompt, what each of its choices has spent so far."""
    arrived: float = field(default_factory=time.monotonic)
    _has_token: bool = False

    async def admit(self, name: str, task: Task, turns: int = 1) -> Served:
        service, config = self.service, self.resolve(name, task)
        self.model = config.name
        if task not in config.tasks:
            able = ", ".join(other.name for other in self.models() if task in other.tasks)
            others = f"These can: {able}." if able else "No model that you may use can."
            raise Unsupported(f"The model {config.name!r} cannot {_VERBS[task]}. {others}", "model")
        key, hold = self.caller.key, self.held.enter_context
        hold(service.slot("key", key.name, turns - 1, key.max_concurrent))  # it has had one since its first byte
        hold(service.slot("model", self.model, turns, service.config.limits.queue))
        hold(service.slot("server", "surecall", turns - 1, service.most_turns))
        served = hold(service.models.using(self.model))
        if service.state and key.max_concurrent:
            granted = await self.held.enter_async_context(lease(service.state, key.name, turns, key.max_concurrent))
            if not granted:
                raise at_limit("key", key.name, key.max_concurrent)
        await service.quotas.admit(key, self.headers)
        self.held.push_async_callback(self._charge)
        return served

    async def _charge(self) -> None:
        """Also for a request that failed, or whose client left."""
        total = Usage.total(self.usage_by_prompt)
        await self.service.quotas.spend(self.caller.key, total.prompt + total.completion)

    async def prepare(self, served: Served, request: Request) -> Request:
        """`request` as this key may ask it, and as this model can read it."""
        loaded = self.service.models.loaded
        seeing = [name for name in loaded if loaded[name].engine.supports_images and self.caller.may_use(name)]
        return await images.load_images(
            self.caller.restrict(request), served.engine.supports_images, seeing, self.service.config
        )

    async def count(self, name: str, request: Request) -> int:
        served = await self.admit(name, "chat")
        assert served.chat
        return await served.chat.planner.count(await self.prepare(served, request))

    def models(self) -> list[ModelConfig]:
        return [config for config in self.service.config.models if self.caller.may_use(config.name)]

    def resolve(self, name: str, task: Task | None = None) -> ModelConfig:
        visible = [config.name for config in self.models()]
        resolved = self.service.models.resolve(name, visible, task)
        if resolved.name not in visible:
            raise Forbidden(f"This API key may not use the model {name!r:.100}.", "model")
        return resolved

    def card(self, config: ModelConfig) -> Card:
        served = self.service.models.loaded.get(config.name)
        abilities = [*config.tasks, *(["see"] if served and served.engine.supports_images else [])]
        return Card(config.name, _STARTED, served.context_length if served else config.context_length, abilities)

    async def record(self, event: Event) -> None:
        """Must succeed before `event` is sent."""
        service, key = self.service, self.caller.key.name
        if isinstance(event, Started) and not self._has_token:
            self._has_token = True
            service.metrics.first_token.labels(self.model).observe(time.monotonic() - self.arrived)
        elif isinstance(event, Call):
            if service.audit:
                await service.audit.call(key, self.model, event)
            service.metrics.calls.labels(self.model).inc()
        elif isinstance(event, Repair):
            if service.audit:
                await service.audit.repair(key, self.model, event)
            service.metrics.repairs.labels(self.model).inc(event.tries)
            service.metrics.repair_outcomes.labels(self.model, event.outcome).inc()
        elif isinstance(event, End):
            service.metrics.spent(self.model, key, event.usage)
