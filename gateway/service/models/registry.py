"""The served models: starting them, finding one by name, and following a new configuration."""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from gateway.config import Config, ModelConfig
from gateway.engines.base import Batch, Pooled
from gateway.errors import EngineAbsent, EngineUnavailable, GatewayError, ModelNotFound, StartupError
from gateway.prompt.selection import Encode
from gateway.schemas.cache import Schemas
from gateway.schemas.pool import Workers
from gateway.service.access.keys import matches
from gateway.service.models import loading
from gateway.service.models.engines import ModelFiles
from gateway.service.models.loading import AnyEngine, Served
from gateway.service.models.reconcile import Action, Running, reconcile
from gateway.types import Task

log = logging.getLogger(__name__)


class Models:
    """The registry of served models. It owns their engines, and the workers that compile their schemas."""

    def __init__(self, config: Config, is_shared: bool = False) -> None:
        self._config = config
        self._is_shared = is_shared
        self.workers = Workers()
        self.schemas = Schemas(self.workers)
        self.loaded: dict[str, Served] = {}
        self._failed: dict[str, type[Exception]] = {}
        """The models that the latest start or reload could not load, each with its kind of error."""
        self._users: Counter[AnyEngine] = Counter()
        """Every engine that runs, also one that drains, with the number of its requests."""
        self._changes = asyncio.Lock()
        self._attaching: list[asyncio.Task[None]] = []
        self._reading = asyncio.Lock()
        """Lets one model's files be read at a time. transformers imports lazily, which fails in two threads at once."""
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, stack: AsyncExitStack) -> None:
        """Starts the configured models, or raises. Closing `stack` stops them."""
        self._loop = asyncio.get_running_loop()
        stack.push_async_callback(self._aclose)
        async with self._changes:
            await self.workers.grow()
            await self._load_all(is_first=True)

    def apply(self, config: Config, is_shared: bool) -> None:
        """Takes a new configuration. Names and aliases change at once, and the models follow in the background."""
        self._config, self._is_shared = config, is_shared
        for engine in self._users:
            engine.stall, engine.is_shared = config.limits.engine_stall_seconds, is_shared
        for task in self._attaching:  # or a mistyped `url` would hold up its own correction
            task.cancel()
        self._in_background(self._reload())

    async def _reload(self) -> None:
        async with self._changes:
            await self._load_all(is_first=False)

    async def _load_all(self, is_first: bool) -> None:
        """Carries out the actions that bring the running models in line with the configuration."""
        config, self._failed = self._config, {}
        running = {name: Running(served.made_from, served.engine) for name, served in self.loaded.items()}
        # Our own engines start in turn, since vLLM sizes itself by the memory it finds. No `url` holds up another.
        queues: dict[object, list[tuple[Action, ModelConfig]]] = {}
        for name, action in reconcile(running, config).items():
            if action is Action.REMOVE:
                self._retire(self.loaded.pop(name))
            elif model_config := config.model(name):
                queues.setdefault(model_config.url, []).append((action, model_config))
        loads = {url: asyncio.create_task(self._load_in_turn(queue, config, is_first)) for url, queue in queues.items()}
        self._attaching = [task for url, task in loads.items() if url and not is_first]
        try:
            # A failure ends only the first start. A reload goes on, also when `apply` cancels one of its loads.
            await asyncio.gather(*loads.values(), return_exceptions=not is_first)
        finally:
            for task in loads.values():
                task.cancel()
        if EngineAbsent in self._failed.values():
            self._in_background(self._reload())

    async def _load_in_turn(self, queue: list[tuple[Action, ModelConfig]], config: Config, is_first: bool) -> None:
        for action, model_config in queue:
            name = model_config.name
            try:
                await self._load(action, model_config, config)
            except Exception as error:
                is_known = isinstance(error, StartupError | GatewayError)
                # While another model serves, an absent engine is waited for, and its adapters with it.
                can_wait = (isinstance(error, EngineAbsent) and self.loaded) or model_config.base in self._failed
                if is_first and not can_wait:
                    raise StartupError(f"{name} did not start: {error}") if is_known else error from None
                self._failed[name] = type(error)
                log.error("%s did not start: %s", name, error if is_known else type(error).__name__)

    async def _load(self, action: Action, model_config: ModelConfig, config: Config) -> None:
        name = model_config.name
        async with AsyncExitStack() as on_failure:
            match action:
                case Action.START:
                    engine, files = await self._new_engine(model_config, config)
                    on_failure.push_async_callback(self._stop, engine)
                    await engine.started()
                case Action.ADAPT:
                    engine, files = await self._engine_of_base(model_config)
                case Action.UPDATE:
                    engine, files = self.loaded[name].engine, self.loaded[name].files
            bare = Served(model_config=model_config, made_from=config, engine=engine, files=files)
            before = self.loaded[name].chat if action is Action.UPDATE else None
            async with self._reading:
                served = await loading.assemble(bare, self.schemas, self._encoder, before.judge if before else None)
            if served.chat and served.chat.judge and model_config.repairs:
                await served.chat.judge.test()
            on_failure.pop_all()
        replaced, self.loaded[name] = self.loaded.get(name), served
        if replaced and replaced.engine is not engine:
            self._retire(replaced)
        log.info("%s is ready, with a context of %d tokens", name, served.context_length)

    async def _engine_of_base(self, adapter: ModelConfig) -> tuple[AnyEngine, ModelFiles]:
        if (base := self.loaded.get(adapter.base or "")) is None or adapter.base in self._failed:
            raise StartupError("its base model is not running")
        if (adapter.format, adapter.chat_template) == (base.model_config.format, base.model_config.chat_template):
            return base.engine, base.files
        return base.engine, await asyncio.to_thread(loading.load_files, adapter, base.files.checkpoint)

    async def _new_engine(self, model_config: ModelConfig, config: Config) -> tuple[AnyEngine, ModelFiles]:
        """Returns an engine that has begun to start, and the model's files."""
        log.info("Loading %s", model_config.name)
        async with self._reading:
            files = await asyncio.to_thread(loading.load_files, model_config)
        if not model_config.url:  # it needs the memory of the engines that it replaces
            if before := self.loaded.get(model_config.name):
                self.loaded = {name: served for name, served in self.loaded.items() if served.engine != before.engine}
            serving = {served.engine for served in self.loaded.values()}
            await asyncio.gather(*(self._stop(engine) for engine in self._users.keys() - serving))
        engine = loading.start_engine(model_config, config, files)
        engine.is_shared, self._users[engine] = self._is_shared, 0
        return engine, files

    def _retire(self, served: Served) -> None:
        if not served.model_config.base:
            self._in_background(self._stop(served.engine))

    async def _stop(self, engine: AnyEngine) -> None:
        """Stops `engine` once no model and no request uses it. Each request has a time limit, so that comes."""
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
        """Returns a blocking function that embeds with the model `name`, since tool selection runs in a thread."""

        async def embed(texts: list[str]) -> Pooled:
            pooler = self.get(name).pooler
            assert pooler
            return (await pooler.pool(Batch(texts), truncate=True, param="tools")).values

        return lambda texts: asyncio.run_coroutine_threadsafe(embed(texts), self._loop).result()

    def resolve(self, name: str, preferred: Sequence[str] = (), task: Task | None = None) -> ModelConfig:
        """Returns the model that a client's `name` means. Names win over aliases, then `preferred`, then `task`."""
        models = sorted(self._config.models, key=lambda model: (model.name not in preferred, task not in model.tasks))
        named = (model for model in models if model.name.lower() == name.lower())
        by_source = (model for model in models if model.source.lower() == name.lower())
        # A hub id asks for one particular model, so no mere pattern stands for it.
        aliased = (
            model for model in models if matches(name, (a for a in model.aliases if "/" in a or "/" not in name))
        )
        if found := next(named, None) or next(by_source, None) or next(aliased, None):
            return found
        raise ModelNotFound(f"The model {name!r:.100} does not exist. You can use: {', '.join(preferred)}.", "model")

    def get(self, name: str) -> Served:
        """Returns the model of exactly this name. Raises `EngineUnavailable` unless its engine is up."""
        if (model := self.loaded.get(name)) and model.engine.up:
            return model
        state = "is being started again" if model else "did not start" if name in self._failed else "is still loading"
        raise EngineUnavailable(f"The model {name!r} {state}.")

    @contextmanager
    def using(self, name: str) -> Iterator[Served]:
        """Yields the model, and keeps a reload from stopping its engine until the block is left."""
        served = self.get(name)
        self._users[served.engine] += 1
        try:
            yield served
        finally:
            self._users[served.engine] -= 1

    def interrupt(self) -> None:
        """Ends every running job with an error."""
        for engine in self._users:
            engine.interrupt("was stopped")

    def states(self) -> dict[str, str]:
        """Returns "ready", "loading" or "down" for each configured model."""
        known = dict.fromkeys(self._failed, "down")
        known |= {name: "ready" if model.engine.up else "down" for name, model in self.loaded.items()}
        return {model.name: known.get(model.name, "loading") for model in self._config.models}
