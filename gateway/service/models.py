"""The served models: starting them, finding one by name, stopping them."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

from gateway.config import Config, ModelConfig
from gateway.engines.supervisor import Supervisor
from gateway.errors import EngineUnavailable, GatewayError, ModelNotFound, StartupError
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from gateway.prompt.selection import Selector
from gateway.schemas.cache import Schemas
from gateway.schemas.pool import Workers
from gateway.service import starting
from gateway.service.access import matches
from gateway.turn.model import Model
from gateway.turn.plan import Planner

log = logging.getLogger(__name__)


def load_prompter(config: ModelConfig) -> tuple[Checkpoint, Prompter]:
    checkpoint = Checkpoint.load(config.name, config.trust_remote_code)
    template = config.chat_template.read_text("utf-8-sig") if config.chat_template else None
    return checkpoint, Prompter(checkpoint, config.format, template)


def load_selector(config: ModelConfig) -> Selector | None:
    return Selector(config.select_tools, config.trust_remote_code) if config.select_tools else None


class Models:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.workers = Workers()
        self.schemas = Schemas(self.workers)
        self._loaded: dict[str, Model] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        """Starts the models in turn, since vLLM sizes itself by the GPU memory it finds. `stack` stops them."""
        stack.push_async_callback(self.workers.aclose)
        await self.workers.grow()
        for config in self._config.models:
            try:
                self._loaded[config.name] = await self._start(config, stack)
            except (StartupError, GatewayError) as error:
                raise StartupError(f"{config.name} did not start: {error}") from None

    async def _start(self, config: ModelConfig, stack: AsyncExitStack) -> Model:
        log.info("Loading %s", config.name)
        checkpoint, prompter = await asyncio.to_thread(load_prompter, config)
        log.info("Call format of %s: %s", config.name, prompter.summary)
        for failure in prompter.failures:
            log.warning("A call format of %s was passed over: %s", config.name, failure)
        selector = await asyncio.to_thread(load_selector, config)
        start = partial(starting.start, config, self._config.models, checkpoint, prompter)
        engine = Supervisor(config.name, start, self._config.limits.engine_stall_seconds)
        stack.push_async_callback(engine.aclose)
        await engine.started()

        def context() -> int:  # a restarted engine may have another
            return min(engine.context_length, config.context_length or engine.context_length)

        log.info("%s is ready, with a context of %d tokens", config.name, context())
        planner = Planner(prompter, self.schemas, context, config, self._config.limits.tools, selector)
        sampling = config.sampling.over(checkpoint.sampling)
        return Model(
            config.name,
            planner,
            engine,
            sampling,
            config.repairs,
            config.out_of_bounds,
            config.max_calls_per_turn,
            config.stream_arguments,
        )

    def resolve(self, name: str, preferred: Sequence[str] = ()) -> ModelConfig:
        """The model that a client's `name` means. Names win over aliases, and `preferred` models over others."""
        configs = sorted(self._config.models, key=lambda config: config.name not in preferred)
        named = (config for config in configs if config.name.lower() == name.lower())
        if config := next(named, None) or next((c for c in configs if matches(name, c.aliases)), None):
            return config
        raise ModelNotFound(f"The model {name!r:.100} does not exist. You can use: {', '.join(preferred)}.", "model")

    def get(self, name: str) -> Model:
        if (model := self._loaded.get(name)) and model.engine.up:
            return model
        raise EngineUnavailable(f"The model {name!r} is {'being started again' if model else 'still loading'}.")

    def interrupt(self) -> None:
        for model in self._loaded.values():
            model.engine.interrupt("was stopped")

    def states(self) -> dict[str, str]:
        loaded = {name: "ready" if model.engine.up else "down" for name, model in self._loaded.items()}
        return {config.name: loaded.get(config.name, "loading") for config in self._config.models}
