"""The served models: starting them, finding one by name, and following a new configuration."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from gateway.config import Config, ModelConfig
from gateway.engines.supervisor import START_SECONDS
from gateway.errors import EngineAbsent, EngineUnavailable, GatewayError, ModelNotFound, StartupError
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.selection import Embed, Selector, Vectors
from gateway.schemas.checker import SchemaChecker
from gateway.schemas.pool import Workers
from gateway.service.access.keys import matches
from gateway.service.models import gpu_memory, loading
from gateway.service.models.engines import ModelFiles, check_installed
from gateway.service.models.gpu_memory import Holding
from gateway.service.models.identity import identify
from gateway.service.models.loading import AnyEngine, ServedModel
from gateway.service.models.reading import Reader
from gateway.service.models.reconcile import Action, Running, action_for, changes_engine, reconcile
from gateway.turn.repair.judge import Judge
from gateway.types import Task

log = logging.getLogger(__name__)

T = TypeVar("T")

_ATTACH_SECONDS = 5
"""How long the first start waits for a `url` once the other models are ready. The wait then goes on behind it."""


class ModelRegistry:
    """The registry of served models. It owns their engines, and the workers that compile their schemas.

    Each model follows the configuration in a task of its own, so one that waits or fails holds up no other.
    `on_restart` is told the kind of each engine or worker that is started again.
    """

    def __init__(
        self, config: Config, is_shared: bool = False, on_restart: Callable[[str], None] = lambda kind: None
    ) -> None:
        self._config = config
        self._is_shared = is_shared
        self._on_restart = on_restart
        self.workers = Workers(partial(on_restart, "schema_worker"))
        self.schemas = SchemaChecker(self.workers)
        self.loaded: dict[str, ServedModel] = {}
        self._loads: dict[str, asyncio.Task[None]] = {}
        """The task of each model that does not match the configuration yet."""
        self._attaching: set[str] = set()
        """The models that wait for the engine at their `url`."""
        self._failed: set[str] = set()
        self._first: Config | None = config
        """The configuration under which a model's failure stops the gateway, until the first start is over."""
        self._fatal: Exception | None = None
        self._users: Counter[AnyEngine] = Counter()
        """Every engine that runs, also one that drains, with the number of its requests."""
        self._own: dict[AnyEngine, Holding] = {}
        """Those of them that use this machine's memory."""
        self._launching = asyncio.Lock()
        """Has our own engines start in turn, since vLLM sizes itself by the memory it finds."""
        self._queued: set[asyncio.Task[Any] | None] = set()
        """The tasks in `_loads` that wait for that turn."""
        self._reader = Reader()
        self._selecting: set[asyncio.Task[Any] | None] = set()
        """The tasks in `_loads` that wait for the files of the embedder that `select_tools` names."""
        self._tasks: set[asyncio.Task[Any]] = set()

    async def start(self, stack: AsyncExitStack) -> None:
        """Starts the configured models, or raises. Closing `stack` stops them."""
        stack.push_async_callback(self._aclose)
        await self.workers.grow()
        self._reconcile()
        while self._loads:
            ended, _ = await asyncio.wait(self._loads.values(), timeout=_ATTACH_SECONDS, return_when="FIRST_COMPLETED")
            if self._fatal:
                raise self._fatal
            awaited = {model.base or model.name for model in self._config.models if model.name in self._loads}
            if not ended and self.loaded and awaited <= self._attaching:
                break
        self._first = None

    def apply(self, config: Config, is_shared: bool) -> None:
        """Takes a new configuration. Names and aliases change at once, and the models follow in the background."""
        # Or a mistyped `url`, or a start that hangs, would hold up its own correction.
        for model in (model for model in self._config.models if model.name in self._loads):
            is_outdated = any(changes_engine(name, self._config, config) for name in (model.name, model.base) if name)
            if is_outdated or (self._loads[model.name] in self._selecting and config.model(model.name) != model):
                self._loads.pop(model.name).cancel()
        self._config, self._is_shared = config, is_shared
        for engine in self._users:
            self._configure(engine)
        self._reconcile()

    def _configure(self, engine: AnyEngine) -> None:
        """Gives an engine the settings that it follows without a restart."""
        limits = self._config.limits
        engine.stall, engine.is_shared = limits.engine_stall_seconds, self._is_shared
        engine.sessions.policy.longest_wait = min(limits.session_wait_seconds, limits.request_seconds / 2)

    def _reconcile(self) -> None:
        """Begins whatever brings the running models in line with the configuration, unless it is under way."""
        self._failed &= self._loads.keys()  # the others are tried again
        for name, action in reconcile(self._running(), self._config).items():
            if action is Action.REMOVE:
                self._retire(self.loaded.pop(name))
            elif name not in self._loads:
                self._loads[name] = self._in_background(self._follow(name))

    def _running(self) -> dict[str, Running]:
        return {name: Running(served.made_from, served.engine) for name, served in self.loaded.items()}

    async def _follow(self, name: str) -> None:
        """Loads a model until it matches the latest configuration, or has failed under it."""
        try:
            while model_config := (config := self._config).model(name):
                if base_load := self._loads.get(model_config.base or ""):
                    await asyncio.wait([base_load])
                    continue
                if (action := action_for(model_config, self._running(), config)) is None:
                    return
                try:
                    await self._load(action, model_config, config)
                except Exception as error:
                    if not _is_expected(error):
                        log.exception("Loading %s failed", name)
                    # While another model serves, an absent engine is waited for.
                    if config is self._first and not (isinstance(error, EngineAbsent) and self.loaded):
                        self._fatal = self._fatal or _as_startup_error(name, error)
                        return
                    self._failed.add(name)
                    log.error("%s", _as_startup_error(name, error))
                    if config is self._config and not isinstance(error, EngineAbsent):
                        return
        finally:
            if self._loads.get(name) is asyncio.current_task():
                del self._loads[name]

    async def _load(self, action: Action, model_config: ModelConfig, config: Config) -> None:
        name = model_config.name
        selector = await self._selector(model_config, config)
        match action:
            case Action.START:
                log.info("Loading %s", name)
                files = await self._read_files(model_config)
                identity = identify(model_config, model_config, files)
                async with nullcontext() if model_config.url else self._turn_to_launch(model_config):
                    engine = await self._new_engine(model_config, config, files)
                    with ExitStack() as on_failure:
                        on_failure.callback(lambda: self._in_background(self._stop(engine)))
                        await (self._attach(name, engine) if model_config.url else engine.started())
                        await self._serve(ServedModel(model_config, config, engine, files, identity), selector)
                        on_failure.pop_all()
            case Action.ADAPT:
                engine, files = await self._engine_of_base(model_config)
                identity = identify(model_config, loading.base_of(model_config, config), files)
                await self._serve(ServedModel(model_config, config, engine, files, identity), selector)
            case Action.UPDATE:
                before = self.loaded[name]
                judge = before.chat.judge if before.chat else None
                bare = ServedModel(model_config, config, before.engine, before.files, before.identity)
                await self._serve(bare, selector, judge)

    async def _serve(self, bare: ServedModel, selector: Selector | None, judge: Judge | None = None) -> None:
        """Puts a model together, and serves it in place of the one that had its name."""
        name = bare.model_config.name
        served = await loading.assemble(bare, self.schemas, selector, judge)
        if served.chat and served.chat.judge and bare.model_config.repairs:
            await served.chat.judge.test()
        self._failed.discard(name)
        replaced, self.loaded[name] = self.loaded.get(name), served
        if replaced and replaced.engine is not served.engine:
            self._retire(replaced)
        log.info("%s is ready, with a context of %d tokens", name, served.context_length)

    async def _attach(self, name: str, engine: AnyEngine) -> None:
        self._attaching.add(name)
        try:
            await engine.started(START_SECONDS)
        finally:
            self._attaching.discard(name)

    async def _read_files(self, model_config: ModelConfig, checkpoint: Checkpoint | None = None) -> ModelFiles:
        load = partial(loading.load_files, model_config, checkpoint)
        return await self._reader.read(model_config.name, loading.import_for_files, load)

    async def _selector(self, model_config: ModelConfig, config: Config) -> Selector | None:
        """Returns the model's tool selector, if it has one. Only an embedder that is not served has files to read."""
        if model_config.task != "chat" or not model_config.select_tools:
            return None
        load = partial(loading.load_selector, model_config, config, self._embedder)
        if config.embedder_of(model_config):
            return load()
        self._selecting.add(task := asyncio.current_task())
        try:
            return await self._reader.read(model_config.name, loading.import_for_selector, load)
        finally:
            self._selecting.discard(task)

    async def _engine_of_base(self, adapter: ModelConfig) -> tuple[AnyEngine, ModelFiles]:
        if (base := self.loaded.get(adapter.base or "")) is None or adapter.base in self._failed:
            raise StartupError("its base model is not running")
        if (adapter.format, adapter.chat_template) == (base.model_config.format, base.model_config.chat_template):
            return base.engine, base.files
        return base.engine, await self._read_files(adapter, base.files.checkpoint)

    @asynccontextmanager
    async def _turn_to_launch(self, model_config: ModelConfig) -> AsyncIterator[None]:
        # Another model may stop this one's engine while it waits, so what cannot fit must fail first.
        gpu_memory.share_of(model_config, self._config.models)
        self._queued.add(task := asyncio.current_task())
        try:
            async with self._launching:
                yield
        finally:
            self._queued.discard(task)

    async def _new_engine(self, model_config: ModelConfig, config: Config, files: ModelFiles) -> AnyEngine:
        """Returns an engine that has begun to start."""
        share = gpu_memory.WHOLE if model_config.url else await self._make_room(model_config)
        limited = gpu_memory.limited_to(share, model_config)
        engine = loading.start_engine(limited, config, files, partial(self._on_restart, "engine"))
        self._configure(engine)
        self._users[engine] = 0
        if not model_config.url:
            self._own[engine] = Holding(model_config, share)
        return engine

    async def _make_room(self, model_config: ModelConfig) -> float:
        """Frees memory for a model, and returns its share. What is known not to work raises before anything stops."""
        while any(engine.is_paused for engine in self._own) or any(map(self._is_busy, self._neighbours(model_config))):
            await asyncio.sleep(0.1)
        neighbours = self._neighbours(model_config)
        kept = {name: served for name, served in neighbours.items() if self._loads.get(name) not in self._queued}
        holdings = [self._own[served.engine] for served in kept.values()]
        share, smaller = gpu_memory.room_for(model_config, self._config.models, holdings)
        if smaller:
            check_installed(model_config)
        for name in neighbours.keys() - kept.keys():  # each waits for a new engine, so shrinking it would be in vain
            self._unload(name)
        for name, due in smaller.items():
            log.info("%s starts again with %g of its GPU's memory, to make room for %s", name, due, model_config.name)
            await self._shrink(kept[name], due)
        self._unload(model_config.name)
        serving = {served.engine for served in self.loaded.values()}
        await asyncio.gather(*(self._stop(engine) for engine in self._own.keys() - serving))
        return share

    def _neighbours(self, model_config: ModelConfig) -> dict[str, ServedModel]:
        """Returns the other models whose engines run on a GPU of this one."""
        gpus = gpu_memory.gpus_of(model_config)
        others = {name: served for name, served in self.loaded.items() if name != model_config.name}
        return {name: served for name, served in others.items() if gpus & gpu_memory.gpus_of(served.model_config)}

    def _is_busy(self, name: str) -> bool:
        """Returns whether a model still follows the reload: it may soon give up its engine, or be using it."""
        model, task = self._config.model(name), self._loads.get(name)
        if not model or model.url or task in self._queued:
            return False
        adapters = (other.name for other in self._config.models if other.base == name)
        return not model.base and not self._loads.keys().isdisjoint([name, *adapters])

    async def _shrink(self, served: ServedModel, share: float) -> None:
        """Starts a model's engine again with a smaller share, once its requests have ended."""
        engine = served.engine
        engine.is_paused = True
        try:
            while self._users[engine]:
                await asyncio.sleep(0.1)
        finally:
            engine.is_paused = False
        if self._is_serving(engine):  # it may have been removed meanwhile
            engine.is_paused = True
            # Without the shield, taking the new model back would leave this engine stopped.
            if not await asyncio.shield(self._in_background(self._restart(served, share))):
                raise gpu_memory.no_room(served.model_config.name, share)

    async def _restart(self, served: ServedModel, share: float) -> bool:
        """Returns whether the engine has started with `share`. Otherwise it goes back to the share that it had."""
        limited, holding = gpu_memory.limited_to(share, served.model_config), self._own[served.engine]
        try:
            await served.engine.restart(loading.starter(limited, served.made_from, served.files))
            holding.share = share
        except Exception as error:
            holding.too_small = share
            log.error("%s\nIt goes back to the memory that it had.", _as_startup_error(limited.name, error))
        finally:
            served.engine.is_paused = False
        return holding.share == share

    def _unload(self, name: str) -> None:
        """Stops serving a model and its adapters, whose engine is about to be replaced."""
        if before := self.loaded.get(name):
            self.loaded = {name: served for name, served in self.loaded.items() if served.engine != before.engine}
            self._retire(before)

    def _retire(self, served: ServedModel) -> None:
        if not served.model_config.base:
            self._in_background(self._stop(served.engine))

    async def _stop(self, engine: AnyEngine) -> None:
        """Stops `engine` once no model and no request uses it. Each request has a time limit, so that comes."""
        while self._users[engine] or engine.is_paused or self._is_serving(engine):
            await asyncio.sleep(0.1)
        await engine.aclose()
        self._users.pop(engine, None)
        self._own.pop(engine, None)

    def _is_serving(self, engine: AnyEngine) -> bool:
        return any(served.engine is engine for served in self.loaded.values())

    def _in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(engine.aclose() for engine in self._users), self.workers.aclose())

    def _embedder(self, name: str) -> Embed:
        """Returns a function that embeds with whichever model is served as `name` when it is called."""

        async def encode(documents: list[str], queries: list[str], client: str) -> tuple[Vectors, Vectors]:
            with self.using(name) as served:
                if served.embedder is None:
                    raise EngineUnavailable(f"The model {name!r}, which selects the tools, is no embedding model now.")
                return await served.embedder.encode(documents, queries, client)

        return encode

    def resolve(self, name: str, preferred: Sequence[str] = (), task: Task | None = None) -> list[ModelConfig]:
        """Returns the models that a client's `name` means, in the order of `preferred`, `task` and the file.

        A name wins over sources, and those over aliases.
        """
        models = sorted(self._config.models, key=lambda model: (model.name not in preferred, task not in model.tasks))
        named = [model for model in models if model.name.lower() == name.lower()]
        by_source = (model for model in models if model.source.lower() == name.lower())
        # A hub id asks for one particular model, so no mere pattern stands for it.
        aliased = (
            model for model in models if matches(name, (a for a in model.aliases if "/" in a or "/" not in name))
        )
        if found := named[:1] or list(by_source) or list(aliased):
            return found
        raise ModelNotFound(f"The model {name!r:.100} does not exist. You can use: {', '.join(preferred)}.", "model")

    def is_ready(self, name: str, task: Task) -> bool:
        """Returns whether the model of exactly this name can do `task` now."""
        served = self.loaded.get(name)
        return bool(served and served.engine.up and task in served.model_config.tasks)

    def get(self, name: str) -> ServedModel:
        """Returns the model of exactly this name. Raises `EngineUnavailable` unless its engine is up."""
        if (model := self.loaded.get(name)) and model.engine.up:
            return model
        if not self._config.model(name):
            raise EngineUnavailable(f"The model {name!r} is no longer served.")
        state = "is being started again" if model else "did not start" if name in self._failed else "is still loading"
        raise EngineUnavailable(f"The model {name!r} {state}.")

    @contextmanager
    def using(self, name: str) -> Iterator[ServedModel]:
        """Yields the model, and keeps a reload from stopping its engine until the block is left."""
        served = self.get(name)
        self._users[served.engine] += 1
        try:
            yield served
        finally:
            self._users[served.engine] -= 1

    def states(self) -> dict[str, str]:
        """Returns "ready", "loading" or "down" for each configured model."""
        known = dict.fromkeys(self._failed, "down")
        known |= {name: "ready" if model.engine.up else "down" for name, model in self.loaded.items()}
        return {model.name: known.get(model.name, "loading") for model in self._config.models}


def _is_expected(error: Exception) -> bool:
    return isinstance(error, StartupError | GatewayError)


def _as_startup_error(name: str, error: Exception) -> StartupError:
    """Returns why a model did not start. No client has used it, so the message can quote none of their text."""
    cause = error if _is_expected(error) else f"{type(error).__name__}: {error!s:.300}"
    return StartupError(f"{name} did not start: {cause}")
