"""Turns that wait for room in the cache, on the running server."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gateway import spans
from gateway.api.replying import event_response
from gateway.errors import EngineError, ShuttingDown
from tests.support.processes import GRANITE, wait_until
from tests.support.replies import BAD_TAGS, GOOD_TAGS
from tests.support.scripted import call, serving
from tests.support.tools import TAGS, user

pytestmark = pytest.mark.xdist_group("sessions")
_NUMBERS = count()


@pytest.fixture(scope="module")
def server():
    """A server whose cache holds one of these tests' sessions, and whose engine seems to be very slow."""
    with serving(context=8000) as server:
        server.cache_tokens = 3000
        server.supervisor = server.service.models.loaded[GRANITE].engine
        server.policy = server.supervisor.sessions.policy
        server.policy.observe(1000, seconds=1000)
        with patch.object(server.policy, "observe"):
            yield server


@pytest.fixture(autouse=True)
def _size_is_known(server):
    wait_until(lambda: server.policy.is_on)


def history():
    return user(f"task{next(_NUMBERS)} " * 1000)


def post(server, messages, **options):
    return server.http.post("/v1/chat/completions", json={"model": GRANITE, "messages": messages} | options)


def in_server(server, action):
    async def act():
        action()

    asyncio.run_coroutine_threadsafe(act(), server.loop).result()


@contextmanager
def full(server):
    """Keeps one session's turn running."""
    server.say([over := threading.Event(), "Done."], "Fine.")
    with ThreadPoolExecutor() as pool:
        pool.submit(post, server, history(), tools=[TAGS])
        wait_until(lambda: server.running)
        try:
            yield pool
        finally:
            over.set()


def waiting_turn(server, pool):
    reply = pool.submit(post, server, history(), tools=[TAGS])
    wait_until(lambda: server.policy.waiting)
    return reply


def test_a_session_runs_to_its_answer_while_another_waits(server):
    messages, exporter, provider = history(), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    def call_and_result():
        message = post(server, messages, tools=[TAGS]).json()["choices"][0]["message"]
        messages.extend([message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}])

    server.say(call("set_tags", tags=["a"]), BAD_TAGS, GOOD_TAGS, "Fine.")
    call_and_result()
    with ThreadPoolExecutor() as pool, patch.object(spans, "_tracer", provider.get_tracer("test")):
        other = waiting_turn(server, pool)
        call_and_result()  # with a repair
        assert post(server, user("Short."), tools=[TAGS]).is_success
        assert post(server, history()).is_success
        assert f'surecall_sessions_waiting{{model="{GRANITE}"}} 1.0' in server.http.get("/metrics").text
        assert post(server, messages, tools=[TAGS]).json()["choices"][0]["finish_reason"] == "stop"
        assert other.result().is_success
    assert f'surecall_session_waits_total{{model="{GRANITE}"}} 0.0' not in server.http.get("/metrics").text
    assert [span.name for span in exporter.get_finished_spans()].count("wait for the cache") == 1


@pytest.mark.parametrize("change", ["a clock", "a long note"])
def test_a_session_does_not_wait_behind_its_own_last_turn(server, change):
    messages, waits = [{"role": "system", "content": "Work."}, *history()], server.supervisor.sessions.waits
    schema = {"type": "object", "description": "word " * 400}
    server.say(call("set_tags", tags=["a"]))
    for turn in range(4):
        options = {}
        if change == "a clock":
            messages[0]["content"] = "Tick. " * turn
        elif turn:
            options["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
        message = post(server, messages, tools=[TAGS], **options).json()["choices"][0]["message"]
        messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}]
    server.say("Done.")
    post(server, messages, tools=[TAGS])
    post(server, history(), tools=[TAGS])
    assert server.supervisor.sessions.waits == waits


def test_a_turn_that_fails_after_a_call_keeps_no_room(server):
    waits = server.supervisor.sessions.waits
    server.say([call("set_tags", tags=["a"]), "\n", EngineError("It broke.")], "Fine.")
    assert [post(server, history(), tools=[TAGS]).status_code for _ in range(2)] == [502, 200]
    assert server.supervisor.sessions.waits == waits


def test_a_waiting_stream_is_kept_alive_and_can_be_cancelled(server):
    body = {"model": GRANITE, "messages": history(), "tools": [TAGS], "stream": True}
    with full(server), patch.object(event_response, "KEEP_ALIVE", 0.02):
        with server.http.stream("POST", "/v1/chat/completions", content=json.dumps(body)) as stream:
            lines = filter(None, stream.iter_lines())
            assert all(next(lines) for _ in range(5))
            assert server.policy.waiting == 1
            assert len(server.supervisor._jobs) == 1  # only those can count as hung
        wait_until(lambda: not server.policy.waiting)
    assert len(server.jobs) == 1


def test_a_reload_changes_the_limit_of_those_that_wait(server):
    config = server.service.config
    shorter = config.model_copy(update={"limits": config.limits.model_copy(update={"session_wait_seconds": 0.1})})
    with full(server) as pool:
        reply = waiting_turn(server, pool)
        in_server(server, lambda: server.service.apply(shorter))
        assert reply.result().is_success
    in_server(server, lambda: server.service.apply(config))


def test_a_shutdown_ends_a_wait(server):
    with full(server) as pool:
        reply = waiting_turn(server, pool)
        in_server(server, server.service.interrupt)
        assert reply.result().json()["error"]["message"] == str(ShuttingDown())


def test_a_dead_engine_ends_a_wait(server):
    with full(server) as pool:
        reply = waiting_turn(server, pool)
        in_server(server, lambda: server.supervisor.interrupt("has died"))
        assert reply.result().json()["error"]["code"] == "engine_unavailable"
