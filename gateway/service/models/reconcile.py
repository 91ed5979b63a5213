"""Decides what a start or a reload does to each model. It changes nothing itself: `registry` carries that out."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from gateway.config import Config, ModelConfig

_ENGINE_KEYS = {"source", "revision", "task", "base", "engine", "url", "command", "args", "gpus", "speculation"}
_ENGINE_KEYS |= {"context_length", "trust_remote_code", "format", "chat_template"}
"""The settings whose change starts a model's engine anew."""


class Action(Enum):
    """What must happen to one model for it to match the configuration."""

    REMOVE = auto()
    """The model is no longer served, and its engine stops once its requests have ended."""
    START = auto()
    """The model's files are read, and it gets a new engine."""
    UPDATE = auto()
    """The model keeps its files and its engine, and takes its new settings."""
    ADAPT = auto()
    """The model is a LoRA adapter, and is served anew on the engine that its base has by then."""


class Running(NamedTuple):
    """A model that is being served."""

    made_from: Config
    """The configuration that it was loaded under. A model that failed to follow a reload has an older one."""
    engine: object


def reconcile(running: Mapping[str, Running], config: Config) -> dict[str, Action]:
    """Returns an action for each model that `config` changes, by name: removals first, then bases, then adapters."""
    actions = {name: Action.REMOVE for name in running if config.model(name) is None}
    for model in sorted(config.models, key=lambda model: model.base is not None):
        if action := action_for(model, running, config):
            actions[model.name] = action
    return actions


def action_for(model: ModelConfig, running: Mapping[str, Running], config: Config) -> Action | None:
    """Returns what must happen to one of the models of `config`, or None if it already matches."""
    name, old = model.name, running.get(model.name)
    is_changed = not old or _settings(name, old.made_from) != _settings(name, config)
    if base_config := config.model(model.base):
        base = running.get(base_config.name)
        shares_engine = old and base and old.engine is base.engine
        if is_changed or not shares_engine or action_for(base_config, running, config) is Action.START:
            return Action.ADAPT
        return None
    if not old or changes_engine(name, old.made_from, config):
        return Action.START
    return Action.UPDATE if is_changed else None


def changes_engine(name: str, old: Config, new: Config) -> bool:
    """Returns whether an engine that was started for the model under `old` is of no use under `new`."""
    return _engine_settings(name, old) != _engine_settings(name, new)


def _settings(name: str, config: Config) -> object:
    model = config.model(name)
    return model, config.limits.tools, bool(model and config.embedder_of(model))


def _engine_settings(name: str, config: Config) -> object:
    own = [model.model_dump(include=_ENGINE_KEYS) for model in config.models if model.name == name]
    return own, [(model.name, model.source, model.revision) for model in config.models if model.base == name]
