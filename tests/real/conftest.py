"""Each engine is started once per run, with the real model."""

from contextlib import contextmanager

import pytest

from gateway.engines import has_nvidia_gpu
from gateway.engines.vllm_process import STRUCTURED_OUTPUTS
from scripts.benchmarks.servers import local_vllm
from tests.processes import GRANITE, Process, free_port, gateway

VLLM, VLLM_ARGS, VLLM_ENV = local_vllm()
VLLM_ARGS += ["--gpu-memory-utilization", "0.25"] * has_nvidia_gpu()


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
