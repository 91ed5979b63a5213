"""The served models: starting them, finding one by name, stopping them."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack

from gateway.config import Config, ModelConfig
from gateway.engines.base import Batch, Pooled
from gateway.errors import EngineUnavailable, GatewayError, ModelNotFound, StartupError
from gateway.prompt.selection import Encode
from gateway.schemas.cache import Schemas
from gateway.schemas.pool import Workers
from gateway.service import loading
from gateway.service.access import matches
from gateway.service.loading import Served
from gateway.types import Task

log = logging.getLogger(__name__)


class Models:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.workers = Workers()
        self.schemas = Schemas(self.workers)
        self.loaded: dict[str, Served] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        """Starts the models in turn, since vLLM sizes itself by the GPU memory it finds. `stack` stops them."""
        self._loop = asyncio.get_running_loop()
        stack.push_async_callback(self.workers.aclose)
        await self.workers.grow()
        for config in sorted(self._config.models, key=lambda config: config.base is not None):
            try:
                self.loaded[config.name] = served = await self._start(config, stack)
            except (StartupError, GatewayError) as error:
                raise StartupError(f"{config.name} did not start: {error}") from None
            log.info("%s is ready, with a context of %d tokens", config.name, served.context_length)

    async def _start(self, config: ModelConfig, stack: AsyncExitStack) -> Served:
        log.info("Loading %s", config.name)
        if config.base:
            base = self.loaded[config.base]
            files, engine = base.files, base.engine
            if (config.format, config.chat_template) != (base.config.format, base.config.chat_template):
                files = await asyncio.to_thread(loading.load_files, config, files.checkpoint)
        else:
            files = await asyncio.to_thread(loading.load_files, config)
            engine = loading.start_engine(config, self._config, files)
            stack.push_async_callback(engine.aclose)
            await engine.started()
        return await loading.assemble(config, self._config, files, engine, self.schemas, self._encoder)

    def _encoder(self, name: str) -> Encode:
        """For tool selection, which runs in a thread."""

        async def embed(texts: list[str]) -> Pooled:
            pooler = self.get(name).pooler
            assert pooler
            return (await pooler.pool(Batch(texts), truncate=True, param="tools")).values

        return lambda texts: asyncio.run_coroutine_threadsafe(embed(texts), self._loop).result()

    def resolve(self, name: str, preferred: Sequence[str] = (), task: Task | None = None) -> ModelConfig:
        """The model that a client's `name` means. Names win over aliases, then `preferred` models, then `task`."""
        configs = sorted(self._config.models, key=lambda c: (c.name not in preferred, task not in c.tasks))
        named = (config for config in configs if config.name.lower() == name.lower())
        by_source = (config for config in configs if config.source.lower() == name.lower())
        # A hub id asks for one particular model, so no mere pattern stands for it.
        aliased = (c for c in configs if matches(name, (a for a in c.aliases if "/" in a or "/" not in name)))
        if config := next(named, None) or next(by_source, None) or next(aliased, None):
            return config
        raise ModelNotFound(f"The model {name!r:.100} does not exist. You can use: {', '.join(preferred)}.", "model")

    def get(self, name: str) -> Served:
        if (model := self.loaded.get(name)) and model.engine.up:
            return model
        raise EngineUnavailable(f"The model {name!r} is {'being started again' if model else 'still loading'}.")

    def interrupt(self) -> None:
        for model in self.loaded.values():
            model.engine.interrupt("was stopped")

    def states(self) -> dict[str, str]:
        loaded = {name: "ready" if model.engine.up else "down" for name, model in self.loaded.items()}
        return {config.name: loaded.get(config.name, "loading") for config in self._config.models}
