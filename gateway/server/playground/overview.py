"""What the page polls: whose key it has, and the state of each model that this key may chat with."""

from contextlib import suppress
from dataclasses import dataclass

from gateway.config import ModelConfig
from gateway.errors import Forbidden, ModelNotFound
from gateway.service.context import RequestContext


@dataclass(frozen=True, kw_only=True)
class ModelState:
    """The state of one chat model."""

    name: str
    state: str
    """As in `/health`, but `waiting` for a model that has not yet reached the engine at its `url`."""
    sees: bool
    has_fallback: bool
    """Whether another model is asked while this one is not ready."""


@dataclass(frozen=True, kw_only=True)
class Overview:
    """The gateway as one key sees it."""

    key: str
    """The key's name, under which the browser keeps its conversations."""
    models: list[ModelState]
    resolved: str | None
    """The model that answers for the name in the query's `model`, which may be an alias."""


def overview(context: RequestContext, name: str) -> Overview:
    """Returns the overview for the caller of `context`, with the model that `name` stands for."""
    states, resolved = context.service.models.states(), None
    with suppress(ModelNotFound, Forbidden):
        resolved = context.resolve(name, "chat")[0].name
    models = [_state(context, config, states[config.name]) for config in context.models() if "chat" in config.tasks]
    return Overview(key=context.caller.key.name, models=models, resolved=resolved)


def _state(context: RequestContext, config: ModelConfig, state: str) -> ModelState:
    base = context.service.config.model(config.base or config.name)
    return ModelState(
        name=config.name,
        state="waiting" if state == "loading" and base and base.url else state,
        sees="see" in context.card(config).abilities,
        has_fallback=bool(config.fallback) and "unavailable" in config.fallback_on,
    )
