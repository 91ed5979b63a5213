"""Chooses a model's engine from its configuration, and starts it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec

from gateway.config import ModelConfig
from gateway.engines.base import Batch, Engine, Job, ModelSource, ModelSpec, Pooled, Step
from gateway.engines.hardware import has_nvidia_gpu
from gateway.engines.vllm import options, process, self_check
from gateway.engines.vllm.connection import Connection, connect
from gateway.engines.vllm.options import Adapter, Launch
from gateway.engines.vllm.pooling import VllmPooler
from gateway.errors import StartupError
from gateway.prompt.checkpoint import Checkpoint, read_adapter
from gateway.prompt.prompter import Prompter
from gateway.types import Message, Request
from grammars.vocabulary import Vocabulary


@asynccontextmanager
async def start(
    config: ModelConfig, everyone: Sequence[ModelConfig], checkpoint: Checkpoint, speech: Prompter | Vocabulary
) -> AsyncIterator[Engine[Job, Step]]:
    """A model that only completes text has a vocabulary, and no prompter."""
    vocabulary, vision = (speech.vocabulary, speech.vision) if isinstance(speech, Prompter) else (speech, None)
    adapters = [other.name for other in everyone if other.base == config.name]
    spec = ModelSpec(source_of(config), vocabulary, config.context_length, vision, adapters)
    if engine_name(config) == "vllm":
        async with _vllm(config, everyone, checkpoint) as connection:
            engine = await self_check.checked_engine(connection, spec, _sample(checkpoint, speech))
            connection.mark_ready()
            yield engine
    else:
        check_installed(config)
        from gateway.engines.embedded.engine import load

        async with load(spec) as local:
            yield local


@asynccontextmanager
async def start_pooling(
    config: ModelConfig, everyone: Sequence[ModelConfig], checkpoint: Checkpoint
) -> AsyncIterator[Engine[Batch, Pooled]]:
    async with AsyncExitStack() as stack:
        engine: Engine[Batch, Pooled]
        if engine_name(config) == "vllm":
            connection = await stack.enter_async_context(_vllm(config, everyone, checkpoint))
            engine = VllmPooler(connection, config.task == "rerank", config.context_length)
            connection.mark_ready()
        else:
            check_installed(config)
            from gateway.engines.embedded.pooling import load

            engine = await stack.enter_async_context(
                load(source_of(config), config.task == "rerank", config.context_length)
            )
        async for values in engine.generate(Batch(["text"], "query" if config.task == "rerank" else None)):
            if values.ndim != (1 if config.task == "rerank" else 2):
                raise StartupError("it gives several scores for a document, and so is no reranker")
        yield engine


@asynccontextmanager
async def _vllm(
    config: ModelConfig, everyone: Sequence[ModelConfig], checkpoint: Checkpoint
) -> AsyncIterator[Connection]:
    async with AsyncExitStack() as stack:
        server: process.Child | str = str(config.url)
        if not config.url:
            adapters = [await asyncio.to_thread(_adapter, other) for other in everyone if other.base == config.name]
            launch = replace(launch_of(config), adapters=adapters)
            server = await stack.enter_async_context(process.spawn(launch, flags_of(launch, everyone, checkpoint)))
        yield await stack.enter_async_context(connect(config.source, config.context_length, server))


def source_of(config: ModelConfig) -> ModelSource:
    return ModelSource(config.source, config.revision, config.trust_remote_code)


def launch_of(config: ModelConfig) -> Launch:
    return Launch(
        config.source,
        config.args,
        config.command,
        config.context_length,
        config.gpus or (),
        speculate=config.speculation == "auto",
        trust_remote_code=config.trust_remote_code,
        revision=config.revision,
        pools="complete" not in config.tasks,
    )


def flags_of(launch: Launch, everyone: Sequence[ModelConfig], checkpoint: Checkpoint) -> list[str]:
    managed = [launch_of(other) for other in everyone if is_managed(other)]
    return options.flags(launch, managed, checkpoint.config, has_nvidia_gpu())


def is_managed(config: ModelConfig) -> bool:
    """Whether a vLLM is started for it. An adapter runs on its base's."""
    return not config.base and _starts_vllm(config)


def engine_name(config: ModelConfig) -> str:
    return "vllm" if config.url or _starts_vllm(config) else "embedded"


def check_installed(config: ModelConfig) -> None:
    if engine_name(config) == "vllm":
        if not config.url:
            process.find_command(launch_of(config))
    elif not all(map(find_spec, ("torch", "outlines" if "complete" in config.tasks else "sentence_transformers"))):
        raise StartupError("the embedded engine is not installed; install Surecall's `embedded` extra")


def _starts_vllm(config: ModelConfig) -> bool:
    if config.url or config.engine == "embedded":
        return False
    if config.engine == "vllm" or config.command or config.args or config.gpus:
        return True
    return has_nvidia_gpu() and (process.installed() is not None or not find_spec("outlines"))


def _adapter(config: ModelConfig) -> Adapter:
    return Adapter(config.name, *read_adapter(source_of(config)))


def _sample(checkpoint: Checkpoint, speech: Prompter | Vocabulary) -> self_check.Sample:
    if isinstance(speech, Vocabulary):
        return self_check.Sample(
            self_check.SAMPLE_TEXT, checkpoint.tokenizer.encode(self_check.SAMPLE_TEXT, add_special_tokens=False), ""
        )
    text = speech.tokenizer.plain(speech.render(Request((Message("user", self_check.SAMPLE_TEXT),))).rendered)
    return self_check.Sample(text, speech.tokenizer.encode(text), speech.syntax.format.trigger)
