"""Nothing that the gateway does in the background dies or hangs unseen."""

import fcntl
import json
import os
import re
import signal
import socket
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import httpx
import numpy as np
import psutil
import pytest
import yaml

from gateway.config import AuditConfig, Config, KeyConfig, Limits, ModelConfig, TlsConfig
from tests.support import wire
from tests.support.faults import keys, post, stand_in
from tests.support.models import EMBEDDER
from tests.support.processes import GRANITE, ROOT, free_port, gateway, wait_until
from tests.support.tools import FAN, tool

pytestmark = pytest.mark.xdist_group("background")
KEYS = keys(ops={"operator": True}, app={})
RELOADS = "The configuration was"
HASTY_GATEWAY = f"""#!{sys.executable}
import asyncio, os, signal, sys, time
from gateway.cli import app
from gateway.engines.vllm import connection
from gateway.schemas import checker, pool
from gateway.server import listener, reloading
from gateway.service import audit, background, service
from gateway.service.models import reading, registry

reloading._POLL_SECONDS = reloading._QUIET_SECONDS = background.RESTART_SECONDS = 0.02
reloading.READ_SECONDS = audit.WRITE_SECONDS = background._FAILURE_SECONDS = 2
background.STUCK_SECONDS = reading.TURN_SECONDS = 1
connection.ATTACH_PATIENCE, registry._ATTACH_SECONDS = 900, 0.2
pool.HUNG_SECONDS, pool._SLOWDOWN = 0, 1
pool._COMMAND = (sys.executable, "faulty_worker.py")

def fail_once_for_a_file(owner, name, fault):
    original = getattr(owner, name)
    def failing(*arguments):
        if os.path.exists(fault):
            if not os.path.exists("always"):
                os.remove(fault)
            raise ZeroDivisionError
        return original(*arguments)
    setattr(owner, name, failing)

def block_threads():
    while os.path.exists("blocked"):
        time.sleep(0.05)

def on_signal(*_):
    loop = asyncio.get_running_loop()
    loop.call_soon_threadsafe(lambda: [loop.run_in_executor(None, block_threads) for _ in range(32)])
    connection.ATTACH_PATIENCE = 0 if os.path.exists("impatient") else 900
    checker.COMPILE_SECONDS = 1 if os.path.exists("impatient") else 20

fail_once_for_a_file(reloading.Reloader, "_contents", "reloading")
fail_once_for_a_file(service.Service, "apply", "applying")
fail_once_for_a_file(listener.Listener, "_connect", "listener")
signal.signal(signal.SIGUSR1, on_signal)
app()
"""
"""The `surecall` command with short waits, in which a file of the right name makes a part fail."""
FAULTY_WORKER = """
import os, signal
from gateway.schemas import worker

def faulty(job, compile_=worker._compile):
    if "RAISES" in job.schema:
        raise KeyError(job.schema)
    if "OUTGROWS" in job.schema:
        raise MemoryError
    if "CRASHES" in job.schema:
        os.kill(os.getpid(), signal.SIGSEGV)
    if "HANGS" in job.schema:
        signal.pause()
    return (reply for reply in ()) if "UNPICKLABLE" in job.schema else compile_(job)

worker._compile = faulty
worker.main()
"""
"""A schema worker that a word in the schema makes fail."""


@contextmanager
def embedder(dimensions):
    """A stand-in for a vLLM that embeds. Its `texts` are all that it was asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply([{"id": EMBEDDER, "max_model_len": 256}])

        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
            server.texts += texts
            vector = b64encode(np.ones(dimensions, "<f4").tobytes()).decode()
            self.reply([{"index": index, "embedding": vector} for index in range(len(texts))])

        def reply(self, data):
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"data": data}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.texts = []
        server.entry = pooling("embedder", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def pooling(name, url=None, **settings):
    """An entry whose files are quick to read."""
    return {"name": name, "source": EMBEDDER, "task": "embed", **({"url": url} if url else {}), **settings}


@pytest.fixture(scope="module")
def wide():
    with embedder(1024) as engine:
        yield engine


@pytest.fixture(scope="module")
def started(wide, tmp_path_factory):
    """The `url` of one of its models is absent from the start."""
    folder = tmp_path_factory.mktemp("gateway")
    (program := folder / "hasty").write_text(HASTY_GATEWAY)
    program.chmod(0o755)
    (folder / "faulty_worker.py").write_text(FAULTY_WORKER)
    others = [wide.entry, pooling("absent", f"http://127.0.0.1:{free_port()}")]
    env = {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(ROOT)}
    selection = {"model": "embedder", "keep": 2}
    with (
        stand_in(folder) as engine,
        gateway(folder, env, program, {"keys": KEYS}, others, url=engine.url, select_tools=selection) as server,
    ):
        server.folder, server.first = folder, yaml.safe_load(server.config.read_text())
        wait_until(lambda: "Serving on" in server.log or server.popen.poll(), 300)
        with httpx.Client(base_url=server.url, headers={"x-api-key": "ops"}, timeout=60) as server.http:
            yield server


@pytest.fixture
def server(started):
    yield started
    reload(started)
    wait_until(lambda: states(started)[:2] == ["ready", "ready"])


def save(server, text):
    """Replaces the file, and returns the line that the log has on it."""
    before = server.log.count(RELOADS)
    (draft := server.folder / "draft").write_bytes(f"# {before}\n".encode() + text)
    draft.replace(server.config)
    wait_until(lambda: server.log.count(RELOADS) > before)
    return server.log.rpartition(RELOADS)[2]


def reload(server, *added, **settings):
    config = server.first | {"models": [*server.first["models"], *added]} | settings
    return save(server, yaml.safe_dump(config).encode())


def states(server):
    return server.http.get("/health").json()["models"]


def live(server):
    return server.http.get("/health/live").status_code


def metric(server, name):
    return float(re.search(rf"(?m)^surecall_{re.escape(name)} (\S+)", server.http.get("/metrics").text)[1])


def restarts(server, task):
    return metric(server, f'restarts_total{{task="{task}"}}')


def admits(server, key):
    return server.http.get("/v1/models", headers={"x-api-key": key}).status_code == 200


def assert_a_key_can_be_removed(server):
    reload(server, keys=KEYS[:1])
    wait_until(lambda: not admits(server, "app"), 10)
    wait_until(lambda: metric(server, "config_ok") == 1, 10)


@contextmanager
def having(server, *faults):
    """Makes the files that the gateway takes for faults."""
    for fault in faults:
        (server.folder / fault).touch()
    server.popen.send_signal(signal.SIGUSR1)
    try:
        yield
    finally:
        for fault in faults:
            (server.folder / fault).unlink(missing_ok=True)
        server.popen.send_signal(signal.SIGUSR1)


def test_a_url_that_is_absent_at_the_start_holds_up_no_reload(server, wide):
    reload(server, pooling("added", wide.entry["url"]))
    wait_until(lambda: states(server) == ["ready", "ready", "loading", "ready"])
    assert server.log.count("Loading absent") == 1
    reload(server, models=[*server.first["models"][:2], pooling("absent", wide.entry["url"])])
    wait_until(lambda: states(server) == ["ready"] * 3)


def test_a_start_that_hangs_holds_up_neither_its_correction_nor_another_url(server, wide):
    (hangs := server.folder / "hangs").write_text("#!/bin/sh\necho hanging $$\nexec sleep 600\n")
    hangs.chmod(0o755)
    reload(server, pooling("own", command=str(hangs)))
    child = psutil.Process(int(wait_until(lambda: re.search(r"hanging (\d+)", server.log))[1]))
    reload(server, pooling("own", wide.entry["url"]))
    wait_until(lambda: states(server)[-1] == "ready" and not child.is_running())


def test_only_the_absent_engine_is_tried_again_and_a_gguf_is_named(server):
    (server.folder / "file.gguf").write_bytes(b"GGUF\x03\0\0\0\xff")
    (server.folder / "quantized").mkdir()
    (server.folder / "quantized/q4.gguf").touch()
    sources = ["file.gguf", "quantized", "acme/Model-GGUF:Q4_K_M"]
    with having(server, "impatient"):
        reload(server, pooling("away", f"http://127.0.0.1:{free_port()}"), *({"name": name} for name in sources))
        wait_until(lambda: server.log.count("away did not start") >= 3)
    for name in sources:
        assert server.log.count(f"{name} did not start: {name} is in GGUF format") == 1


def test_many_requests_select_among_the_same_new_tools_and_a_new_embedder_embeds_them_anew(server, wide):
    tools = [tool(f"tool_{number}", f"Does job {number}.") for number in range(60)]
    with ThreadPoolExecutor(33) as pool:  # more than the gateway has shared threads on any machine
        assert set(pool.map(lambda _: post(server, "app", tools=tools).status_code, range(33))) == {200}
    assert sum("Does job" in text for text in wide.texts) == 60
    with embedder(8) as narrow:
        before = server.log.count("embedder is ready")
        reload(server, models=[server.first["models"][0], narrow.entry])
        wait_until(lambda: server.log.count("embedder is ready") > before)
        assert post(server, "app", text="Another.", tools=tools).status_code == 200
        assert sum("Does job" in text for text in narrow.texts) == 60
        before = restarts(server, "engine")
    wait_until(lambda: restarts(server, "engine") > before)
    assert live(server) == 200


def test_a_path_in_nobodys_home_is_refused_by_its_line(server):
    assert "audit.path: a path cannot hold" in reload(server, audit={"path": "\ud800"})
    assert re.search(r"line 3: audit.path: ~logs is no user's home", reload(server, audit={"path": "~logs/a.jsonl"}))
    assert metric(server, "config_ok") == 0
    assert_a_key_can_be_removed(server)


def test_an_unforeseen_error_refuses_only_that_reload(server):
    with having(server, "applying"):
        assert "not reloaded: ZeroDivisionError" in reload(server)
    assert metric(server, "config_ok") == 0
    assert_a_key_can_be_removed(server)


def test_a_pipe_in_the_files_place_is_given_up(server):
    os.mkfifo(pipe := server.folder / "pipe")
    pipe.replace(server.config)
    wait_until(lambda: "reading its files took more than 2 s" in server.log)
    assert_a_key_can_be_removed(server)


@pytest.mark.parametrize("task", ["reloading", "listener"])
def test_a_task_that_dies_is_started_again_and_counted(server, task):
    with having(server, task):
        socket.create_connection(("127.0.0.1", server.http.base_url.port)).close()
        wait_until(lambda: f"`{task}` failed" in server.log)
    assert restarts(server, task) == 1
    assert (live(server), server.health()) == (200, 503)
    assert_a_key_can_be_removed(server)


def test_a_task_that_keeps_dying_fails_the_liveness_check(server):
    with having(server, "always", "reloading"):
        wait_until(lambda: live(server) == 503)
    assert "needs a restart: the background task `reloading` keeps failing" in server.log
    wait_until(lambda: live(server) == 200)


def test_stuck_threads_fail_the_liveness_check_and_hold_up_no_reload(server):
    with having(server, "blocked"):
        assert_a_key_can_be_removed(server)
        wait_until(lambda: live(server) == 503)
    wait_until(lambda: live(server) == 200)


def test_a_locked_audit_log_fails_calls_and_holds_up_no_reload(server):
    with (server.folder / "audit.jsonl").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert reload(server, audit={"path": "audit.jsonl"}).startswith(" reloaded")
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(post, server, "app", text="CALL", tools=[FAN])
            wait_until(lambda: "audit log: it is locked" in server.log)
            fcntl.flock(file, fcntl.LOCK_UN)
    assert wire.error("chat", reply.result())["code"] == "audit_failed"
    assert post(server, "app", text="CALL", tools=[FAN]).status_code == 200


@pytest.mark.parametrize(
    ("fault", "status", "cause", "replaced"),
    [
        ("RAISES", 400, "Invalid schema for tool 'odd' at #: the compiler failed on it with KeyError", 0),
        ("UNPICKLABLE", 500, "The schema worker failed with TypeError", 0),
        ("OUTGROWS", 400, "too much memory", 1),
        ("CRASHES", 500, "The schema worker died of signal 11", 1),
        ("HANGS", 500, "The schema worker hung", 1),
    ],
)
def test_a_schema_workers_failure_is_named(server, fault, status, cause, replaced):
    before = restarts(server, "schema_worker")
    with having(server, "impatient") if fault == "HANGS" else nullcontext():
        reply = post(server, "app", tools=[tool("odd", **{fault: {}})])
    assert (reply.status_code, restarts(server, "schema_worker")) == (status, before + replaced)
    assert cause in wire.error("chat", reply)["message"]
    assert fault not in server.log + reply.text
    assert post(server, "app", tools=[tool("new", **{fault.lower(): {}})]).status_code == 200


def test_a_gateway_that_can_start_no_schema_worker_fails_the_liveness_check(server):
    (server.folder / "faulty_worker.py").write_text("raise ImportError")
    try:
        # Each request ends one of the workers that are left.
        crashing = [tool("odd", CRASHES={})]
        wait_until(lambda: "could not be started" in post(server, "app", tools=crashing).text)
        assert live(server) == 503
    finally:
        (server.folder / "faulty_worker.py").write_text(FAULTY_WORKER)
    assert (post(server, "app", tools=[tool("new", later={})]).status_code, live(server)) == (200, 200)


ODD_VALUES = [
    *("~logs/x", "~\0", "a\0b", "x" * 5000, "\ud800", ".", "test-models.yaml", "missing/x", "a,b", "[", "*", "${HOME}"),
    *(0, -1, 1e308, "1e-300", "inf", "9" * 5000, "0001-01-01T00:00+23:59", True, None, [], [[]], {"path": "~logs"}),
]
ODD_LINES = [
    *(b"\xff\xfe", b"\0", b"\t- a", b"---", b"<<: *none", b"? [a]\n: b", b"a: &a [*a]", b'a: "\\UFFFFFFFF"'),
    *(b"a: " + b"[" * 5000, b"a: !!python/name:int", b"%YAML 9." + b"9" * 5000, b"keys:", b"audit: {path: ~logs/x}"),
]
SECTIONS = {None: Config, "limits": Limits, "audit": AuditConfig, "tls": TlsConfig, "keys": KeyConfig}
SECTIONS["models"] = ModelConfig


def mutated(config, random):
    """Returns a file with an odd value or an odd line. A model keeps its `url`, so that no other engine is sought."""
    config = deepcopy(config) | {"limits": {}, "audit": {"path": "audit.jsonl"}}
    if random.random() < 0.3:
        lines = [f"{key}: {json.dumps(value)}".encode() for key, value in config.items()]
        lines.insert(random.randrange(len(lines)), random.choice(ODD_LINES))
        return b"\n".join(lines)
    name = random.choice(list(SECTIONS))
    section = config.setdefault(name, {"certificate": "hasty", "key": "hasty"}) if name else config
    fields = [field for field in SECTIONS[name].model_fields if field not in ("url", "select_tools")]
    (section[-1] if isinstance(section, list) else section)[random.choice(fields)] = random.choice(ODD_VALUES)
    return yaml.safe_dump(config).encode()


def test_after_any_mutation_a_good_file_removes_a_key(server):
    random, before, outcomes = Random(24), restarts(server, "reloading"), set()
    start = len(server.log)
    for number in range(int(os.environ.get("MUTATIONS", 50))):
        guest, last = f"guest-{number}", f"guest-{number - 1}"
        text = mutated(server.first | {"keys": KEYS + keys(**{last: {}})}, random)
        outcomes.add(save(server, text).split()[0])
        reload(server, keys=KEYS + keys(**{guest: {}}))
        wait_until(lambda guest=guest: admits(server, guest), 10)
        assert not admits(server, last), text[:2000]
    assert outcomes == {"reloaded", "not"}
    assert not re.findall(r"not reloaded: .*", server.log[start:])  # each mistake had a message of its own
    assert (live(server), restarts(server, "reloading")) == (200, before)
    wait_until(lambda: post(server, "app", model=GRANITE).status_code == 200)


def test_a_template_that_loops_holds_up_neither_other_models_nor_the_exit(started, wide):
    """It ends the gateway that this module shares, so it comes last."""
    (started.folder / "loops.jinja").write_text("{% for _ in range(99999) %}" * 2 + "{% endfor %}" * 2)
    first, *others = started.first["models"]
    slow = {"name": "slow", "source": GRANITE, "url": first["url"], "chat_template": "loops.jinja"}
    before = started.log.count(f"{GRANITE} is ready")
    reload(
        started, models=[slow, first | {"sampling": {"temperature": 0.1}}, *others, pooling("next", wide.entry["url"])]
    )
    wait_until(lambda: states(started)[-1] == "ready")
    until_slow, named, _ = started.log.partition("slow is slow")
    assert (bool(named), until_slow.count(f"{GRANITE} is ready")) == (True, before + 1)
    started.popen.terminate()
    assert started.popen.wait(30) == 0
