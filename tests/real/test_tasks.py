"""Images, embeddings, reranking, completions and adapters with real models. Each test starts one engine at a time."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy
import pytest
import torch
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

from gateway.engines.embedded.engine import hardware
from tests.support import wire
from tests.support.models import (
    EMBEDDER,
    RERANKER,
    TINY,
    image_part,
    picture,
    prompted_embedder,
    quick_seer,
    templated_reranker,
)
from tests.support.processes import ROOT, gateway
from tests.support.tools import user
from tests.support.vllm import VLLM, VLLM_ARGS, VLLM_ENV, vllm_server

ON_VLLM = [pytest.mark.vllm, pytest.mark.slow]
both_engines = pytest.mark.parametrize("engine", ["embedded", pytest.param("vllm", marks=ON_VLLM)])
only_vllm = pytest.mark.parametrize("engine", [pytest.param("vllm", marks=ON_VLLM)])
TEXTS = ["Oslo is the capital of Norway.", "  Cats purr. ", "杭州 ÉTÉ", "word " * 300 + "end " * 300]


@contextmanager
def served(folder, engine, source, **model):
    keys = {"command": VLLM, "args": VLLM_ARGS} if engine == "vllm" else {}
    with gateway(folder, VLLM_ENV if keys else None, name="m", source=source, engine=engine, **keys, **model) as server:
        yield server.ready()


@both_engines
def test_a_vision_model_tells_red_from_blue(tmp_path, engine):
    # This model knows no tools. In a call it only copies the prompt's example, so it is asked in words.

    def ask(case):
        colour, in_result = case
        image, question = image_part("chat", picture(colour)), "What color is the image?"
        messages = user([image, {"type": "text", "text": question}])
        if in_result:
            messages = [*user("Take a picture."), *wire.exchange("chat", "c", "camera", {}, [image]), *user(question)]
        reply = client.chat.completions.create(model="m", messages=messages, max_tokens=16)
        return " ".join(re.findall("red|blue", reply.choices[0].message.content.lower())[:1])

    cases = [(colour, in_result) for in_result in (False, True) for colour in ("red", "blue")]
    with served(tmp_path, engine, quick_seer(tmp_path), context_length=2048) as server, ThreadPoolExecutor() as pool:
        client = server.client()
        assert "see" in client.models.retrieve("m").abilities
        assert list(pool.map(ask, cases)) == [colour for colour, _ in cases]
        for content in ("Hi.", [image_part("chat", picture()), {"type": "text", "text": "Its colour?"}]):
            choice = client.chat.completions.create(
                model="m", messages=user(content), max_tokens=4, logprobs=True
            ).choices[0]
            assert (
                "".join(entry.token for entry in choice.logprobs.content).strip()
                == choice.message.content.strip()
                != ""
            )


@both_engines
def test_embeddings_agree_with_sentence_transformers(tmp_path, engine):
    with served(tmp_path, engine, EMBEDDER, task="embed") as server:
        reply = server.client().embeddings.create(model="m", input=TEXTS, extra_body={"truncate": True})
    expected = SentenceTransformer(EMBEDDER).encode(TEXTS)
    assert numpy.array([entry.embedding for entry in reply.data]) == pytest.approx(expected, abs=5e-3)


@both_engines
def test_scores_agree_with_sentence_transformers(tmp_path, engine):
    body = {"model": "m", "query": "What is the capital of Norway?", "documents": TEXTS, "truncate": True}
    with served(tmp_path, engine, RERANKER, task="rerank") as server:
        results = httpx.post(f"{server.url}/v1/rerank", json=body, timeout=60).json()["results"]
    expected = CrossEncoder(RERANKER).predict([(body["query"], text) for text in TEXTS])
    assert {r["index"]: r["relevance_score"] for r in results} == pytest.approx(dict(enumerate(expected)), abs=0.1)


@only_vllm
def test_an_embedders_prompts_agree_with_sentence_transformers(tmp_path, engine):
    source, names = prompted_embedder(tmp_path), (None, "query")
    with served(tmp_path, engine, source, task="embed") as server:
        create = server.client().embeddings.create
        replies = [create(model="m", input=TEXTS[0], extra_body={"prompt_name": name}) for name in names]
    reference = SentenceTransformer(source)
    for name, reply in zip(names, replies, strict=True):
        assert reply.data[0].embedding == pytest.approx(reference.encode(TEXTS[0], prompt_name=name), abs=0.005)


@only_vllm
def test_a_rerankers_template_agrees_with_sentence_transformers(tmp_path, engine):
    source = templated_reranker(tmp_path)
    body = {"model": "m", "query": "Oslo?", "documents": TEXTS[:3], "instruction": "Find towns."}
    with served(tmp_path, engine, source, task="rerank") as server:
        results = httpx.post(f"{server.url}/v1/rerank", json=body, timeout=60).json()["results"]
    expected = CrossEncoder(source).predict([("Oslo?", text) for text in TEXTS[:3]], prompt=body["instruction"])
    assert {r["index"]: r["relevance_score"] for r in results} == pytest.approx(dict(enumerate(expected)), abs=0.03)


@both_engines
def test_log_probabilities_agree_with_the_models_own(tmp_path, engine):
    """The reference is float32. An engine that computes in bfloat16 is allowed that type's rounding.

    This model's logits reach 26, where bfloat16 has steps of 0.125. That alone puts transformers' own first logprob
    off by 0.35, and the mean by 0.005. A temperature of only 0.9 would put them off by 1.4 and 0.02.
    """
    prompt = "Norway's capital is Oslo. " * 45 + "Sweden's capital is"
    request = {"model": "m", "prompt": prompt, "echo": True, "logprobs": 2, "max_tokens": 1}
    # Both are greedy, and no logprob may depend on the temperature.
    samplings = [{"temperature": 0}, {"temperature": 2, "top_k": 1}]
    with served(tmp_path, engine, TINY, task="complete", context_length=1024) as server:
        replies = [server.client().completions.create(**request, extra_body=sampling) for sampling in samplings]
    ids = torch.tensor(AutoTokenizer.from_pretrained(TINY).encode(f"{prompt} Stockholm"))
    with torch.no_grad():
        own = AutoModelForCausalLM.from_pretrained(TINY, dtype="float32")(ids[None]).logits[0, :-1].log_softmax(-1)
    expected = own[range(len(own)), ids[1:]].numpy()
    in_float32 = hardware(torch.bfloat16)[1] == torch.float32  # `local_vllm` chooses alike
    largest = {"embedded": 0.002, "vllm": 0.25}[engine] if in_float32 else 0.5
    for (choice,) in (reply.choices for reply in replies):
        assert choice.text == f"{prompt} Stockholm"
        errors = abs(numpy.array(choice.logprobs.token_logprobs[1:]) - expected)
        assert errors.max() < largest
        assert errors.mean() < 0.01
        assert errors[-1] < 0.05  # the sampler gives this one, and it is only 0.1 from certainty


@pytest.mark.vllm
@pytest.mark.slow
def test_an_adapter_changes_the_output_only_under_its_own_name(tmp_path):
    (folder := tmp_path / "adapter").mkdir()
    settings = {"peft_type": "LORA", "r": 32, "lora_alpha": 32, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    random = torch.Generator().manual_seed(0)
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{half}.weight": torch.randn(
            shape, generator=random
        )
        for layer in range(30)
        for half, shape in (("A", (32, 576)), ("B", (576, 32)))
    }
    save_file(weights, folder / "adapter_model.safetensors")
    adapter = {"name": "noisy", "base": "m", "source": str(folder)}
    with served(tmp_path, "vllm", TINY, context_length=1024, others=[adapter]) as server:
        question = user("What is the capital of Norway? " * 10)
        replies = [
            server.client().chat.completions.create(model=name, messages=question, max_tokens=12)
            for name in ("m", "noisy", "m")
        ]
        assert "drafts calls" in server.log
    before, adapted, after = (reply.choices[0].message.content for reply in replies)
    assert "Oslo" in before
    assert before == after != adapted


@pytest.mark.vllm
@pytest.mark.slow
def test_the_evaluation_harness_scores_the_same_as_on_the_engine(tmp_path):
    capitals = {"Norway": "Oslo", "France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Tuvalu": "Funafuti"}
    choices = sorted(capitals.values())
    rows = [
        {"country": country, "choices": choices, "label": choices.index(city)} for country, city in capitals.items()
    ]
    (tmp_path / "data.json").write_text(json.dumps(rows))
    task = {"task": "capitals", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "data.json"}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "doc_to_text": "The capital of {{country}} is"}
    task |= {"doc_to_choice": "choices", "doc_to_target": "label", "metric_list": [{"metric": "acc"}]}
    (tmp_path / "capitals.yaml").write_text(json.dumps(task))

    def scored(url, name):
        model = f"model={TINY},base_url={url}/v1/completions"
        line = [
            ROOT / ".venv-tools/bin/lm_eval",
            "--model",
            "local-completions",
            "--model_args",
            model,
            "--batch_size",
            "5",
        ]
        line += ["--tasks", "capitals", "--include_path", ".", "--log_samples", "--output_path", name]
        subprocess.run(line, cwd=tmp_path, check=True)
        samples = list(map(json.loads, next((tmp_path / name).rglob("samples_*")).read_text().splitlines()))
        return [sample["acc"] for sample in samples], [float(r[0]) for s in samples for r in s["filtered_resps"]]

    with vllm_server(tmp_path, model=TINY) as engine, gateway(tmp_path, name=TINY, url=engine.url) as server:
        ours, own = scored(server.ready().url, "ours"), scored(engine.url, "own")
    assert (ours[0], len(ours[1])) == (own[0], 25)
    assert ours[1] == pytest.approx(own[1], abs=0.05)
    assert sum(ours[0]) >= 3
