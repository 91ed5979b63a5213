"""Token counts and inspections: of what the model would get, and with memory that no text can inflate."""

from random import Random

import pytest

from gateway.prompt.tokenizer import PromptTokenizer
from gateway.types import Message, Request
from tests.support import wire
from tests.support.tools import FAN, user

COUNT = "/v1/messages/count_tokens"
MOST_AT_ONCE = 100_000


@pytest.fixture
def tokenized(monkeypatch):
    """The length of each text that the tokenizer is given. Its memory grows with that."""
    lengths, real = [], PromptTokenizer._tokenize
    monkeypatch.setattr(PromptTokenizer, "_tokenize", lambda self, text: lengths.append(len(text)) or real(self, text))
    return lengths


def test_a_long_text_is_counted_exactly_and_a_piece_at_a_time(model, tokenized):
    words = ["word", " ", "\n\n", "Grüße ", "世界", "12345", "🙂", "<|end_of_text|>", "internationalization"]
    text = "".join(Random(0).choices(words, k=100_000))
    counted = model.http.post(COUNT, json=wire.body("messages", text)).json()["input_tokens"]
    assert max(tokenized) <= MOST_AT_ONCE
    (served,) = model.service.models.loaded.values()
    prompter = served.files.prompter
    assert counted == len(prompter.tokenizer.encode(prompter.render(Request((Message("user", text),))).rendered))


@pytest.mark.parametrize("path", ["/playground/inspect", "/v1/chat/completions"])
@pytest.mark.parametrize("blank", [0, MOST_AT_ONCE], ids=["dense", "blank at first"])
def test_a_text_far_past_the_context_is_refused_without_being_tokenized_whole(model, tokenized, path, blank):
    text = path + " " * blank + "a " * 300_000  # a text of its own, since tokens are cached
    reply = model.http.post(path, json={"model": "gpt-4o", "messages": user(text)})
    assert (reply.status_code, wire.error("chat", reply)["code"]) == (400, "context_length_exceeded")
    assert max(tokenized) <= MOST_AT_ONCE


def test_a_count_leaves_out_the_tools_that_the_request_would(model):
    unusable = {"name": "broken", "description": "Many words. " * 50, "input_schema": {"$ref": "#/nowhere"}}
    body = wire.body("messages", tools=[FAN], max_tokens=10)
    body["tools"].append(unusable)
    reply = model.http.post("/v1/messages", json=body)
    assert "invalid_tools" in reply.headers["x-surecall-omitted"]
    assert model.http.post(COUNT, json=body).json()["input_tokens"] == len(model.jobs[0].prompt)
