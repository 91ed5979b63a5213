"""The programs in the docs, run as they stand."""

import re
import subprocess
import sys

import pytest

from tests.processes import ROOT, gateway, wait_until
from tests.real.conftest import vllm_server


def run(page, server, typed=""):
    program = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
    line = [sys.executable, "-c", program.replace("http://127.0.0.1:8000", server.url)]
    return subprocess.check_output(line, input=typed, text=True)


def check_readme(server):
    _, english, chinese = run("README.md", server).split("get_weather ")
    assert english.startswith("{'city': 'Oslo'}")
    assert re.match(r"\{'city': '(杭州|Hangzhou)'\}", chinese)
    assert "24" in english
    assert "24" in chinese


def test_readme(server):
    check_readme(server)


@pytest.mark.vllm
def test_readme_on_an_attached_vllm(tmp_path, running_vllm):
    with gateway(tmp_path, url=running_vllm.url) as server:
        check_readme(server.ready())


@pytest.mark.vllm
def test_a_vllm_on_another_backend_is_refused(tmp_path):
    with (
        vllm_server(tmp_path, "--structured-outputs-config", '{"backend": "xgrammar"}') as engine,
        gateway(tmp_path, url=engine.url) as server,
    ):
        wait_until(lambda: server.popen.poll() is not None or server.health() == 200, 900)
        assert server.popen.poll() == 1
        assert "--structured-outputs-config" in server.log


def test_tool_loop(server):
    printed = run("docs/tool-loop.md", server, typed="n\n" * 64)
    for expected in ("get_weather {'city': 'Paris'", "get_weather {'city': 'Rome'", "delete_file {'error'"):
        assert expected in printed
