"""Real vLLMs as child processes."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from gateway.engines.hardware import has_nvidia_gpu
from gateway.engines.vllm.options import Launch, environment
from scripts.benchmarks.servers import local_vllm
from tests.support.models import changed_copy
from tests.support.processes import GRANITE, ROOT, SURECALL, Process, free_port

VLLM, VLLM_ARGS, VLLM_ENV = local_vllm(threads=1)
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


def inside_shipped_vllm(program, folder, *args):
    """Runs one of the programs in `inside_vllm` on the CPU, with the release that the image ships. Gives its result."""
    env = environment(Launch("")) | VLLM_ENV | {"TRITON_INTERPRET": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    env["PYTHONPATH"] = f"{ROOT / '.venv-vllm-shipped'}:{env['PYTHONPATH'].split(':')[-1]}"
    env["VLLM_CACHE_ROOT"] = str(folder / "cache")
    env.pop("VLLM_CPU_KVCACHE_SPACE", None)  # a tiny model needs far less
    line = [ROOT / ".venv-vllm/bin/python", Path(__file__).with_name("inside_vllm") / f"{program}.py", folder, *args]
    run = subprocess.run(line, env=env, cwd=folder, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr.partition("nanobind: leaked")[0][-3000:]
    return json.loads(next(line for line in reversed(run.stdout.splitlines()) if line.startswith(("{", "["))))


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
