"""The bounds of kept reasoning, in memory and in a real Valkey."""

import asyncio
from unittest.mock import patch

import pytest

from gateway.config import Limits, ModelConfig
from gateway.service.reasoning import Recall
from gateway.service.storage import shelves, thoughts
from gateway.service.storage.thoughts import MemoryThoughts, SharedThoughts
from gateway.service.storage.valkey import Valkey
from gateway.types import Call, Message, Request
from tests.support.processes import wait_until

SMALL = Limits(reasoning_mb=1)
TENTH = "x" * 100_000


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture
def shared(valkey, run, monkeypatch):
    monkeypatch.setattr(thoughts, "WAIT_SECONDS", 60)
    valkey.redis.flushall()
    connection = Valkey(valkey.state_url)
    yield SharedThoughts(connection, SMALL)
    run(connection.redis.aclose())


@pytest.fixture(params=["memory", "shared"])
def kept(request):
    return MemoryThoughts(SMALL) if request.param == "memory" else request.getfixturevalue("shared")


def test_a_key_that_floods_loses_only_what_it_used_longest_ago(kept, run):
    run(kept.keep("quiet", ["one"], TENTH))
    names = list(map(str, range(30)))
    for name in names:
        run(kept.keep("flood", [name], TENTH + name))
        run(kept.recall("flood", ["0"]))
    assert run(kept.recall("quiet", ["one", "0"])) == {"one": TENTH}
    assert list(run(kept.recall("flood", names))) == ["0", *names[-8:]]


def test_a_text_takes_its_room_once_for_all_its_names(kept, run):
    names = list(map(str, range(100)))
    run(kept.keep("key", names, TENTH))
    run(kept.keep("key", ["0"], "Another."))
    assert run(kept.recall("key", names)) == dict.fromkeys(names, TENTH) | {"0": "Another."}


@pytest.mark.parametrize("limits", [SMALL, Limits(reasoning_mb=0), Limits(store_mb=0)])
def test_a_text_beyond_the_room_is_not_kept(kept, run, limits):
    kept.resize(limits)
    run(kept.keep("key", ["large"], 11 * TENTH))
    assert run(kept.recall("key", ["large"])) == {}


def test_in_memory_it_expires_unless_it_is_used(run):
    kept = MemoryThoughts(Limits(reasoning_seconds=100))
    with patch.object(shelves, "time") as clock:
        clock.monotonic.return_value = 0
        run(kept.keep("key", ["used", "idle"], "Text."))
        clock.monotonic.return_value = 90
        run(kept.recall("key", ["used"]))
        clock.monotonic.return_value = 180
        assert run(kept.recall("key", ["used", "idle"])) == {"used": "Text."}
        clock.monotonic.return_value = 281
        assert run(kept.recall("key", ["used"])) == {}


def test_in_valkey_it_expires_and_leaves_nothing(shared, valkey, run):
    shared.resize(Limits(reasoning_seconds=0.05))
    before = valkey.redis.info("stats")["expired_keys"]
    run(shared.keep("key", ["name"], "Text."))
    wait_until(lambda: not valkey.redis.dbsize())
    assert valkey.redis.info("stats")["expired_keys"] > before


def test_in_valkey_a_use_renews_all_that_it_needs(shared, valkey, run):
    shared.resize(Limits(reasoning_seconds=100))
    run(shared.keep("key", ["used", "idle"], "Text."))
    shared.resize(Limits(reasoning_seconds=1000))
    run(shared.recall("key", ["used"]))
    (ending,) = (key for key in valkey.redis.scan_iter() if valkey.redis.ttl(key) <= 100)
    assert ending.endswith(b":idle")
    (_, idle), (_, used) = valkey.redis.zrange("surecall:reasoning:1:shelves:ends", 0, -1, withscores=True)
    assert used - idle >= 900_000


@pytest.mark.parametrize(
    ("call_id", "name"),
    [("call_" + "a" * 24, "6911e7e8152c627b140fe124e1ac7fbd"), ("", "20ab2887bf5d2140120aa33f056974f3")],
)
def test_version_1_is_read(shared, valkey, run, call_id, name):
    """Processes of two releases share a server during an upgrade. Another way to make names needs another version."""
    owner = shelves.hashed("key")
    valkey.redis.set(f"surecall:reasoning:1:response:{owner}:{name}", "thought:1")
    valkey.redis.hset(f"surecall:reasoning:1:shelf:{owner}", "data:thought:1", "call_1\nA plan.")
    request = Request((Message("user", "Go."), Message("assistant", "", (Call(call_id, "go", '{"to": 1}'),))))
    restored = run(Recall(shared, "key", ModelConfig(name="model"), request).restored())
    assert restored.messages[1].reasoning == "A plan."
