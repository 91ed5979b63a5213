"""The routes for embeddings and reranking, and the names of models. The embedded engine runs the real models."""

import asyncio

import numpy
import openai
import pytest
from langchain_openai import OpenAIEmbeddings

from gateway.service.access.keys import digest
from tests.support import wire
from tests.support.models import EMBEDDER, RERANKER
from tests.support.processes import GRANITE
from tests.support.scripted import CONTEXT, serving
from tests.support.tools import FAN, NOTE, WEATHER

LONG = "word " * 600


@pytest.fixture(scope="module")
def server():
    others = [
        {
            "name": "mini",
            "source": EMBEDDER,
            "revision": "main",
            "task": "embed",
            "aliases": ["text-embedding-*", "gemini-*"],
        },
        {"name": "ids", "source": EMBEDDER, "task": "embed", "allow_token_ids": True},
        {"name": "ranker", "source": RERANKER, "task": "rerank", "aliases": ["deepseek-*"]},
    ]
    keys = [{"name": "all", "sha256": digest("unused")}, {"name": "few", "sha256": digest("few"), "models": "ids"}]
    others = [other | {"engine": "embedded"} for other in others]
    with serving({"keys": keys}, others=others, select_tools={"keep": 1, "model": "mini"}) as engine:
        engine.http.headers["x-api-key"] = "unused"
        yield engine


def embed(model, given, name="text-embedding-3-small", **options):
    return numpy.array(
        [entry.embedding for entry in model.client.embeddings.create(model=name, input=given, **options).data]
    )


def test_floats_base64_and_dimensions(model):
    packed, floats = embed(model, ["a cat", "世界"]), embed(model, ["a cat", "世界"], encoding_format="float")
    assert packed.shape == (2, 384)
    assert (packed == floats).all()
    short = embed(model, "a cat", dimensions=64)[0]
    assert short == pytest.approx(packed[0, :64] / numpy.linalg.norm(packed[0, :64]), abs=1e-5)
    with pytest.raises(openai.BadRequestError, match="have 384"):
        embed(model, "a", dimensions=1536)


def test_token_ids_are_refused_unless_the_operator_allows_them(model):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed(model, [[101, 4937, 102]])
    assert embed(model, [101, 4937, 102], "ids") == pytest.approx(embed(model, "cat"), abs=1e-5)
    client = OpenAIEmbeddings(base_url=f"{model.url}/v1", api_key="unused", check_embedding_ctx_length=False)
    assert client.embed_documents(["cat"]) == pytest.approx(embed(model, "cat"), abs=1e-5)


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("embeddings", {"model": "mini", "input": ["a", LONG]}, "input[1]"),
        ("embeddings", {"model": "mini", "input": ["a" + " " * 100_000 + "b"]}, "input[0]"),
        ("rerank", {"model": "ranker", "query": "a", "documents": ["a", {"text": LONG}]}, "documents[1]"),
    ],
)
def test_an_input_that_is_too_long_is_an_error_unless_truncation_is_asked_for(model, path, body, param):
    error = model.http.post(f"/v1/{path}", json=body).json()["error"]
    assert (error["code"], error["param"]) == ("context_length_exceeded", param)
    for asked in ({"truncate": "END"}, {"truncate_prompt_tokens": -1}):
        assert model.http.post(f"/v1/{path}", json=body | asked).headers["x-surecall-omitted"] == "truncated=1"


def test_reranking_gives_the_best_first(model):
    documents = [
        "Cats purr.",
        {"text": "Oslo is the capital of Norway."},
        {"title": "Bergen", "text": "A city in Norway."},
    ]
    body = {"model": "ranker", "query": "What is Norway's capital?", "documents": documents, "top_n": 2}
    results = model.http.post("/v1/rerank", json=body).json()["results"]
    assert [result["index"] for result in results] == [1, 2]
    assert (results[0]["document"], "Bergen" in results[1]["document"]["text"]) == (documents[1], True)


def test_a_model_that_lacks_the_task_names_those_that_have_it(model):
    with pytest.raises(openai.BadRequestError, match=r"cannot embed\. These can: mini, ids"):
        embed(model, "a", "gpt-4o")
    with pytest.raises(openai.BadRequestError, match=f"cannot chat. These can: {GRANITE}"):
        model.chat(model="mini")
    assert embed(model, "a", "gemini-embedding-001").shape == (1, 384)


def test_names(model):
    assert model.client.embeddings.create(model=EMBEDDER, input="a").model == "mini"
    with pytest.raises(openai.NotFoundError):
        model.chat(model="deepseek-ai/DeepSeek-V3")
    cards = {card.id: (card.context_length, card.abilities) for card in model.client.models.list()}
    assert (cards[GRANITE], cards["mini"]) == ((CONTEXT, ["chat", "complete"]), (256, ["embed"]))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", {"model": "mini", "input": "a"}),
        ("/v1/rerank", {"model": "ranker", "query": "a", "documents": ["a"]}),
        ("/v1/completions", {"model": GRANITE, "prompt": "a"}),
    ],
)
def test_keys_and_metrics_hold_on_every_route(model, path, body):
    statuses = [
        model.http.post(path, json=body, headers={"x-api-key": key}).status_code for key in ("no", "few", "unused")
    ]
    assert statuses == [401, 403, 200]
    assert (
        f'surecall_tokens_total{{key="all",kind="prompt",model="{body["model"]}"}}' in model.http.get("/metrics").text
    )


def test_tool_selection_uses_a_served_model(model):
    model.http.post(wire.PATHS["chat"], json=wire.body("chat", "Will it rain in Oslo?", [FAN, WEATHER, NOTE]))
    assert [name for name in ("set_fan", "get_weather", "save_note") if name in model.prompt()] == ["get_weather"]


def test_a_removed_key_loses_its_running_request(model, monkeypatch):
    service, whole = model.service, model.service.config

    async def remove_the_key_meanwhile(*_, **__):
        service.apply(whole.model_copy(update={"keys": whole.keys[:1]}))
        await asyncio.sleep(30)

    monkeypatch.setattr(type(service.models.loaded["ids"].pooler), "pool", remove_the_key_meanwhile)
    reply = model.http.post("/v1/embeddings", json={"model": "ids", "input": "a"}, headers={"x-api-key": "few"})
    model.loop.call_soon_threadsafe(service.apply, whole)
    assert (reply.status_code, "revoked" in reply.text) == (401, True)
