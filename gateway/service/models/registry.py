"""The served models: starting them, finding one by name, and following a new configuration."""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from gateway.config import Config, ModelConfig
from gateway.engines.base import Batch, Pooled
from gateway.engines.supervisor import Supervisor
from gateway.errors import EngineAbsent, EngineUnavailable, GatewayError, ModelNotFound, StartupError
from gateway.prompt.selection import Encode
from gateway.schemas.cache import Schemas
from gateway.schemas.pool import Workers
from gateway.service.access.keys import matches
from gateway.service.models import loading
from gateway.service.models.loading import ModelFiles, Served
from gateway.types import Task

log = logging.getLogger(__name__)


_ENGINE_KEYS = {"source", "revision", "task", "base", "engine", "url", "command", "args", "gpus", "speculation"}
_ENGINE_KEYS |= {"context_length", "trust_remote_code", "format", "chat_template"}
"""A change to one of these starts a model's engine anew."""


class Models:
    def __init__(self, config: Config, is_shared: bool = False) -> None:
        self._config = config
        self._is_shared = is_shared
        self.workers = Workers()
        self.schemas = Schemas(self.workers)
        self.loaded: dict[str, Served] = {}
        self._made_from: dict[str, Config] = {}
        self._failed: set[str] = set()
        self._users: Counter[Supervisor[Any, Any]] = Counter()
        """Every engine that runs, also one that drains, with its requests."""
        self._changes = asyncio.Lock()
        self._attaching: list[asyncio.Task[None]] = []
        self._reading = asyncio.Lock()
        """transformers imports lazily, which fails in two threads at once."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, stack: AsyncExitStack) -> None:
        """`stack` stops the models."""
        self._loop = asyncio.get_running_loop()
        stack.push_async_callback(self._aclose)
        async with self._changes:
            await self.workers.grow()
            await self._load_all(is_first=True)

    def apply(self, config: Config, is_shared: bool) -> None:
        """Names and aliases change at once. Then a removed model drains, and a new or changed one starts."""
        self._config, self._is_shared = config, is_shared
        for engine in self._users:
            engine.stall, engine.is_shared = config.limits.engine_stall_seconds, is_shared
        for task in self._attaching:  # or a mistyped `url` would hold up its own correction
            task.cancel()
        self._in_background(self._follow())

    async def _follow(self) -> None:
        async with self._changes:
            self._failed = set()
            for name in self.loaded.keys() - {config.name for config in self._config.models}:
                self._retire(self.loaded.pop(name))
            await self._load_all(is_first=False)

    async def _load_all(self, is_first: bool) -> None:
        """Our own engines start in turn, since vLLM sizes itself by the memory it finds. No `url` holds up another."""
        everyone, absent = self._config, []

        async def load(url: object) -> None:
            for config in (config for config in _bases_first(everyone) if config.url == url):
                try:
                    await self._load(config, everyone)
                except Exception as error:
                    known = isinstance(error, StartupError | GatewayError)
                    if isinstance(error, EngineAbsent) and (self.loaded or not is_first):
                        absent.append(config)
                    elif is_first and config.base not in self._failed:
                        raise StartupError(f"{config.name} did not start: {error}") if known else error from None
                    self._failed.add(config.name)
                    log.error("%s did not start: %s", config.name, error if known else type(error).__name__)

        loads = {url: asyncio.create_task(load(url)) for url in {config.url for config in everyone.models}}
        self._attaching = [task for url, task in loads.items() if url and not is_first]
        try:
            done, _ = await asyncio.wait(loads.values(), return_when=asyncio.FIRST_EXCEPTION)
            for task in done:
                if not task.cancelled():
                    task.result()
        finally:
            for task in loads.values():
                task.cancel()
        if absent:
            self._in_background(self._follow())

    async def _load(self, config: ModelConfig, everyone: Config) -> None:
        before = self.loaded.get(config.name)
        if config.base:
            engine, files = await self._adapted(config)
        elif before and _engine_settings(before.config, self._made_from[config.name]) == _engine_settings(
            config, everyone
        ):
            engine, files = before.engine, before.files
        else:
            engine, files = await self._started(config, everyone)
        same = before and before.engine is engine and before.config == config
        if same and self._made_from[config.name].limits.tools == everyone.limits.tools:
            return
        try:
            async with self._reading:
                served = await loading.assemble(config, everyone, files, engine, self.schemas, self._encoder)
        except BaseException:
            if not (config.base or (before and before.engine is engine)):
                await self._stop(engine)
            raise
        replaced = self.loaded.get(config.name)
        self.loaded[config.name], self._made_from[config.name] = served, everyone
        if replaced and replaced.engine is not engine:
            self._retire(replaced)
        log.info("%s is ready, with a context of %d tokens", config.name, served.context_length)

    async def _adapted(self, config: ModelConfig) -> tuple[Supervisor[Any, Any], ModelFiles]:
        if (base := self.loaded.get(config.base or "")) is None or config.base in self._failed:
            raise StartupError("its base model is not running")
        if (config.format, config.chat_template) == (base.config.format, base.config.chat_template):
            return base.engine, base.files
        return base.engine, await asyncio.to_thread(loading.load_files, config, base.files.checkpoint)

    async def _started(self, config: ModelConfig, everyone: Config) -> tuple[Supervisor[Any, Any], ModelFiles]:
        log.info("Loading %s", config.name)
        async with self._reading:
            files = await asyncio.to_thread(loading.load_files, config)
        if not config.url:  # it needs the memory of the engines that it replaces
            if before := self.loaded.get(config.name):
                for name in [name for name, served in self.loaded.items() if served.engine is before.engine]:
                    del self.loaded[name]
            serving = {served.engine for served in self.loaded.values()}
            await asyncio.gather(*(self._stop(engine) for engine in self._users.keys() - serving))
        engine = loading.start_engine(config, everyone, files)
        engine.is_shared, self._users[engine] = self._is_shared, 0
        try:
            await engine.started()
        except BaseException:
            await self._stop(engine)
            raise
        return engine, files

    def _retire(self, served: Served) -> None:
        if not served.config.base:
            self._in_background(self._stop(served.engine))

    async def _stop(self, engine: Supervisor[Any, Any]) -> None:
        """Once its requests have ended, which their own time limit ensures."""
        while self._users[engine] or any(served.engine is engine for served in self.loaded.values()):
            await asyncio.sleep(0.1)
        await engine.aclose()
        self._users.pop(engine, None)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(engine.aclose() for engine in self._users), self.workers.aclose())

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
        state = "is being started again" if model else "did not start" if name in self._failed else "is still loading"
        raise EngineUnavailable(f"The model {name!r} {state}.")

    @contextmanager
    def using(self, name: str) -> Iterator[Served]:
        """Its engine is not stopped for a reload meanwhile."""
        served = self.get(name)
        self._users[served.engine] += 1
        try:
            yield served
        finally:
            self._users[served.engine] -= 1

    def interrupt(self) -> None:
        for engine in self._users:
            engine.interrupt("was stopped")

    def states(self) -> dict[str, str]:
        known = dict.fromkeys(self._failed, "down")
        known |= {name: "ready" if model.engine.up else "down" for name, model in self.loaded.items()}
        return {config.name: known.get(config.name, "loading") for config in self._config.models}


def _bases_first(config: Config) -> list[ModelConfig]:
    return sorted(config.models, key=lambda model: model.base is not None)


def _engine_settings(config: ModelConfig, everyone: Config) -> object:
    adapters = [(other.name, other.source, other.revision) for other in everyone.models if other.base == config.name]
    return config.model_dump(include=_ENGINE_KEYS), adapters
