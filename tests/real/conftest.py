"""Each engine is started once per run, with the real model."""

from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from tests.support.processes import gateway
from tests.support.vllm import VLLM, VLLM_ARGS, VLLM_ENV

_RESULT = pytest.StashKey[Future]()


@pytest.fixture(scope="session", params=["embedded", pytest.param("vllm", marks=pytest.mark.vllm)])
def server(request, tmp_path_factory):
    keys = {"command": VLLM, "args": VLLM_ARGS} if request.param == "vllm" else {}
    env = VLLM_ENV if keys else None
    with gateway(tmp_path_factory.mktemp("real"), env, engine=request.param, context_length=8192, **keys) as process:
        yield process.ready()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """The first test marked `batched` runs all such tests of its engine at once. Each reports its own result."""
    if not pyfuncitem.get_closest_marker("batched"):
        return None
    if _RESULT not in pyfuncitem.stash:
        engine, server = pyfuncitem.callspec.params["server"], pyfuncitem.funcargs["server"]
        marked = [item for item in pyfuncitem.session.items if item.get_closest_marker("batched")]
        with ThreadPoolExecutor(len(marked)) as pool:
            for item in marked:
                if item.callspec.params["server"] == engine:
                    item.stash[_RESULT] = pool.submit(item.function, **item.callspec.params | {"server": server})
    pyfuncitem.stash[_RESULT].result()
    return True
