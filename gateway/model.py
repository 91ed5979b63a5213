"""The served models: starting them, finding one by name, stopping them."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gateway import engines
from gateway.checkpoint import Checkpoint
from gateway.config import ModelConfig
from gateway.engines.base import Engine
from gateway.errors import EngineUnavailable, GatewayError, ModelNotFound, StartupError
from gateway.plan import Planner
from gateway.prompt import Prompter
from gateway.schemas import Schemas
from gateway.types import Sampling
from gateway.workers import Workers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    name: str
    planner: Planner
    engine: Engine
    sampling: Sampling
    repairs: int


def load_prompter(config: ModelConfig) -> tuple[Checkpoint, Prompter]:
    checkpoint = Checkpoint.load(config.name)
    template = config.chat_template.read_text("utf-8-sig") if config.chat_template else None
    return checkpoint, Prompter(checkpoint, config.format, template)


class Models:
    def __init__(self, configs: Sequence[ModelConfig]) -> None:
        self.configs = configs
        self.workers = Workers()
        self.schemas = Schemas(self.workers)
        self.ready: dict[str, Model] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        """Starts the models in turn, since vLLM sizes itself by the GPU memory it finds. `stack` stops them."""
        stack.push_async_callback(self.workers.aclose)
        await self.workers.grow()
        for config in self.configs:
            try:
                self.ready[config.name] = await self._start(config, stack)
            except (StartupError, GatewayError) as error:
                raise StartupError(f"{config.name} did not start: {error}") from None

    async def _start(self, config: ModelConfig, stack: AsyncExitStack) -> Model:
        log.info("Loading %s", config.name)
        checkpoint, prompter = await asyncio.to_thread(load_prompter, config)
        log.info("Call format of %s: %s", config.name, prompter.summary)
        engine = await stack.enter_async_context(engines.start(config, self.configs, checkpoint, prompter))
        context = min(engine.context_length, config.context_length or engine.context_length)
        log.info("%s is ready, with a context of %d tokens", config.name, context)
        planner = Planner(prompter, self.schemas, context, config.max_calls_per_turn)
        return Model(config.name, planner, engine, config.sampling.over(checkpoint.sampling), config.repairs)

    def resolve(self, name: str) -> ModelConfig:
        """The model that a client's `name` means. Names win over aliases; letter case is ignored."""
        wanted = name.lower()
        named = (config for config in self.configs if config.name.lower() == wanted)
        aliased = (c for c in self.configs if any(fnmatchcase(wanted, alias.lower()) for alias in c.aliases))
        if config := next(named, None) or next(aliased, None):
            return config
        served = ", ".join(config.name for config in self.configs)
        raise ModelNotFound(f"The model {name!r} does not exist. This server has: {served}.", "model")

    def get(self, name: str) -> Model:
        if model := self.ready.get(self.resolve(name).name):
            return model
        raise EngineUnavailable(f"The model {name!r} is still loading.")

    async def health(self) -> dict[str, str]:
        alive = await asyncio.gather(*(model.engine.healthy() for model in self.ready.values()))
        states = {name: "ready" if up else "down" for name, up in zip(self.ready, alive, strict=False)}
        return {config.name: states.get(config.name, "loading") for config in self.configs}
