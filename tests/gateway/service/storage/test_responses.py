"""How stored responses share their history, and keys their room, in memory and in a real Valkey."""

import asyncio
from contextlib import contextmanager
from random import Random

import pytest
import redis

from gateway.config import Limits
from gateway.service.storage.responses import MemoryStore, SharedStore, Stored
from gateway.service.storage.valkey import Valkey
from gateway.types import Message
from tests.support.faults import keys
from tests.support.processes import Process, free_port, wait_until
from tests.support.programs import program
from tests.support.scripted import serving
from tests.support.tools import user

STORE_MB = 4
KEYS = keys(busy={}, quiet={"tokens_per_day": 10**6})
in_valkey = pytest.mark.parametrize("place", ["valkey"], indirect=True)


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    port = free_port()
    command = [program("valkey-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with Process(command, tmp_path_factory.mktemp("valkey"), port) as process, redis.Redis("127.0.0.1", port) as client:
        wait_until(lambda: "Ready to accept" in process.log)
        client.url = f"valkey://127.0.0.1:{port}"
        yield client


@pytest.fixture(scope="module")
def gateway(valkey):
    with serving({"keys": KEYS, "limits": {"store_mb": STORE_MB}, "state_url": valkey.url}, context=50_000) as engine:
        yield engine


@pytest.fixture(params=["memory", "valkey"])
def place(request, gateway, valkey, monkeypatch):
    """The gateway, with an empty store."""
    valkey.flushall()
    gateway.say("Fine.")
    if request.param == "memory":
        monkeypatch.setattr(gateway.service, "store", MemoryStore(gateway.service.config.limits))
    return gateway


def create(place, key, items="Go.", **body):
    reply = place.http.post("/v1/responses", json={"model": "gpt-4o", "input": items, **body}, headers=headers(key))
    assert reply.status_code == 200, reply.text
    return reply.json()


def headers(key):
    return {"x-api-key": key}


def is_stored(place, key, response):
    return place.http.get(f"/v1/responses/{response['id']}", headers=headers(key)).status_code == 200


def screenshot(number, size=200_000):
    """A turn that takes `size` bytes to store and few tokens, since this model gets a placeholder for the image."""
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{number:04}{'A' * size}"}
    return [{"role": "user", "content": [image]}, {"role": "assistant", "content": "Seen."}, *user(f"Turn {number}.")]


def references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response["output"]]


@contextmanager
def limited(place, **limits):
    place.service.store.resize(Limits(**{"store_mb": STORE_MB} | limits))
    try:
        yield
    finally:
        place.service.store.resize(place.service.config.limits)


@pytest.mark.parametrize("way", ["chained", "sent again"])
def test_turns_are_charged_once_for_the_history_that_they_share(place, way):
    turns, items = [create(place, "busy")], []
    for number in range(12):
        items += [*references(turns[-1]), *screenshot(number)]
        chained = {"items": screenshot(number), "previous_response_id": turns[-1]["id"]}
        turns.append(create(place, "busy", **chained if way == "chained" else {"items": items}))
    assert all(is_stored(place, "busy", turn) for turn in turns)


def test_a_key_that_fills_the_store_loses_only_its_own_responses(place):
    kept = create(place, "quiet", screenshot(0, 1_500_000))
    flood = [create(place, "busy", screenshot(number, 700_000)) for number in range(8)]
    assert [is_stored(place, "busy", response) for response in flood] == [False] * 5 + [True] * 3
    assert create(place, "busy", screenshot(9, 3_500_000))["store"] is False
    assert is_stored(place, "busy", flood[-1])
    assert is_stored(place, "quiet", kept)


@pytest.mark.parametrize("loss", ["deleted", "expired"])
def test_a_response_outlives_the_one_that_it_follows(place, loss):
    def go_on():
        turns.append(create(place, "busy", "More.", previous_response_id=turns[-1]["id"]))

    with limited(place, store_seconds=2 if loss == "expired" else 600):
        turns = [create(place, "busy", "First.")]
        go_on()
        if loss == "deleted":
            place.http.delete(f"/v1/responses/{turns[0]['id']}", headers=headers("busy"))
        wait_until(lambda: go_on() or not is_stored(place, "busy", turns[0]))
        go_on()
    assert (place.prompt().count("First."), place.prompt().count("More.")) == (1, len(turns) - 1)


@in_valkey
def test_a_reference_reads_only_the_output_of_its_response(place, valkey):
    turns = [create(place, "busy", screenshot(number), instructions="Be brief. " * 1000) for number in range(5)]
    items = [item for turn in turns for item in (*user("Go."), *references(turn))]
    before = valkey.info("stats")["total_net_output_bytes"]
    create(place, "busy", [*items, *user("Go.")], store=False)
    assert valkey.info("stats")["total_net_output_bytes"] - before < 10_000
    assert place.prompt().count("Fine.") == 5


def test_references_count_against_the_body_limit(place, monkeypatch):
    monkeypatch.setattr(place.service.config.limits, "body_mb", 1)
    place.say("lorem " * 200)
    items = references(create(place, "busy"))
    place.say("Fine.")
    create(place, "busy", [*items * 3, *user("Go.")])
    body = {"model": "gpt-4o", "input": [*items * 1000, *user("Go.")]}
    refused = place.http.post("/v1/responses", json=body, headers=headers("busy"))
    assert (refused.status_code, "item_reference" in refused.text) == (413, True)


@contextmanager
def having_free(valkey, size):
    """Leaves `size` bytes of the server's memory, as another program's data might."""
    valkey.setrange("other", 9_000_000, "x")
    valkey.config_set("maxmemory", valkey.info("memory")["used_memory"] + size)
    try:
        yield
    finally:
        valkey.config_set("maxmemory", 0)


@in_valkey
def test_a_nearly_full_server_refuses_only_what_cannot_fit_and_before_the_model_runs(place, valkey):
    first = create(place, "busy", screenshot(0, 1_000_000))
    with having_free(valkey, 300_000):
        assert create(place, "busy", [*screenshot(0, 1_000_000), *references(first), *user("More.")])["store"]
        place.say("Fine.")
        body = {"model": "gpt-4o", "input": screenshot(1, 2_000_000)}
        refused = place.http.post("/v1/responses", json=body, headers=headers("busy"))
    assert (refused.status_code, "maxmemory" in refused.text, len(place.jobs)) == (503, True, 0)


@in_valkey
def test_a_full_server_refuses_a_key_whose_tokens_it_could_not_count(place, valkey):
    with having_free(valkey, -3_000_000):
        body = {"model": "gpt-4o", "input": "Go.", "store": False}
        refused = place.http.post("/v1/responses", json=body, headers=headers("quiet"))
    assert (refused.status_code, "is full" in refused.text, len(place.jobs)) == (503, True, 0)


@in_valkey
def test_the_largest_limits_can_be_stored_with(place):
    with limited(place, store_seconds=10**10, store_mb=10**9):
        assert is_stored(place, "busy", create(place, "busy"))


@in_valkey
def test_responses_never_make_a_small_server_evict_a_quota(place, valkey):
    kept = create(place, "quiet")
    valkey.config_set("maxmemory", "8mb", "maxmemory-policy", "volatile-lru")
    try:
        with limited(place, store_mb=256):
            stored = [create(place, "busy", screenshot(number, 700_000))["store"] for number in range(15)]
            stored.append(create(place, "busy", screenshot(0, 9_000_000))["store"])
    finally:
        valkey.config_set("maxmemory", "0", "maxmemory-policy", "noeviction")
    assert (stored, valkey.info("stats")["evicted_keys"]) == ([True] * 15 + [False], 0)
    assert is_stored(place, "quiet", kept)


@pytest.mark.parametrize("kind", ["memory", "valkey"])
def test_any_order_of_requests_keeps_each_history_whole_and_leaves_nothing_behind(valkey, kind):
    random, entries = Random(0), {}

    async def act(store, number):
        owner = random.choice("abc")
        own = [key for key in entries if key[0] == owner]
        key = random.choice(own[-5:]) if own and random.random() < 0.8 else None
        if key and random.random() < 0.3:
            await store.delete(*key)
            assert await store.get(*key) is None
        else:
            said = Message("user", random.choice("xy") * random.choice([10, 60_000]))
            entry = Stored(f"body {number}", (*(entries[key].history if key else ()), said), (), f"output {number}")
            if await store.put(owner, f"resp_{number}", entry):
                entries[owner, f"resp_{number}"] = entry

    async def run(store):
        for start in range(0, 300, 3):
            await asyncio.gather(*(act(store, number) for number in range(start, start + 3)))
        kept = {key: entry for key in entries if (entry := await store.get(*key))}
        assert 0 < len(kept) < len(entries)
        assert all(entry == entries[key] for key, entry in kept.items())
        await store.put("a", "last", Stored("", ()))
        for key in kept:
            await store.delete(*key)
        # Any history that was left on this owner's shelf would push `last` out.
        assert await store.put("a", "largest", Stored("x" * (2**20 - 3000), ()))
        assert await store.get("a", "last")

    async def run_in_valkey():
        connection = Valkey(valkey.url)
        async with connection.redis:
            await run(SharedStore(connection, Limits(store_mb=1)))

    valkey.flushall()
    asyncio.run(run(MemoryStore(Limits(store_mb=1))) if kind == "memory" else run_in_valkey())
