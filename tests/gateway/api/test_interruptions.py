"""A disconnect or the deadline ends the work of a route that has no events."""

import asyncio
import threading

import httpx
import pytest

from gateway.turn.plan import Planner
from tests.support import wire

every_count = pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", wire.body("messages")),
        ("/v1beta/models/gpt-4o:countTokens", {"contents": [{"parts": [{"text": "Go."}]}]}),
    ],
)


@pytest.fixture
def ended(monkeypatch):
    """Makes counting slow, and returns an event that is set once a count has ended."""
    event = threading.Event()

    async def count(*_):
        try:
            await asyncio.sleep(60)
        finally:
            event.set()

    monkeypatch.setattr(Planner, "count", count)
    return event


@every_count
def test_counting_ends_at_the_deadline(model, ended, monkeypatch, path, body):
    monkeypatch.setattr(model.service.config.limits, "request_seconds", 1)
    assert model.http.post(path, json=body).status_code == 504
    assert ended.is_set()


@every_count
def test_counting_ends_when_its_client_leaves(model, ended, path, body):
    with pytest.raises(httpx.ReadTimeout):
        model.http.post(path, json=body, timeout=1)
    assert ended.wait(10)
