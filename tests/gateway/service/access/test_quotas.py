"""Quotas in memory, and the turns that keys take at an engine."""

import asyncio
import copy
import json
import re

import pytest
from llguidance import LLMatcher

from gateway.engines.fair_queue import FairQueue, Ticket
from tests.support import wire
from tests.support.faults import keys, post
from tests.support.processes import wait_until
from tests.support.scripted import serving


@pytest.fixture(scope="module")
def server():
    rules = {api: {"requests_per_minute": 2} for api in wire.PATHS} | {
        "spender": {"tokens_per_day": 60},
        "leaver": {"tokens_per_day": 10_000},
        "past": {"expires": "2020-01-01"},
        "future": {"expires": "2999-01-01T00:00:00+02:00"},
    }
    with serving({"keys": keys(**rules)}) as server:
        yield server


@pytest.mark.parametrize("api", wire.PATHS)
def test_a_key_past_its_requests_is_told_when_to_come_back(server, api):
    server.say("Fine.")
    replies = [post(server, api, api, stream=stream) for stream in (False, True, True)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    for name in ("x-ratelimit-remaining-requests", "anthropic-ratelimit-requests-remaining"):
        assert [reply.headers[name] for reply in replies] == ["1", "0", "0"]
    assert 1 <= int(replies[-1].headers["retry-after"]) <= 60
    assert "2 requests a minute" in wire.error(api, replies[-1])["message"]
    assert len(server.jobs) == 2


def test_tokens_count_once_they_are_spent(server):
    server.say("word " * 60)
    assert post(server, "spender").status_code == 200
    refused = post(server, "spender")
    assert (refused.status_code, refused.headers["x-ratelimit-remaining-tokens"]) == (429, "0")
    assert int(refused.headers["retry-after"]) > 80_000


def test_a_client_that_leaves_early_still_pays(server):
    server.say(["word " * 200, 30.0], "Fine.")
    body = wire.body("chat", stream=True)
    with server.http.stream("POST", wire.PATHS["chat"], json=body, headers={"x-api-key": "leaver"}) as stream:
        next(line for line in stream.iter_lines() if "word" in line)
    wait_until(lambda: not any(server.service.in_flight.values()))
    assert int(post(server, "leaver").headers["x-ratelimit-remaining-tokens"]) < 9_800


def test_a_key_stops_at_its_date(server):
    server.say("Fine.")
    refused = post(server, "past")
    assert (refused.status_code, "expired" in wire.error("chat", refused)["message"]) == (401, True)
    assert post(server, "future").status_code == 200


AMBIGUOUS = 'start: s\ns: s s | "z"'
RULE = re.compile(r"(?m)^(\w+): .*\b\1 \1\b")
CUSTOM = {"type": "custom", "name": "say", "format": {"type": "grammar", "syntax": "lark", "definition": AMBIGUOUS}}


@pytest.mark.parametrize(
    ("fields", "script"),
    [
        ({"structured_outputs": {"grammar": AMBIGUOUS}}, "z" * 30),
        ({"tools": [CUSTOM]}, f'<tool_call>\n{{"name": "say", "arguments": {{"input": "{"z" * 30}"}}}}\n</tool_call>'),
    ],
    ids=["answer", "tool"],
)
def test_a_clients_grammar_is_never_followed_in_the_gateways_process(server, monkeypatch, fields, script):
    followed = []

    class Watched:
        def __init__(self, tokenizer, grammar, **options):
            self.grammar, self.matcher = grammar, LLMatcher(tokenizer, grammar, **options)

        def deep_copy(self):
            (other := copy.copy(self)).matcher = self.matcher.deep_copy()
            return other

        def __getattr__(self, name):
            if "consume" in name:
                followed.append(self.grammar)
            return getattr(object.__getattribute__(self, "matcher"), name)

    for module in ("grammars.turn.grammar", "grammars.custom", "gateway.turn.stages.answer"):
        monkeypatch.setattr(f"{module}.LLMatcher", Watched)
    server.say(script)
    reply = server.http.post("/v1/responses", json=wire.body("responses") | fields, headers={"x-api-key": "future"})
    assert "z" * 30 in json.dumps(reply.json()["output"])
    assert RULE.search(server.jobs[0].grammar)
    assert followed
    assert not [grammar for grammar in followed if RULE.search(grammar)]


def test_a_flood_does_not_stand_before_another_clients_job():
    async def run():
        shares, batch, started = FairQueue(), asyncio.Semaphore(4), []

        async def job(client):
            try:
                await shares.enter(place := Ticket(client))
                async with batch:
                    shares.start(place)
                    started.append(client)
                    await asyncio.sleep(0.05)
            finally:
                shares.leave(place)

        flood = [asyncio.create_task(job("flood")) for _ in range(500)]
        await asyncio.sleep(0.3)
        before = len(started)
        await job("person")
        for task in flood:
            task.cancel()
        await asyncio.wait(flood)
        await asyncio.wait_for(job("flood"), 10)  # the cancelled jobs have given their places back
        return started.index("person") - before

    assert asyncio.run(run()) <= 12
