"""One request's dealings with the service: its admission, and the record of what it is sent."""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gateway.config import ModelConfig
from gateway.errors import Forbidden, GatewayError, Unsupported
from gateway.service import images
from gateway.service.access import slots
from gateway.service.access.keys import Caller
from gateway.service.access.slots import Limit
from gateway.service.audit import Parties, Share
from gateway.service.interruption import Interruption
from gateway.service.models.loading import ServedModel
from gateway.service.models.route import Route
from gateway.service.reasoning import Recall
from gateway.service.service import Service
from gateway.service.storage import thoughts
from gateway.turn.model import ChatModel
from gateway.types import Call, Confidence, End, Event, Handover, Repair, Request, Started, Task, Usage

log = logging.getLogger(__name__)

T = TypeVar("T")

_VERBS = {"chat": "chat", "complete": "complete a text", "embed": "embed", "rerank": "rerank"}
_STARTED = int(time.time())


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """The entry of a model in the model list. Its context length is known once it has loaded."""

    name: str
    created: int
    context_length: int | None
    abilities: list[str]


@dataclass(kw_only=True)
class RequestContext:
    """The state of one request from its first byte to its last: who asks, what it holds, and what it has spent."""

    service: Service
    caller: Caller
    exit_stack: AsyncExitStack
    """The stack that releases its slots and charges its tokens. The gate closes it."""
    interruption: Interruption
    body: bytes = b""
    model: str = ""
    user: str | None = None
    """The end user on whose behalf the client asks, as the client names them."""
    error: GatewayError | None = None
    """The error that ended a stream whose status had been sent."""
    headers: dict[str, str] = field(default_factory=dict)
    """The headers that the gate adds to the reply."""
    usage_by_prompt: list[list[Usage]] = field(default_factory=list)
    """The tokens that the current model has spent on each choice of each prompt. A route adds its live records, and
    only those are charged."""
    request: Request | None = None
    """The chat, if it is one."""
    handovers: list[Handover] = field(default_factory=list)
    """The steps that led to `model` from the one that the request names."""
    route: Route = field(init=False)
    _served: ServedModel | None = None
    _model_slots: ExitStack = field(default_factory=ExitStack)
    _turns: int = 1
    _earlier: list[Share] = field(default_factory=list)
    """The part of each model that has handed the request over."""
    _is_admitted: bool = False
    arrived: float = field(default_factory=time.monotonic)
    _has_token: bool = False
    _finish: str | None = None

    def enter(self) -> None:
        """Takes the slots that a request holds from its first byte, before its model and its turns are known."""
        self._hold(self._key_limit(), 1)
        self._hold(self._server_limit(), 1)

    async def admit(self, name: str, task: Task, turns: int = 1, has_token_ids: bool = False) -> ServedModel:
        """Returns the model that answers for `name`, once the key's rights, the slots and the quotas allow the request.

        The request holds a slot for each of its `turns` until `exit_stack` closes, and its tokens are charged then.
        Token ids and vectors mean something else to another model, so only a copy of this one stands in for those.
        """
        service, named = self.service, self.resolve(name, task)
        config = named[0]
        self.model = config.name
        if task not in config.tasks:
            able = ", ".join(other.name for other in self.models() if task in other.tasks)
            others = f"These can: {able}." if able else "No model that you may use can."
            raise Unsupported(f"The model {config.name!r} cannot {_VERBS[task]}. {others}", "model")
        of_key, of_server = self._key_limit(), self._server_limit()
        for limit in (of_key, self._model_limit(), of_server):
            limit.check_size(turns)
        self._hold(of_key, turns - 1)  # `enter` took the first
        self._hold(of_server, turns - 1)

        def may_take(other: ModelConfig) -> bool:
            is_alike = other.has_weights_of(config) or not (has_token_ids or task == "embed")
            return is_alike and self.caller.may_use(other.name) and service.models.is_ready(other.name, task)

        self.route, self._turns = Route(service.config, named, may_take), turns
        self.exit_stack.enter_context(self._model_slots)
        served = self._take_model()
        if service.leases and self.caller.key.max_concurrent:
            await self.exit_stack.enter_async_context(service.leases.hold(of_key, turns))
        await service.quotas.admit(self.caller.key, self.headers)
        self.interruption.check()
        self._is_admitted = True
        self.exit_stack.push_async_callback(self._charge)
        return served

    async def with_fallback(self, work: Callable[[ServedModel], Awaitable[T]]) -> T:
        """Returns what `work` gives for the admitted model or, if its error hands the request over, for the next."""
        while True:
            try:
                return await work(self._served or self._take_model())
            except GatewayError as error:
                if self._served is None:  # no model is left
                    raise
                self._hand_over(error)

    def _take_model(self) -> ServedModel:
        """Takes the slots and the engine of the first model on the route that has them."""
        while True:
            try:
                in_flight, key = self.service.in_flight, self.caller.key.name
                self._model_slots.enter_context(slots.hold(in_flight, self._model_limit(), key, self._turns))
                self._served = self._model_slots.enter_context(self.service.models.using(self.model))
                return self._served
            except GatewayError as error:
                self._hand_over(error)

    def _hand_over(self, error: GatewayError) -> None:
        """Moves on to the next model on the route, or raises if `error` ends the request."""
        if (occasion := self.route.occasion_to_leave(error)) is None:
            raise error
        share = self._current_share()
        # An engine that gave no token may never have read the prompt.
        usage = share.usage if share.usage.completion else Usage()
        self._earlier.append(replace(share, usage=usage, handed_over=occasion))
        self._served, self._finish, self.usage_by_prompt = None, None, []
        self._model_slots.close()
        log.info("%s does not answer: %s", self.model, error.code)
        try:
            self.route.leave(occasion, error)
        finally:
            self.model, self.handovers = self.route.current.name, self.route.handovers

    def _current_share(self) -> Share:
        identity = self._served.identity if self._served else None
        return Share(self.model, identity, Usage.total(self.usage_by_prompt), finish=self._finish)

    def shares(self) -> list[Share]:
        """Returns the part of each model that had the request, in order. A request that was not admitted has none."""
        if not self._is_admitted:
            return []
        return [*self._earlier, self._current_share()] if self._served else self._earlier

    def spent(self) -> Usage:
        """Returns the tokens that all its models have spent on the request so far."""
        return Usage.total([*([share.usage] for share in self._earlier), *self.usage_by_prompt])

    def with_earlier_models(self, choice: int, usage: Usage) -> Usage:
        """Returns a choice's usage as a reply gives it, so that the total of all the choices is `spent`."""
        if not self._earlier or choice >= len(self.usage_by_prompt[0]):
            return usage
        earlier = Usage.total([share.usage] for share in self._earlier)
        # The choices of a prompt each hold that prompt's tokens, which count once.
        return Usage.total([[usage], [Usage(earlier.prompt, cached=earlier.cached) if choice else earlier]])

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the model that has the request, if one does."""
        return self._served.identity.fingerprint if self._served else ""

    @property
    def parties(self) -> Parties:
        return Parties(self.caller.key.name, self.model or None, self.user)

    def _model_limit(self) -> Limit:
        queue = self.service.config.limits.queue
        return Limit("model", self.model, queue, reserve=queue)

    def _key_limit(self) -> Limit:
        return Limit("key", self.caller.key.name, self.caller.key.max_concurrent or math.inf)

    def _server_limit(self) -> Limit:
        """Returns the server's limit. Its reserve lies within `max_turns`, since there are no descriptors beyond."""
        most = self.service.max_turns
        reserve = most // 4 if len(self.service.access.keys) > 1 and math.isfinite(most) else 0
        return Limit("server", "surecall", most - reserve, reserve)

    def _hold(self, limit: Limit, turns: int) -> None:
        if turns:
            self.exit_stack.enter_context(slots.hold(self.service.in_flight, limit, self.caller.key.name, turns))

    async def _charge(self) -> None:
        """Counts the tokens spent in the metrics and the quota, even if the request failed or its client left."""
        metrics, tokens = self.service.metrics, 0
        for share in self.shares():
            tokens += share.usage.prompt + share.usage.completion
            metrics.record_usage(share.model, self.caller.key.name, share.usage)
        for handover in self.handovers:
            metrics.fallbacks.labels(*handover).inc()
        await self.service.quotas.spend(self.caller.key, tokens)

    async def admit_chat(self, name: str, request: Request, turns: int = 1) -> ServedModel:
        """Admits a chat, as `admit` does."""
        self.request = request
        return await self.admit(name, "chat", turns, has_token_ids=bool(request.sampling.logit_bias))

    async def prepare_chat(self, served: ServedModel, request: Request) -> tuple[ChatModel, Request]:
        """Returns the model's chat part, and `request` with the key's limits, its images and its kept reasoning."""
        assert served.chat
        loaded = self.service.models.loaded
        with_vision = [other for other in loaded if loaded[other].engine.supports_images and self.caller.may_use(other)]
        if recall := self.recall(served, request):
            request = await recall.restored()
        request = self.caller.restrict(request)
        request = await images.load_images(request, served.engine.supports_images, with_vision, self.service.config)
        return served.chat, request

    def recall(self, served: ServedModel, request: Request) -> Recall | None:
        """Returns what keeps and restores the model's reasoning, unless that is turned off or would be of no use."""
        assert served.chat
        is_wanted = served.chat.planner.prompter.shows_reasoning and served.model_config.restore_reasoning
        if is_wanted and request.store and thoughts.bounds(self.service.config.limits).room:
            return Recall(self.service.thoughts, self.caller.identity, served.model_config, request)
        return None

    async def count_tokens(self, name: str, request: Request) -> int:
        """Returns the number of tokens in the prompt that `request` would give."""
        model, request = await self.prepare_chat(await self.admit_chat(name, request), request)
        return await model.planner.count(request)

    def models(self) -> list[ModelConfig]:
        """Returns the configured models that the caller may use."""
        return [config for config in self.service.config.models if self.caller.may_use(config.name)]

    def resolve(self, name: str, task: Task | None = None) -> list[ModelConfig]:
        """Returns the models that a name or an alias stands for, if the caller may use the first."""
        visible = [config.name for config in self.models()]
        resolved = self.service.models.resolve(name, visible, task)
        if resolved[0].name not in visible:
            raise Forbidden(f"This API key may not use the model {name!r:.100}.", "model")
        return resolved

    def card(self, config: ModelConfig) -> ModelCard:
        """Returns a model's entry in the model list."""
        served = self.service.models.loaded.get(config.name)
        abilities = [*config.tasks, *(["see"] if served and served.engine.supports_images else [])]
        context_length = served.context_length if served else config.context_length
        return ModelCard(name=config.name, created=_STARTED, context_length=context_length, abilities=abilities)

    async def record(self, event: Event) -> None:
        """Writes `event` to the audit log and the metrics. That must succeed before the event is sent."""
        service = self.service
        if isinstance(event, Started) and not self._has_token:
            self._has_token = True
            service.metrics.first_token.labels(self.model).observe(time.monotonic() - self.arrived)
        elif isinstance(event, Call):
            if service.audit:
                await service.audit.call(self.parties, event)
            service.metrics.calls.labels(self.model).inc()
        elif isinstance(event, Repair):
            if service.audit and self.request:
                await service.audit.repair(self.parties, event, self.request)
            service.metrics.repairs.labels(self.model).inc(event.tries)
            service.metrics.repair_outcomes.labels(self.model, event.outcome).inc()
        elif isinstance(event, End) and self._finish != "stop":
            self._finish = event.reason
        elif isinstance(event, Confidence) and event.withheld is not None and service.audit and self.request:
            await service.audit.unsure(self.parties, event, self.request)
