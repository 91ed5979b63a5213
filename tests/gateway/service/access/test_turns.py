"""Keys take turns at the gateway's threads and schema workers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import pytest

from gateway.api import wire
from gateway.offload import FairThreads, RoundRobin
from gateway.prompt.encoder import PromptEncoder
from gateway.schemas import pool
from gateway.service import background
from gateway.tasks.pooling import Pooler
from tests.support.faults import post
from tests.support.models import EMBEDDER, RERANKER
from tests.support.processes import wait_until
from tests.support.sharing import gateway
from tests.support.tools import tool

pytestmark = pytest.mark.xdist_group("turns")
FLOOD, THREADS = 8, 2


@pytest.fixture(scope="module")
def server():
    with (
        patch.object(pool, "MAX_WORKERS", 1),
        patch.object(background, "FairThreads", lambda _, name: FairThreads(THREADS, name)),
        gateway(limits={}) as server,
    ):
        yield server


def send(server, key, path, **body):
    return server.http.post(path, json=body, headers={"x-api-key": key}).status_code


@contextmanager
def flooding(request):
    """Queues a flood of one key's requests, and then one of another key's. All must succeed in the end."""
    with patch.object(RoundRobin, "add", autospec=True, side_effect=RoundRobin.add) as add:
        with ThreadPoolExecutor(FLOOD + 1) as clients:
            replies = [clients.submit(request, "flood") for _ in range(FLOOD)]
            wait_until(lambda: add.call_count >= FLOOD)
            replies.append(clients.submit(request, "person"))
            wait_until(lambda: add.call_count > FLOOD)
            yield
        assert {reply.result() for reply in replies} == {200}


@pytest.mark.parametrize(
    ("owner", "step", "threads", "path", "body"),
    [
        (wire, "decode_request", THREADS, "/v1/responses", lambda key: {"model": "gpt-4o", "input": key}),
        (Pooler, "_measure", 1, "/v1/embeddings", lambda key: {"model": EMBEDDER, "input": [key * 100] * 10}),
        (Pooler, "_measure", 1, "/v1/rerank", lambda key: {"model": RERANKER, "query": key, "documents": ["a"] * 900}),
    ],
    ids=["parsing", "embedding", "reranking"],
)
def test_a_key_has_all_threads_until_another_wants_one(server, monkeypatch, owner, step, threads, path, body):
    real, started, may_end = getattr(owner, step), [], threading.Semaphore(0)

    def held(*arguments):
        started.append("person" if "person" in repr(arguments) else "flood")
        may_end.acquire(timeout=10)
        return real(*arguments)

    padding = {"user": "x" * 40_000} if owner is wire else {}
    monkeypatch.setattr(owner, step, held)
    with flooding(lambda key: send(server, key, path, **body(key), **padding)):
        wait_until(lambda: len(started) == threads)
        may_end.release()
        wait_until(lambda: len(started) > threads)
        may_end.release(FLOOD)
    assert started[: threads + 1] == ["flood"] * threads + ["person"]


def test_another_keys_schema_is_compiled_next(server, monkeypatch):
    real, finished, may_end, numbers = pool.Workers._exchange, [], threading.Event(), count()

    async def held(workers, worker, message, seconds):
        await server.loop.run_in_executor(waiter, may_end.wait, 10)
        reply = await real(workers, worker, message, seconds)
        finished.append("person" if b"person" in message else "flood")
        return reply

    def chat(key):
        new = tool("act", "Acts.")
        new["function"]["parameters"] = {"type": "object", "properties": {f"{key}{next(numbers)}": {"type": "string"}}}
        return post(server, key, tools=[new]).status_code

    assert chat("third") == 200
    monkeypatch.setattr(pool.Workers, "_exchange", held)
    with ThreadPoolExecutor(1) as waiter, flooding(chat):
        may_end.set()
    assert finished == ["flood", "person"] + ["flood"] * (FLOOD - 1)


def test_a_stuck_token_count_fails_the_liveness_check(server, monkeypatch):
    may_end = threading.Event()

    def counts(*_):
        may_end.wait(10)
        yield 1

    monkeypatch.setattr(PromptEncoder, "counts", counts)
    monkeypatch.setattr(background, "STUCK_SECONDS", 0.05)
    with ThreadPoolExecutor(1) as client:
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        reply = client.submit(send, server, "flood", "/v1/messages/count_tokens", **body)
        wait_until(lambda: server.http.get("/health/live").status_code == 503, 5)
        may_end.set()
    assert reply.result() == 200
    wait_until(lambda: server.http.get("/health/live").status_code == 200)
