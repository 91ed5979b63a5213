"""Each engine is started once per run, with the real model."""

import pytest

from tests.support.processes import gateway
from tests.support.vllm import VLLM, VLLM_ARGS, VLLM_ENV


@pytest.fixture(scope="session", params=["embedded", pytest.param("vllm", marks=pytest.mark.vllm)])
def server(request, tmp_path_factory):
    keys = {"command": VLLM, "args": VLLM_ARGS} if request.param == "vllm" else {}
    env = VLLM_ENV if keys else None
    with gateway(tmp_path_factory.mktemp("real"), env, engine=request.param, context_length=8192, **keys) as process:
        yield process.ready()
