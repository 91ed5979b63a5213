import pytest

from tests.support.processes import gateway, wait_until
from tests.support.vllm import vllm_server


@pytest.mark.vllm
def test_a_vllm_on_another_backend_is_refused(tmp_path):
    with (
        vllm_server(tmp_path, "--structured-outputs-config", '{"backend": "xgrammar"}') as engine,
        gateway(tmp_path, url=engine.url) as server,
    ):
        wait_until(lambda: server.popen.poll() is not None or server.health() == 200, 900)
        assert server.popen.poll() == 1
        assert "--structured-outputs-config" in server.log
