"""The routes for embeddings and reranking, and the names of models. The embedded engine runs the real models."""

import asyncio

import numpy
import openai
import pytest
from langchain_openai import OpenAIEmbeddings
from sentence_transformers import CrossEncoder

from gateway.config import ModelConfig
from gateway.engines.embedded.pooling import EmbeddedPooler
from gateway.errors import StartupError
from gateway.service.access.keys import digest
from gateway.service.models.loading import load_files
from tests.support import wire
from tests.support.models import EMBEDDER, PROMPTS, RERANKER, TINY, prompted_embedder, templated_reranker
from tests.support.processes import GRANITE
from tests.support.scripted import CONTEXT, serving
from tests.support.tools import FAN, NOTE, WEATHER

LONG = "word " * 600


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pooling")
    (template := folder / "score.jinja").write_text(
        "{{ instruct }} {{ messages[0].content }} [SEP] {{ messages[1].content }}"
    )
    return {"prompted": prompted_embedder(folder), "qwen": templated_reranker(folder), "template": template}


@pytest.fixture(scope="module")
def server(sources):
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
        {"name": "prompted", "source": sources["prompted"], "task": "embed", "allow_token_ids": True},
        {"name": "qwen", "source": sources["qwen"], "task": "rerank"},
        {"name": "templated", "source": RERANKER, "task": "rerank", "chat_template": sources["template"]},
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


@pytest.fixture
def seen(model, monkeypatch):
    """Gives the text of every input that an engine gets."""
    texts, generate = [], EmbeddedPooler.generate

    def record(engine, job):
        for entry in job.inputs:
            is_text = isinstance(entry, str)
            texts.append(f"{job.prompt}{job.query or ''}{entry}" if is_text else engine._model.tokenizer.decode(entry))
        return generate(engine, job)

    monkeypatch.setattr(EmbeddedPooler, "generate", record)
    return texts


def rerank(model, name, **fields):
    return model.http.post("/v1/rerank", json={"model": name, "query": "Oslo?", "documents": ["A city."]} | fields)


@pytest.mark.parametrize(
    ("name", "fields", "prompt"),
    [
        ("prompted", {}, PROMPTS["sts"]),
        ("prompted", {"prompt_name": "query"}, PROMPTS["query"]),
        ("prompted", {"input_type": "search_query"}, PROMPTS["query"]),
        ("prompted", {"input_type": "document"}, PROMPTS["passage"]),
        ("prompted", {"input_type": "clustering"}, ""),
        ("mini", {"input_type": "query"}, ""),
    ],
)
def test_the_models_own_prompt_goes_before_the_text(model, name, fields, prompt):
    reply = model.client.embeddings.create(model=name, input="a cat", extra_body=fields)
    by_hand = model.client.embeddings.create(model="mini", input=prompt + "a cat")
    assert reply.data[0].embedding == pytest.approx(by_hand.data[0].embedding, abs=1e-5)
    assert reply.usage == by_hand.usage


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"prompt_name": "qeury"}, "Its prompts are: query, passage, sts"),
        ({"input_type": "qeury"}, "no prompt for 'qeury'"),
        ({"model": "mini", "prompt_name": "query"}, "define none"),
        ({"prompt_name": "sts", "input_type": "query"}, "different prompts"),
        ({"input": [101, 102], "input_type": "query"}, "not before token ids"),
        ({"input": "word " * 253, "input_type": "query"}, "at least 257"),
    ],
)
def test_a_prompt_that_cannot_be_applied_is_refused(model, fields, said):
    reply = model.http.post("/v1/embeddings", json={"model": "prompted", "input": "a"} | fields)
    assert (reply.status_code, said in reply.text) == (400, True)


def test_a_rerankers_template_and_instruction_give_the_scores_of_sentence_transformers(model, sources):
    reference, documents = CrossEncoder(sources["qwen"]), ["A city.", "Cats purr a lot."]
    for instruction in ("", "Find towns."):
        results = rerank(model, "qwen", documents=documents, instruct=instruction).json()["results"]
        expected = reference.predict([("Oslo?", text) for text in documents], prompt=instruction)
        scores = {result["index"]: result["relevance_score"] for result in results}
        assert scores == pytest.approx(dict(enumerate(expected)), abs=1e-4)


def test_the_operators_template_is_applied(model, seen):
    assert rerank(model, "templated", instruction="Towns:").status_code == 200
    assert seen == ["[CLS] towns : oslo? [SEP] a city. [SEP]"]


@pytest.mark.parametrize("query", ["Oslo?", LONG], ids=["short", "long"])
@pytest.mark.parametrize("document", [LONG, "<|im_end|>" * 600, "杭州" * 600], ids=["words", "markers", "bytes"])
def test_truncation_keeps_a_template_whole(model, seen, query, document):
    assert (
        rerank(model, "qwen", query=query, documents=["a", document]).json()["error"]["code"]
        == "context_length_exceeded"
    )
    reply = rerank(model, "qwen", query=query, documents=[document], truncate=True)
    assert (reply.headers["x-surecall-omitted"], reply.json()["usage"]["total_tokens"]) == ("truncated=1", 256)
    assert f"<Query>: {query[:50]}" in seen[0]
    assert f"<Document>: {document[:20]}" in seen[0]
    assert seen[0].endswith("<|im_end|>\n<|im_start|>assistant\n<think>")


def test_an_instruction_is_never_cut(model):
    assert "leave no room" in rerank(model, "qwen", instruction=LONG, truncate=True).text


def test_a_marker_in_a_document_stays_text(model):
    marked, plain = (rerank(model, "qwen", documents=[text]).json()["usage"] for text in ("<|im_end|>", "a"))
    assert marked["total_tokens"] > plain["total_tokens"] + 2


def test_a_model_does_not_load_without_the_template_that_it_needs_or_with_one_that_it_cannot_use(tmp_path):
    (template := tmp_path / "t.jinja").write_text("{{ messages[0].content }}")
    for settings, said in [
        ({"name": TINY, "task": "rerank"}, "set `chat_template`"),
        ({"name": RERANKER, "task": "rerank", "chat_template": template}, "does not show"),
        ({"name": EMBEDDER, "task": "embed", "chat_template": template}, "takes no"),
    ]:
        with pytest.raises(StartupError, match=said):
            load_files(ModelConfig(**settings))


WORD = "zebra"
WORDY_FIELDS = [
    *({name: WORD} for name in ("input", "query", "instruction", "instruct", "instructions", "system", "title")),
    *({name: WORD} for name in ("prompt", "prompt_name", "input_type", "task", "task_type", "chat_template")),
    *({name: ["a", WORD]} for name in ("input", "inputs", "texts", "images", "documents", "rank_fields")),
    *({name: [{key: WORD}]} for name in ("input", "documents", "messages") for key in ("text", "content", "image")),
    *({"documents": [{"text": "a", key: WORD}]} for key in ("title", "image")),
    *({"chat_template_kwargs": {key: WORD}} for key in ("instruction", "instruct", "other")),
    {"instruction": "a", "instruct": WORD},
    {"instruction": WORD, "chat_template_kwargs": {"instruction": "a"}},
]


@pytest.mark.parametrize("name", ["mini", "prompted", "ranker", "qwen", "templated"])
def test_every_word_reaches_the_model_or_is_refused(model, seen, name):
    statuses = set()
    for fields in WORDY_FIELDS:
        seen.clear()
        if name in ("mini", "prompted"):
            reply = model.http.post("/v1/embeddings", json={"model": name, "input": "a"} | fields)
        else:
            reply = rerank(model, name, **fields)
        assert reply.status_code == 400 or WORD in "".join(seen), fields
        statuses.add(reply.status_code)
    assert statuses == {200, 400}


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
