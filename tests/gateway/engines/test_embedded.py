"""The embedded engine against plain decoding, on a tiny model with random weights."""

import asyncio
from random import Random

import numpy as np
import pytest
import torch
from llguidance import LLMatcher
from transformers import AutoModelForCausalLM, Qwen2Config

from gateway.engines.base import Job, ModelSource, ModelSpec
from gateway.engines.embedded import engine as embedded
from gateway.types import Sampling
from grammars.vocabulary import Vocabulary
from tests.support.matching import BYTES

GRAMMAR = 'start: (/[a-z]{3}/ " is followed by this fixed text, ")~3 /[a-z]{3}/ "."'


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    window = {"use_sliding_window": True, "sliding_window": 64, "max_window_layers": 1}
    config = Qwen2Config(vocab_size=BYTES.vocab_size, num_hidden_layers=2, initializer_range=0.3, **sizes, **window)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model.save_pretrained(folder := tmp_path_factory.mktemp("tiny"))
    return model, str(folder)


def plainly(model, job):
    matcher, written = LLMatcher(BYTES, job.grammar), []
    while len(written) < job.max_tokens and not {*written} & {BYTES.eos_token, *job.stop_tokens}:
        with torch.no_grad():
            logits = model(torch.tensor([job.prompt + written])).logits[0, -1].numpy()
        allowed = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)]
        written.append(int(np.where(allowed, logits, -np.inf).argmax()))
        matcher.consume_token(written[-1])
    return written


def test_a_batch_writes_what_each_request_would_alone_in_fewer_steps(tiny, monkeypatch):
    monkeypatch.setattr(embedded, "hardware", lambda trained: ("cpu", torch.float32))
    random, greedy = Random(0), Sampling(temperature=0)
    jobs = [
        Job(list(random.randbytes(length)), GRAMMAR, most, greedy, frozenset(stops))
        for length, most, stops in [(5, 200, b""), (600, 200, b""), (70, 20, b""), (33, 200, b","), (90, 5, b"")]
    ]

    async def run():
        async with embedded.load(ModelSpec(ModelSource(tiny[1]), Vocabulary(BYTES, {}, [BYTES.eos_token]))) as engine:

            async def steps(job):
                return [step async for step in engine.generate(job)]

            return await asyncio.gather(*map(steps, jobs))

    results = asyncio.run(run())
    assert [[id_ for step in steps for id_ in step.tokens] for steps in results] == [plainly(tiny[0], j) for j in jobs]
    assert [steps[-1].finish for steps in results] == ["stop", "stop", "length", "stop", "length"]
    assert len(results[0]) < sum(len(step.tokens) for step in results[0]) / 3
