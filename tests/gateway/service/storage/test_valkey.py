"""Gateway processes that share a real Valkey."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
import redis
from pydantic import TypeAdapter

from gateway.config import Limits
from gateway.service.storage.responses import SharedStore, Stored, record_key
from gateway.service.storage.valkey import Valkey
from tests.support import wire
from tests.support.faults import keys, post, stand_in, state
from tests.support.processes import Process, free_port, gateway, wait_until
from tests.support.programs import program

pytestmark = pytest.mark.xdist_group("shared state")
KEYS = keys(
    free={}, other={}, counted={"tokens_per_day": 10**6}, few={"requests_per_minute": 3}, one={"max_concurrent": 1}
)
RECORD_1 = (
    '{"version":1,"entry":{"body":"{\\"id\\": \\"kept\\"}","history":['
    '{"role":"user","text":"Fan up.","calls":[],"call_id":null,"name":null,"reasoning":"","omitted":[],"pictures":[]},'
    '{"role":"assistant","text":"","calls":[{"id":"call_1","name":"set_fan","arguments":"{}","repairs":0,"sent":0}],'
    '"call_id":null,"name":null,"reasoning":"","omitted":[],"pictures":[]},'
    '{"role":"tool","text":"Done.","calls":[],"call_id":"call_1","name":"set_fan","reasoning":"","omitted":[],'
    '"pictures":[{"mark":"<1>","source":"AAAA","param":"input[2]","image":null}]}],'
    '"tools":[{"name":"set_fan","description":null,"parameters":{"type":"object"},"param":"tools[0]","namespace":null,'
    '"kind":"function","grammar":null,"deferred":false,"eager":null}]}}'
)
"""As released. Every later release must read it."""
FULL_RECORD_1 = (
    '{"version":1,"entry":{"body":"{}","history":['
    '{"role":"user","text":"See <1>.","calls":[],"call_id":null,"name":"jo","reasoning":"",'
    '"omitted":[["files","","input[0].content[1]"],["parts","audio_note",""]],'
    '"pictures":[{"mark":"<1>","source":"data:image/png;base64,AAAA","param":"input[0].content[2]","image":null}]},'
    '{"role":"assistant","text":"Yes.","calls":[{"id":"call_1","name":"db__run","arguments":"{\\"input\\": \\"go\\"}",'
    '"repairs":2,"sent":5}],"call_id":null,"name":null,"reasoning":"A plan.","omitted":[],"pictures":[]}],'
    '"tools":[{"name":"db__run","description":"Runs it.","parameters":{"type":"object"},"param":"input[1].tools[0]",'
    '"namespace":"db","kind":"custom","grammar":["regex","go"],"deferred":true,"eager":false}]}}'
)
"""A released record in which no field has its default."""


class Cluster:
    def __init__(self, stack, folders):
        self._stack, self._folders, self._port, self._data = stack, folders, free_port(), folders.mktemp("valkey")
        self.engine = stack.enter_context(stand_in(folders.mktemp("engine")))
        self.redis = stack.enter_context(redis.Redis("127.0.0.1", self._port))
        self.state_url = f"valkey://127.0.0.1:{self._port}"
        self.start_valkey()
        self.gateways = [self.new_gateway(), self.new_gateway()]

    def start_valkey(self):
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--appendonly", "yes", "--appendfsync", "always"]
        self.valkey = self._stack.enter_context(Process([program("valkey-server"), *options], self._data, self._port))
        wait_until(lambda: "Ready to accept" in self.valkey.log)

    def new_gateway(self):
        settings = {"keys": KEYS, "state_url": self.state_url}
        return self._stack.enter_context(
            gateway(self._folders.mktemp("gateway"), settings=settings, url=self.engine.url)
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory)
        for server in cluster.gateways:
            server.ready()
        yield cluster


def kill(process):
    process.popen.kill()
    process.popen.wait()


def tokens_left(reply):
    return int(reply.headers["x-ratelimit-remaining-tokens"])


def test_a_conversation_and_a_quota_outlive_each_process(cluster):
    replies = [post(cluster.gateways[0], "counted", "responses")]

    def go_on(server):
        before = replies[-1]
        replies.append(reply := post(server, "counted", "responses", previous_response_id=before.json()["id"]))
        assert reply.json()["usage"]["input_tokens"] > before.json()["usage"]["total_tokens"]
        assert tokens_left(reply) == tokens_left(before) - before.json()["usage"]["total_tokens"]

    go_on(cluster.gateways[1])
    for server in cluster.gateways:
        kill(server)
    cluster.gateways = [cluster.new_gateway(), cluster.new_gateway()]
    for server in cluster.gateways:
        go_on(server.ready())
    kill(cluster.valkey)
    for refused in (post(cluster.gateways[0], "counted"), post(cluster.gateways[0], "free", "responses")):
        assert (refused.status_code, wire.error("chat", refused)["code"]) == (503, "state_unavailable")
    assert post(cluster.gateways[0], "free").status_code == 200
    assert post(cluster.gateways[0], "free", "responses", store=False).status_code == 200
    cluster.start_valkey()
    for server in cluster.gateways:
        go_on(server)
    assert post(server, "other", "responses", previous_response_id=replies[0].json()["id"]).is_client_error


def test_requests_count_across_processes(cluster):
    replies = [post(server, "few") for server in cluster.gateways * 2]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["2", "1", "0", "0"]
    assert 1 <= int(replies[-1].headers["retry-after"]) <= 61


def test_running_requests_count_across_processes(cluster):
    first, second = cluster.gateways
    with ThreadPoolExecutor() as pool:
        running = pool.submit(post, first, "one", text="ENDLESS", max_tokens=150)
        wait_until(lambda: state(cluster.engine)["running"])
        assert post(second, "one").status_code == 429
    assert (running.result().status_code, post(second, "one").status_code) == (200, 200)


def test_records_have_a_version_and_expire(cluster):
    server = cluster.gateways[0]
    identifier = post(server, "free", "responses").json()["id"]
    (name,) = cluster.redis.keys(f"*{identifier}")
    assert json.loads(cluster.redis.get(name))["version"] == 2
    assert all(cluster.redis.ttl(name) > 0 for name in cluster.redis.scan_iter())
    cluster.redis.set(name, RECORD_1, ex=60)
    assert httpx.get(f"{server.url}/v1/responses/{identifier}", headers={"x-api-key": "free"}).json() == {"id": "kept"}
    assert post(server, "free", "responses", previous_response_id=identifier).status_code == 200
    cluster.redis.set(name, RECORD_1.replace('"version":1', '"version":3'), ex=60)
    assert post(server, "free", "responses", previous_response_id=identifier).status_code == 503


@pytest.mark.parametrize("record", [RECORD_1, FULL_RECORD_1], ids=["plain", "full"])
def test_a_released_record_is_read_whole(cluster, record):
    """Records are dumps of internal types, so a field that is renamed there would be lost in silence."""

    async def copy(name):
        valkey = Valkey(cluster.state_url)
        async with valkey.redis:
            store = SharedStore(valkey, Limits())
            await store.put("owner", name, await store.get("owner", "released"))
            return await store.get("owner", name)

    cluster.redis.set(record_key("owner", "released"), record, ex=60)
    copied = TypeAdapter(Stored).dump_python(asyncio.run(copy(f"copy_{len(record)}")), mode="json", exclude={"output"})
    assert copied == json.loads(record)["entry"]


def test_the_items_of_a_released_record_can_be_referred_to(cluster):
    server = cluster.gateways[0]
    reply = post(server, "free", "responses").json()
    (name,) = cluster.redis.keys(f"*{reply['id']}")
    cluster.redis.set(name, json.dumps({"version": 1, "entry": {"body": json.dumps(reply), "history": []}}), ex=60)
    reference = {"type": "item_reference", "id": reply["output"][0]["id"]}
    assert post(server, "free", "responses", input=[reference, {"role": "user", "content": "Go."}]).status_code == 200


@pytest.mark.parametrize(
    ("fault", "cure", "cause"),
    [
        ("CONFIG SET maxmemory 100kb", "CONFIG SET maxmemory 0", "is full"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE", "is read-only"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "too few replicas"),
    ],
    ids=["full", "read-only", "no replicas"],
)
def test_a_server_that_refuses_writes_is_named_before_any_generation(cluster, fault, cure, cause):
    server = cluster.gateways[0]
    kept = post(server, "free", "responses").json()["id"]
    last = state(cluster.engine)["last"]
    with socket.create_server(("127.0.0.1", 0)) as silent_primary:
        cluster.redis.execute_command(*fault.format(port=silent_primary.getsockname()[1]).split())
        try:
            read = httpx.get(f"{server.url}/v1/responses/{kept}", headers={"x-api-key": "free"})
            refusals = [post(server, "free", "responses", text="Other."), post(server, "few", text="Other.")]
        finally:
            cluster.redis.execute_command(*cure.split())
    assert (read.status_code, state(cluster.engine)["last"]) == (200, last)
    for refused in refusals:
        assert (refused.status_code, cause in wire.error("chat", refused)["message"]) == (503, True)
    assert server.log.count(cause) == 1
    assert post(server, "free", "responses").status_code == 200
