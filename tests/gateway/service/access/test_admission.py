"""What a request holds while it runs: how keys share that, and how it is freed however the request ends."""

import asyncio
import json
import logging
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

import httpx
import pytest
import redis

from gateway.api import APIS
from gateway.logs import request_id
from gateway.server import playground, status
from gateway.server.reference import examples
from gateway.server.reference.operations import OPERATIONS
from tests.support import wire
from tests.support.faults import post
from tests.support.processes import Process, free_port, wait_until
from tests.support.programs import program
from tests.support.sharing import DAY, QUEUE, gateway


@pytest.fixture(scope="module")
def alone():
    with gateway() as server:
        yield server


@pytest.fixture(scope="module")
def with_valkey(tmp_path_factory):
    port = free_port()
    command = [program("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with Process(command, tmp_path_factory.mktemp("valkey"), port) as valkey, redis.Redis("127.0.0.1", port) as client:
        wait_until(lambda: "Ready to accept" in valkey.log)
        with gateway(state_url=f"valkey://127.0.0.1:{port}") as server:
            server.valkey, server.redis = valkey, client
            yield server


@pytest.fixture
def logged(caplog):
    """The id and the fields of each request's log line."""
    lines = []

    def note(record):
        lines.append({"id": request_id.get(), **record.fields})
        return False

    caplog.set_level("DEBUG", "gateway.server.gate")  # the level of the playground's polls
    logging.getLogger("gateway.server.gate").addFilter(note)
    yield lines
    logging.getLogger("gateway.server.gate").removeFilter(note)


def on_loop(server, function):
    async def run():
        return function()

    return asyncio.run_coroutine_threadsafe(run(), server.loop).result()


def revoke(server, name):
    """Reloads the configuration without a key, and then with it again."""
    config = server.service.config
    without = config.model_copy(update={"keys": [key for key in config.keys if key.name != name]})
    on_loop(server, lambda: (server.service.apply(without), server.service.apply(config)))


def held(server):
    """Returns all that requests hold at the moment, by kind."""
    service = server.service
    counts = {
        "slots": sum(map(abs, service.in_flight.values())),
        "requests": len(service._running),
        "models": sum(service.models._users.values()),
        "jobs": server.running,
        "tickets": sum(len(model.engine._queue._queued) for model in service.models.loaded.values()),
    }
    if server.redis:
        counts["leases"] = len(server.redis.keys("surecall:running/*"))
        counts["connections"] = len(service.valkey.redis.connection_pool._in_use_connections)
    return {kind: count for kind, count in counts.items() if count}


def wait_until_free(server):
    """Waits for less long than a lease takes to lapse by itself."""
    with suppress(AssertionError):
        wait_until(lambda: not on_loop(server, lambda: held(server)), 8)
        return
    assert on_loop(server, lambda: held(server)) == {}


def tokens_used(server, key):
    reply = server.http.post("/v1/messages/count_tokens", json=wire.body("messages"), headers={"x-api-key": key})
    return DAY - int(reply.headers["x-ratelimit-remaining-tokens"])


@pytest.mark.parametrize(("limit", "share"), [("model", QUEUE), ("server", 12)])
def test_a_key_that_fills_a_limit_leaves_room_for_the_others(alone, monkeypatch, limit, share):
    if limit == "server":
        monkeypatch.setattr(alone.service, "max_turns", 16)
    go_on = threading.Event()

    def script(prompt):
        return ["Well", 30.0] if "Wait." in prompt else "Fine."

    def flood():
        body = wire.body("chat", "Wait.", n=4, stream=True)
        with alone.http.stream("POST", wire.PATHS["chat"], json=body, headers={"x-api-key": "flood"}):
            go_on.wait(60)

    alone.say(script)
    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        stack.callback(go_on.set)
        for _ in range(share // 4):
            pool.submit(flood)
        wait_until(lambda: alone.running == share)
        refused = post(alone, "flood")
        assert (refused.status_code, f"The {limit} " in refused.text) == (429, True)
        assert [post(alone, key, n=2).status_code for key in ("person", "third")] == [200, 200]
    wait_until_free(alone)


@pytest.mark.parametrize(
    ("key", "path", "body", "limit"),
    [
        ("two", wire.PATHS["chat"], wire.body("chat", n=3), "key 'two' takes at most 2"),
        (
            "two",
            "/v1beta/models/gpt-4o:generateContent",
            wire.body("gemini", generationConfig={"candidateCount": 3}),
            "key 'two' takes at most 2",
        ),
        ("person", wire.PATHS["chat"], wire.body("chat", n=QUEUE + 1), f"takes at most {QUEUE}"),
        ("person", "/v1/completions", {"model": "gpt-4o", "prompt": ["a"] * 9, "n": 2}, f"takes at most {QUEUE}"),
    ],
)
def test_a_request_that_can_never_fit_is_not_told_to_try_again(alone, key, path, body, limit):
    refused = alone.http.post(path, json=body, headers={"x-api-key": key})
    assert (refused.status_code, limit in refused.text, "retry-after" in refused.headers) == (400, True, False)


@pytest.mark.parametrize(("method", "reader"), [("GET", "body"), ("POST", "get")])
def test_a_key_that_is_revoked_while_the_store_is_read_gets_nothing(alone, monkeypatch, method, reader):
    alone.say("Fine.")
    stored, reading = post(alone, "doomed", "responses").json()["id"], threading.Event()
    read = getattr(alone.service.store, reader)

    async def slow_read(*arguments):
        reading.set()
        with suppress(asyncio.CancelledError):  # as a library may
            await asyncio.sleep(5)
        return await read(*arguments)

    monkeypatch.setattr(alone.service.store, reader, slow_read)
    with ThreadPoolExecutor() as pool:
        if method == "GET":
            reply = pool.submit(alone.http.get, f"/v1/responses/{stored}", headers={"x-api-key": "doomed"})
        else:
            reply = pool.submit(post, alone, "doomed", "responses", previous_response_id=stored)
        assert reading.wait(10)
        revoke(alone, "doomed")
    assert (reply.result().status_code, "revoked" in reply.result().text, len(alone.jobs)) == (401, True, 1)


@contextmanager
def paused(server, how):
    """Pauses Valkey. A stopped process runs what it was sent once it goes on, and `CLIENT PAUSE` drops that."""
    with ExitStack() as stack:
        stack.enter_context(patch("gateway.service.storage.valkey._TIMEOUT_SECONDS", 0.2))
        if how == "stopped":
            server.valkey.popen.send_signal(signal.SIGSTOP)
            stack.callback(server.valkey.popen.send_signal, signal.SIGCONT)
        else:
            server.redis.client_pause(60_000, all=False)
            stack.callback(server.redis.client_unpause)
        yield


@pytest.mark.parametrize("how", ["stopped", "writes paused"])
@pytest.mark.parametrize("leaves", [False, True], ids=["stays", "leaves"])
def test_a_request_that_ends_while_valkey_pauses_counts_once(with_valkey, logged, how, leaves):
    server, headers = with_valkey, {"x-api-key": "paused"}
    server.say("Fine.")
    before, cost = tokens_used(server, "paused"), post(server, "person").json()["usage"]["total_tokens"]
    server.say(["Fine.", go_on := threading.Event()])
    logged.clear()
    with server.http.stream("POST", wire.PATHS["chat"], json=wire.body("chat", stream=True), headers=headers) as reply:
        lines = reply.iter_lines()
        next(line for line in lines if '"."' in line)
        with paused(server, how):
            go_on.set()
            wait_until(lambda: not server.running)
            reply.close() if leaves else list(lines)
            wait_until(lambda: logged)
    wait_until_free(server)
    assert [line["key"] for line in logged] == ["paused"]
    wait_until(lambda: int(server.redis.get("surecall:tokens/paused") or 0) > before, 5)  # with no further request
    assert tokens_used(server, "paused") == before + cost


@pytest.mark.parametrize("how", ["stopped", "writes paused"])
@pytest.mark.parametrize("leaves", [False, True], ids=["stays", "leaves"])
def test_a_request_that_valkey_admits_too_late_keeps_no_place(with_valkey, logged, how, leaves):
    tokens_used(with_valkey, "paused")  # so that a connection is open
    logged.clear()
    with paused(with_valkey, how):
        with suppress(httpx.ReadTimeout):
            body, headers = wire.body("chat"), {"x-api-key": "paused"}
            with_valkey.http.post(
                wire.PATHS["chat"], json=body, headers=headers, timeout=httpx.Timeout(60, read=0.02 if leaves else 60)
            )
        wait_until(lambda: logged)
    assert [line["status"] for line in logged] in ([[499], [503]] if leaves else [[503]])
    wait_until(lambda: not with_valkey.service.leases._backlog._writes, 5)
    wait_until_free(with_valkey)


def every_request(stored, spare):
    """Returns the method, path and body of a request to each route that needs a key, and of each stream."""
    found = []
    for router in (*(api.router for api in APIS), status.router, playground.router):
        for route in router.routes:
            if (operation := OPERATIONS.get(route.endpoint)) and not route.path.startswith("/health"):
                (method,) = route.methods
                response_id = spare if method == "DELETE" else stored
                path = route.path_format.format(model="gpt-4o", name="gpt-4o", response_id=response_id)
                body = operation.example or (operation.request and examples.BY_MODEL[operation.request.__name__])
                found.append((method, path, body))
                if operation.event and "model" in body:
                    found.append((method, path, body | {"stream": True}))
    found.append(("POST", wire.PATHS["chat"], wire.body("chat", n=3, stream=True)))
    return [*found, ("POST", wire.PATHS["responses"], wire.body("responses", previous_response_id=stored))]


async def send_and_cancel(server, chance, method, path, body):
    """Sends a request, and ends it in a random way at a random point. The longest delays let it finish."""
    how = chance.choices(["upload", "hang-up", "revocation"], [1, 6, 1])[0]
    key, content = "doomed" if how == "revocation" else "steady", json.dumps(body).encode() if body else b""
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nx-api-key: {key}\r\n"
    sent = content[: chance.randint(0, len(content))] if how == "upload" else content
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(server.url).port)
    writer.write(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + sent)
    with suppress(TimeoutError):
        async with asyncio.timeout(10 ** chance.uniform(-4, -1)):
            await reader.read()
    if how == "revocation":
        await asyncio.to_thread(revoke, server, key)
        await reader.read()
    writer.close()
    await writer.wait_closed()


@pytest.mark.parametrize("state", ["alone", "with_valkey"])
def test_requests_that_are_cancelled_at_random_count_once_and_hold_nothing(request, state, logged, monkeypatch, caplog):
    server, chance, charges = request.getfixturevalue(state), random.Random(24), []
    server.say([0.002, "One", 0.002, " two", 0.002, " three."])
    requests = every_request(*(post(server, "steady", "responses").json()["id"] for _ in range(2)))
    spend, metrics = server.service.quotas.spend, server.service.metrics

    async def watched_spend(key, tokens):
        charges.append((request_id.get(), tokens))
        await spend(key, tokens)

    def counted():
        samples = metrics.requests.collect()[0].samples
        return sum(sample.value for sample in samples if sample.name.endswith("_total"))

    def used():
        return tokens_used(server, "steady") + tokens_used(server, "doomed")

    async def client(seed):
        own = random.Random(seed)
        for one in own.sample(requests * 3, len(requests) * 3):
            await send_and_cancel(server, own, *one)

    async def clients():
        await asyncio.gather(*(client(chance.random()) for _ in range(4)))

    for method, path, body in requests:  # so that no request below waits for a grammar to be compiled
        if method == "POST":
            assert server.http.post(path, json=body, headers={"x-api-key": "steady"}).status_code == 200, path
    used_before, counted_before = used(), counted()
    tasks, sent = on_loop(server, lambda: len(asyncio.all_tasks())), len(requests) * 12
    monkeypatch.setattr(server.service.quotas, "spend", watched_spend)
    logged.clear()
    asyncio.run(clients())
    wait_until(lambda: len(logged) >= sent, 10)
    wait_until_free(server)
    wait_until(lambda: on_loop(server, lambda: len(asyncio.all_tasks())) <= tasks, 10)
    assert len(logged) == len({line["id"] for line in logged}) == counted() - counted_before == sent
    assert len(charges) == len(dict(charges))
    assert used() - used_before == sum(tokens for _, tokens in charges) > 0
    statuses = Counter(line["status"] for line in logged)
    assert {200, 401, 499} <= statuses.keys() <= {200, 401, 404, 429, 499}, statuses
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []
