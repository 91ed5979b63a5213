"""Engines turn token ids, a grammar and sampling settings into token ids."""

import shutil
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from importlib.util import find_spec

from gateway.checkpoint import Checkpoint
from gateway.config import ModelConfig
from gateway.engines import vllm, vllm_process
from gateway.engines.base import Engine
from gateway.errors import StartupError
from gateway.prompt import Prompter


@asynccontextmanager
async def start(
    config: ModelConfig, everyone: Sequence[ModelConfig], checkpoint: Checkpoint, prompter: Prompter
) -> AsyncIterator[Engine]:
    if config.url:
        async with vllm.connect(config, prompter, None) as attached:
            yield attached
    elif starts_vllm(config):
        managed = [other for other in everyone if starts_vllm(other)]
        flags = vllm_process.flags(config, managed, checkpoint.recurrent, has_nvidia_gpu())
        async with vllm_process.launch(config, flags) as child, vllm.connect(config, prompter, child) as engine:
            yield engine
    else:
        if not (find_spec("torch") and find_spec("outlines")):
            raise StartupError("the embedded engine is not installed; install Surecall's `embedded` extra")
        from gateway.engines import embedded

        async with embedded.load(config, prompter.vocabulary) as local:
            yield local


def starts_vllm(config: ModelConfig) -> bool:
    if config.url or config.engine == "embedded":
        return False
    if config.engine == "vllm" or config.command or config.args or config.gpus:
        return True
    return has_nvidia_gpu() and (vllm_process.installed() is not None or not find_spec("outlines"))


@cache
def has_nvidia_gpu() -> bool:
    smi = shutil.which("nvidia-smi")
    return smi is not None and b"GPU" in subprocess.run([smi, "-L"], capture_output=True, check=False).stdout
