"""Real vLLMs as child processes."""

import json
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from gateway.engines.hardware import has_nvidia_gpu
from scripts.benchmarks.servers import local_vllm
from tests.support.models import changed_copy
from tests.support.processes import GRANITE, SURECALL, Process, free_port

VLLM, VLLM_ARGS, VLLM_ENV = local_vllm()
if has_nvidia_gpu():
    VLLM_ARGS += ["--gpu-memory-utilization", "0.25"]


@contextmanager
def vllm_server(folder, *args, model=GRANITE, env=None):
    """`surecall vllm`, not yet ready."""
    port = free_port()
    line = [SURECALL, "vllm", model, "--port", str(port), "--max-model-len", "8192", *VLLM_ARGS, *args]
    with Process(line, folder, port, VLLM_ENV | (env or {})) as engine:
        engine.model = model
        yield engine


def with_another_eos(folder):
    """The test model, whose files name an EOS that it never writes. Only its template shows how it ends a turn.

    Like Gemma 3 1B, it also has a token that its weights lack.
    """
    source, token = Path(snapshot_download(GRANITE)), "<|fim_pad|>"
    added = json.loads((source / "tokenizer.json").read_text())["added_tokens"]
    id_ = next(entry["id"] for entry in added if entry["content"] == token)
    changes = {name: {"eos_token_id": id_} for name in ("config.json", "generation_config.json")}
    changes |= {name: {"eos_token": token} for name in ("tokenizer_config.json", "special_tokens_map.json")}
    beyond = added[-1] | {"id": json.loads((source / "config.json").read_text())["vocab_size"], "content": "<|beyond|>"}
    return changed_copy(GRANITE, folder, changes | {"tokenizer.json": {"added_tokens": [*added, beyond]}})
