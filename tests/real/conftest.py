"""Each engine is started once per run, with the real model."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from gateway.engines import has_nvidia_gpu
from gateway.engines.vllm_process import STRUCTURED_OUTPUTS
from tests.processes import GRANITE, ROOT, Process, free_port, gateway

VLLM_ENV = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
if has_nvidia_gpu():
    VLLM, VLLM_ARGS = shutil.which("vllm", path=Path(sys.executable).parent), ["--gpu-memory-utilization", "0.3"]
else:
    cpu = Path("/proc/cpuinfo")
    native = cpu.exists() and any(flag in cpu.read_text() for flag in ("avx512_bf16", "amx_bf16"))
    VLLM, VLLM_ARGS = (
        str(ROOT / ".venv-vllm/bin/vllm"),
        ["--enforce-eager", "--dtype", "bfloat16" if native else "float32"],
    )
    VLLM_ENV |= {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}


@contextmanager
def vllm_server(folder, *args):
    port = free_port()
    line = [VLLM, "serve", GRANITE, "--host", "127.0.0.1", "--port", str(port), "--max-model-len", "8192"]
    with Process([*line, *VLLM_ARGS, *args], folder, port, VLLM_ENV) as engine:
        yield engine


@pytest.fixture(scope="session", params=["embedded", pytest.param("vllm", marks=pytest.mark.vllm)])
def server(request, tmp_path_factory):
    keys = {"command": VLLM, "args": VLLM_ARGS} if request.param == "vllm" else {}
    env = VLLM_ENV if keys else None
    with gateway(tmp_path_factory.mktemp("real"), env, engine=request.param, context_length=8192, **keys) as process:
        yield process.ready()


@pytest.fixture(scope="session")
def running_vllm(tmp_path_factory):
    with vllm_server(tmp_path_factory.mktemp("vllm"), "--structured-outputs-config", STRUCTURED_OUTPUTS) as engine:
        yield engine.ready()
