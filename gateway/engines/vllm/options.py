"""The options and environment that vLLM is started with, by the gateway and by `surecall vllm` alike."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gateway.engines.vllm.plugin.surecall_vllm import DRAFT_VARIABLE, PREFILL_VARIABLE
from gateway.types import KEY_VARIABLE

STRUCTURED_OUTPUTS = json.dumps({"backend": "guidance", "enable_in_reasoning": True})

_MISTRAL = ("mistral", "ministral", "mixtral", "pixtral")
_QWEN3_RERANKER = {
    "architectures": ["Qwen3ForSequenceClassification"],
    "classifier_from_token": ["no", "yes"],
    "is_original_qwen3_reranker": True,
}
"""The settings that make vLLM score by the odds of "yes". Without them it loads Qwen3-Reranker as an embedder."""
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512, sys.maxsize)
"""The LoRA ranks that vLLM takes. It names the fault in a larger one itself."""
_LORAS_A_STEP = 8
_PLUGIN = Path(__file__).with_name("plugin")
_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": _INTERFACE, "NCCL_SOCKET_IFNAME": _INTERFACE}


class Adapter(NamedTuple):
    """A LoRA adapter for vLLM to load."""

    name: str
    folder: str
    rank: int


@dataclass(frozen=True)
class Launch:
    """The operator's settings for one vLLM."""

    model: str
    args: Sequence[str] = ()
    command: str | None = None
    context_length: int | None = None
    gpus: Sequence[int] = ()
    """The GPUs that vLLM may use. With none named, it may use any."""
    speculate: bool = True
    trust_remote_code: bool = False
    revision: str | None = None
    pools: bool = False
    """Whether the model is for embeddings or reranking."""
    reranks: bool = False
    adapters: Sequence[Adapter] = ()

    def option(self, *names: str) -> str | None:
        """Returns the value that `args` give an option, in any of the spellings that vLLM reads, or None."""
        args = [*self.args, *_from_file(_value(self.args, ["--config"]))]
        return _value(args, names)


def _value(args: Sequence[str], names: Sequence[str]) -> str | None:
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        given, equals, value = arg.partition("=")
        given = given.partition(".")[0].replace("_", "-")
        is_long = given.startswith("--") and given != "--"
        if given in names or (is_long and any(name.startswith(given) for name in names)):  # a long one may be cut short
            return value if equals else following
    return None


def _from_file(path: str | None) -> list[str]:
    """Returns the options in vLLM's own YAML file. What is wrong with that file is for vLLM to say."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        if path and isinstance(settings := yaml.safe_load(Path(path).read_bytes()), dict):
            return [f"--{name}={value}" for name, value in settings.items() if value not in (False, None)]
    return []


def flags(launch: Launch, config: Mapping[str, Any]) -> list[str]:
    """Returns vLLM's options for `launch`. The operator's own come last, and so win.

    `config` is the model's `config.json`.
    """
    ours = _pooling(launch, config) if launch.pools else _generating(launch, config)
    if launch.context_length or not launch.pools:
        ours += ["--max-model-len", str(launch.context_length or "auto")]
    if launch.trust_remote_code:
        ours.append("--trust-remote-code")
    if launch.revision:
        ours += ["--revision", launch.revision, "--tokenizer-revision", launch.revision]
    return [*ours, *launch.args]


def _pooling(launch: Launch, config: Mapping[str, Any]) -> list[str]:
    ours = ["--runner", "pooling"]
    if launch.reranks and config.get("architectures") == ["Qwen3ForCausalLM"] and not launch.option("--hf-overrides"):
        ours += ["--hf-overrides", json.dumps(_QWEN3_RERANKER)]
    return ours


def _generating(launch: Launch, config: Mapping[str, Any]) -> list[str]:
    ours = ["--structured-outputs-config", STRUCTURED_OUTPUTS, "--tokenizer-mode", "hf", "--generation-config", "vllm"]
    ours += ["--enable-prefix-caching", "--enable-prompt-tokens-details"]
    if config.get("model_type", "").startswith(_MISTRAL):
        # vLLM prefers Mistral's own files, and would load a vision model as Pixtral, which refuses our tokenizer.
        ours += ["--config-format", "hf", "--load-format", "hf"]
    if "vision_config" in config:
        ours.append("--enable-scale-out")  # the route that takes images beside token ids
    if launch.adapters:
        modules = (json.dumps({"name": adapter.name, "path": adapter.folder}) for adapter in launch.adapters)
        rank = next(rank for rank in _LORA_RANKS if rank >= max(adapter.rank for adapter in launch.adapters))
        ours += ["--enable-lora", "--lora-modules", *modules, "--max-lora-rank", str(rank)]
        ours += ["--max-loras", str(min(len(launch.adapters), _LORAS_A_STEP))]
    return ours


def environment(launch: Launch) -> dict[str, str]:
    """Returns vLLM's environment: the gateway's own without the clients' keys, and with the plug-in on its path."""
    one_machine = (
        launch.option("--nnodes", "-n") in (None, "1")
        and launch.option("--distributed-executor-backend") != "ray"
        and launch.option("--data-parallel-address", "-dpa") is None
    )
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, launch.gpus))} if launch.gpus else {}
    inherited = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    private = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
    plugin = {"PYTHONPATH": os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(_PLUGIN))))}
    plugin["VLLM_USE_RUST_FRONTEND"] = "0"  # the plug-in shows itself in the replies of the Python server
    plugin[DRAFT_VARIABLE] = str(int(launch.speculate and not launch.pools))
    plugin[PREFILL_VARIABLE] = str(int(not launch.pools and launch.option("--long-prefill-token-threshold") is None))
    if (allowed := os.environ.get("VLLM_PLUGINS")) is not None:
        plugin["VLLM_PLUGINS"] = f"{allowed},surecall"
    return (_LOOPBACK if one_machine else {}) | inherited | gpus | private | plugin
