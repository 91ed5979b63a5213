"""Chooses a model's engine from its configuration, and starts it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec

from gateway.config import ModelConfig
from gateway.engines.base import Engine, ModelSpec
from gateway.engines.hardware import has_nvidia_gpu
from gateway.engines.vllm import client, options, process
from gateway.engines.vllm.options import Launch
from gateway.errors import StartupError
from gateway.prompt.checkpoint import Checkpoint
from gateway.prompt.prompter import Prompter
from gateway.types import Message, Request


@asynccontextmanager
async def start(
    config: ModelConfig, everyone: Sequence[ModelConfig], checkpoint: Checkpoint, prompter: Prompter
) -> AsyncIterator[Engine]:
    spec = ModelSpec(config.name, prompter.vocabulary, config.context_length, config.trust_remote_code)
    if config.url:
        async with client.connect(spec, _sample(prompter), str(config.url)) as attached:
            yield attached
    elif _starts_vllm(config):
        launch = launch_of(config)
        managed = [launch_of(other) for other in everyone if _starts_vllm(other)]
        flags = options.flags(launch, managed, checkpoint.config, has_nvidia_gpu())
        async with process.spawn(launch, flags) as child, client.connect(spec, _sample(prompter), child) as engine:
            yield engine
    else:
        if not (find_spec("torch") and find_spec("outlines")):
            raise StartupError("the embedded engine is not installed; install Surecall's `embedded` extra")
        from gateway.engines.embedded.engine import load

        async with load(spec) as local:
            yield local


def launch_of(config: ModelConfig) -> Launch:
    return Launch(
        config.name,
        config.args,
        config.command,
        config.context_length,
        config.gpus or (),
        speculate=config.speculation == "auto",
        trust_remote_code=config.trust_remote_code,
    )


def _starts_vllm(config: ModelConfig) -> bool:
    if config.url or config.engine == "embedded":
        return False
    if config.engine == "vllm" or config.command or config.args or config.gpus:
        return True
    return has_nvidia_gpu() and (process.installed() is not None or not find_spec("outlines"))


def _sample(prompter: Prompter) -> client.Sample:
    rendered = prompter.render(Request((Message("user", client.SAMPLE_TEXT),))).rendered
    text = prompter.tokenizer.plain(rendered)
    return client.Sample(text, prompter.tokenizer.encode(text), prompter.language.format.trigger)
