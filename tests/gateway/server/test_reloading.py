"""A gateway process that is reloaded, crowded and left with part of its replicas."""

import json
import signal
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest
import trustme
import yaml

from tests.support import wire
from tests.support.faults import command, keys, post, stand_in, state
from tests.support.processes import GRANITE, SURECALL, free_port, gateway, wait_until
from tests.support.tools import FAN, tool

pytestmark = pytest.mark.xdist_group("reloading")
KEYS = keys(ops={"operator": True}, app={})
RELOADS = "The configuration was"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with stand_in(tmp_path_factory.mktemp("engine")) as engine:
        yield engine


@pytest.fixture(scope="module")
def started(engine, tmp_path_factory):
    """It may open 256 files, and logs JSON."""
    folder = tmp_path_factory.mktemp("gateway")
    (limited := folder / "limited").write_text(f'#!/bin/sh\nulimit -n 256\nexec "{SURECALL}" "$@"\n')
    limited.chmod(0o755)
    with gateway(folder, {"SURECALL_LOG_FORMAT": "json"}, limited, {"keys": KEYS}, url=engine.url) as server:
        server.first = yaml.safe_load(server.config.read_text())
        yield server.ready()


@pytest.fixture
def server(started):
    yield started
    if yaml.safe_load(started.config.read_text()) != started.first:
        reload(started)


def reload(server, hang_up=True, **settings):
    before = server.log.count(RELOADS)
    server.config.write_text(yaml.safe_dump(server.first | settings))
    if hang_up:
        server.popen.send_signal(signal.SIGHUP)
    wait_until(lambda: server.log.count(RELOADS) > before)


def metrics(server, key):
    return httpx.get(f"{server.url}/metrics", headers={"x-api-key": key}).text


def test_twenty_reloads_drop_no_request_and_a_removed_key_stops(server):
    done = threading.Event()

    def load(api):
        replies = []
        while not done.is_set():
            replies.append(post(server, "app", api, "CALL SLOW", tools=[FAN], stream=len(replies) % 2 == 0))
        return replies

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, api) for api in wire.PATHS]
        try:
            for number in range(20):
                reload(server, keys=KEYS + keys(**{f"guest-{number}": {}}), limits={"queue": 100 + number})
                assert post(server, f"guest-{number}").status_code == 200
                assert post(server, f"guest-{number - 1}").status_code == 401
        finally:
            done.set()
    replies = [reply for finished in loads for reply in finished.result()]
    assert len(replies) > 20
    assert {(reply.status_code, "set_fan" in reply.text, '"error": {' in reply.text) for reply in replies} == {
        (200, True, False)
    }


def test_a_revoked_key_loses_its_stream_and_no_keys_means_no_access(server, engine):
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(post, server, "app", text="ENDLESS", stream=True)
        wait_until(lambda: state(engine)["running"])
        reload(server, hang_up=False, keys=[])
        assert "revoked" in wire.error("chat", stream.result())["message"]
    assert {post(server, key).status_code for key in ("app", "ops", "")} == {401}


def test_a_mistake_changes_nothing_and_is_reported(server):
    reload(server, keys=keys(ops={"operator": True}, new={"deny_tools": "shell delete_*"}))
    assert (post(server, "app").status_code, post(server, "new").status_code) == (200, 401)
    last = json.loads(next(line for line in reversed(server.log.splitlines()) if RELOADS in line))
    assert last["level"].lower() == "error"
    assert "line " in last["message"]
    assert "surecall_config_ok 0" in metrics(server, "ops")
    reload(server)
    assert "surecall_config_ok 1" in metrics(server, "ops")


def test_a_list_typed_with_commas_denies_each_entry(server):
    reload(server, keys=keys(app={"deny_tools": "shell, set_*"}))
    for name in ("shell", "set_fan"):
        assert post(server, "app", tools=[tool(name, "Acts.")], force=name).status_code == 403


def test_only_an_operator_sees_other_keys_figures(server):
    post(server, "ops")
    post(server, "app")
    assert 'key="app"' in metrics(server, "ops")
    assert 'key="app"' in metrics(server, "app")
    assert "ops" not in metrics(server, "app")
    assert "surecall_first_token_seconds_count" in metrics(server, "ops")


def test_each_choice_counts_against_max_concurrent(server):
    reload(server, keys=keys(app={"max_concurrent": 3}))
    assert [post(server, "app", n=n).status_code for n in (3, 4, 128, 3)] == [200, 400, 400, 200]


def test_a_logit_bias_that_would_end_vllm_does_not_reach_it(server, engine):
    assert post(server, "app", logit_bias=dict.fromkeys(map(str, range(1024)), 1)).status_code == 200
    refused = post(server, "app", logit_bias=dict.fromkeys(map(str, range(1025)), 1))
    assert (refused.status_code, wire.error("chat", refused)["param"]) == (400, "logit_bias")
    assert len(state(engine)["last"]["logit_bias"]) == 1024


def test_idle_connections_leave_room_for_requests_and_the_engine(server):
    address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
    with ExitStack() as idle:
        for _ in range(400):
            idle.enter_context(socket.create_connection(address))
        assert (server.health(), post(server, "app").status_code) == (200, 200)
        assert psutil.Process(server.popen.pid).num_fds() < 200
    assert "Too many open files" not in server.log


def test_a_router_that_lost_one_replica_still_serves(server, engine):
    state(engine, replicas="some")
    until = time.monotonic() + 4  # several health checks
    while time.monotonic() < until:
        assert (server.health(), post(server, "app", text="SLOW").status_code) == (200, 200)
    state(engine, replicas="none")
    wait_until(lambda: server.health() == 503)
    assert [httpx.get(f"{server.url}/health/{probe}").status_code for probe in ("live", "ready")] == [200, 503]
    state(engine, replicas="all")
    server.ready()


def test_a_new_model_starts_and_a_removed_one_drains(server, tmp_path):
    starts = server.log.count(f"Loading {GRANITE}")
    added = {"name": "added", "source": GRANITE, "command": command(tmp_path)}
    broken = {"name": "broken", "source": str(tmp_path / "missing")}
    reload(server, models=[*server.first["models"], added, broken])
    wait_until(lambda: "broken did not start" in server.log and "added is ready" in server.log)
    assert (server.health(), httpx.get(f"{server.url}/health/ready").status_code) == (503, 200)
    (engine,) = (child for child in psutil.Process(server.popen.pid).children() if "--uds" in child.cmdline())
    body = wire.body("chat", "ENDLESS", model="added", stream=True, max_tokens=200)
    with httpx.stream("POST", server.url + wire.PATHS["chat"], json=body, headers={"x-api-key": "app"}) as stream:
        reload(server)
        assert post(server, "app", model="added").status_code == 404
        assert stream.read().count(b"three") > 60
        assert stream.text.endswith("[DONE]\n\n")
        assert '"error"' not in stream.text
    wait_until(lambda: not engine.is_running())
    assert server.log.count(f"Loading {GRANITE}") == starts


def test_a_renewed_certificate_is_used(engine, tmp_path):
    def issue():
        (authority := trustme.CA()).configure_trust(context := ssl.create_default_context())
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
        return context

    trusted = issue()
    with gateway(tmp_path, settings={"tls": {"certificate": "both.pem", "key": "both.pem"}}, url=engine.url) as server:
        wait_until(lambda: "Serving on" in server.log, 300)
        url = server.url.replace("http", "https") + "/health"
        assert httpx.get(url, verify=trusted).status_code == 200
        trusted = issue()
        wait_until(lambda: RELOADS in server.log)
        assert httpx.get(url, verify=trusted).status_code == 200


def test_an_engine_that_is_away_holds_up_neither_other_models_nor_a_correction(server, engine):
    away = {"name": "second", "source": GRANITE, "url": f"http://127.0.0.1:{free_port()}"}
    there = {"name": "third", "source": GRANITE, "url": engine.url}
    reload(server, models=[away, there, *server.first["models"]])
    wait_until(lambda: post(server, "app", model="third").status_code == 200)
    assert post(server, "app", model="second").status_code == 503
    reload(server, models=[away | {"url": engine.url}, there, *server.first["models"]])
    assert post(server.ready(), "app", model="second").status_code == 200
