"""Long runs with the real model: long histories, a coding agent, and engines that fail."""

import asyncio
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import httpx
import openai
import psutil
import pytest

from gateway.config import Config
from gateway.engines.base import Job
from gateway.errors import EngineUnavailable
from gateway.service.models.registry import ModelRegistry
from gateway.types import Sampling
from tests.support import wire
from tests.support.processes import GRANITE, ROOT, Process, free_port, gateway, wait_until
from tests.support.tools import FAN, named, tool, user
from tests.support.vllm import VLLM, VLLM_ARGS, VLLM_ENV, vllm_server

pytestmark = pytest.mark.slow
TOOLS = ROOT / ".venv-tools"


@pytest.fixture
def managed(tmp_path_factory):
    options = {"command": VLLM, "args": VLLM_ARGS, "context_length": 16384}
    with gateway(tmp_path_factory.mktemp("managed"), VLLM_ENV, **options) as server:
        yield server.ready()


@pytest.fixture(scope="module")
def running_vllm(tmp_path_factory):
    with vllm_server(tmp_path_factory.mktemp("vllm")) as engine:
        yield engine.ready()


@pytest.fixture(scope="module")
def fitting(tmp_path_factory, running_vllm):
    with gateway(tmp_path_factory.mktemp("fit"), url=running_vllm.url, fit_context=True, context_length=8192) as server:
        yield server.ready()


def loop(server, api, turns, result):
    """A loop of real calls, each answered with `result`, then the model's reply."""
    read = tool("read", "Read the log.")
    body = wire.body(
        api, "Read the log, then tell me the code at its end.", [read], max_tokens=30, max_output_tokens=30
    )
    forced, omitted = wire.body(api, force="read")["tool_choice"], []
    for number in range(turns + 1):
        choice = {"tool_choice": forced} if number < turns else {}
        response = httpx.post(server.url + wire.PATHS[api], json=body | choice, timeout=600)
        reply = wire.whole(api, response).model_dump_json()
        omitted.append(response.headers.get("x-surecall-omitted"))
        assert number == turns or "call_" in reply
        wire.history(api, body).extend(wire.exchange(api, f"c{number}", "read", {}, result))
    return omitted


@pytest.mark.vllm
@pytest.mark.parametrize(("turns", "words", "omitted"), [(1, 210_000, "results=1"), (100, 60, "messages=")])
def test_loops_that_outgrow_the_context_finish(fitting, turns, words, omitted):
    with ThreadPoolExecutor() as pool:
        for headers in pool.map(lambda api: loop(fitting, api, turns, "line " * words + "code 4711"), wire.PATHS):
            assert omitted in headers[-1]


@pytest.mark.vllm
def test_codex_completes_a_turn(managed, tmp_path):
    home, folder = tmp_path / "home", tmp_path / "empty"
    settings = re.search(r"```toml\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)[1]
    for made in (home, folder):
        made.mkdir()
    (home / "config.toml").write_text(settings.replace("http://127.0.0.1:8000", managed.url))
    line = [TOOLS / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", "--json", "Say hello. Use no tools."]
    env = os.environ | {"CODEX_HOME": str(home), "SURECALL_API_KEY": "unused"}
    printed = subprocess.check_output(line, cwd=folder, env=env, stdin=subprocess.DEVNULL, text=True, timeout=1500)
    assert '"turn.completed"' in printed
    assert set(re.findall(r"(?:GET|POST) \S+ (.*?) in ", managed.log)) == {"200"}


def set_fan(server):
    try:
        options = {"tools": [FAN], "tool_choice": named("set_fan"), "stream": True}
        chunks = server.client().chat.completions.create(model="gpt-4o", messages=user("Fan to 2."), **options)
        return next(c.function.arguments for chunk in list(chunks) for c in chunk.choices[0].delta.tool_calls or ())
    except openai.APIError as error:
        assert error.code in ("engine_unavailable", "engine_error")  # noqa: PT017
        return None


def kill_tree(pid):
    process = psutil.Process(pid)
    for member in [*process.children(recursive=True), process]:
        member.kill()


@pytest.mark.vllm
def test_a_managed_vllm_killed_mid_stream_comes_back(managed):
    stream = managed.client().chat.completions.create(model="gpt-4o", messages=user("Write a long story."), stream=True)
    next(stream)
    children = psutil.Process(managed.popen.pid).children(recursive=True)
    next(child for child in children if "EngineCore" in " ".join(child.cmdline())).kill()
    with pytest.raises(openai.APIError, match=r"vLLM|engine"):
        list(stream)
    wait_until(lambda: managed.health() == 503)
    assert set_fan(managed.ready()) == '{"speed": 2}'


@pytest.mark.vllm
def test_service_goes_on_when_one_of_two_routed_engines_is_killed(tmp_path, running_vllm):
    port = free_port()
    line = [TOOLS / "bin/vllm-router", "--host", "127.0.0.1", "--port", str(port), "--policy", "round_robin"]
    line += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    with (
        vllm_server(tmp_path) as doomed,
        Process([*line, "--worker-urls", running_vllm.url, doomed.ready().url], tmp_path, port) as router,
        gateway(tmp_path, url=router.ready().url, context_length=8192) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        server.ready()
        load = [pool.submit(lambda: time.sleep(0.3) or set_fan(server)) for _ in range(64)]
        load[10].result()
        kill_tree(doomed.popen.pid)
        outcomes = [future.result() for future in load]
    assert set(outcomes) <= {'{"speed": 2}', None}
    assert set(outcomes[-16:]) == {'{"speed": 2}'}


def test_the_embedded_engine_comes_back_after_its_thread_fails(monkeypatch):
    async def tokens(model):
        return [step async for step in model.engine.generate(Job([0], 'start: "a"', 2, Sampling()))]

    async def run():
        async with AsyncExitStack() as stack:
            models = ModelRegistry(Config(models=[{"name": GRANITE, "engine": "embedded", "context_length": 1024}]))
            await models.start(stack)
            model = models.get(GRANITE)
            with monkeypatch.context() as patch:
                patch.setattr("gateway.engines.embedded.sampler.BatchSampler.__call__", None)
                with pytest.raises(EngineUnavailable):
                    await tokens(model)
            for up in (False, True):
                await asyncio.to_thread(wait_until, lambda up=up: model.engine.up == up, 120)
            return await tokens(model)

    assert asyncio.run(run())[-1].finish == "stop"
