from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gateway.engines.base import Job
from gateway.engines.embedded.engine import hardware
from gateway.engines.embedded.sampler import BatchSampler, RowSampler, draw
from gateway.types import Sampling
from tests.support.matching import BYTES

CHANCES = [0.5, 0.3, 0.15, 0.05]


def batch(*jobs):
    sampler = BatchSampler(BYTES)
    sampler.rows = {str(index): RowSampler(job, BYTES) for index, job in enumerate(jobs)}
    sampler.prepare_tensor_args([SimpleNamespace(state=SimpleNamespace(request_id=name)) for name in sampler.rows])
    return sampler


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.7}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0}, [1, 0, 0, 0]),
        ({"min_p": 0.2}, [0.526, 0.316, 0.158, 0]),
    ],
)
def test_draws_follow_the_settings(settings, expected):
    random, sampling = np.random.default_rng(0), Sampling(**settings)
    drawn = [draw(np.log(np.float32(CHANCES)), sampling, random) for _ in range(3000)]
    assert np.bincount(drawn, minlength=4) / 3000 == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, b"aaaa"),
        ({"presence_penalty": 2}, b"abaa"),
        ({"frequency_penalty": 0.6}, b"aaba"),
        ({"repetition_penalty": 2}, b"abaa"),
        ({"logit_bias": {ord("b"): 5, ord("z"): 100}}, b"bbbb"),
    ],
)
def test_penalties_act_within_the_grammar(settings, expected):
    sampler = batch(Job([0], "start: /[ab]{9}/", 9, Sampling(temperature=0, **settings)))
    logits = torch.zeros(1, BYTES.vocab_size)
    logits[0, list(b"abz")] = torch.tensor([3.0, 2, 9])
    assert bytes(int(sampler(logits.clone(), None).argmax()) for _ in range(4)) == expected


def test_a_broken_grammar_fails_its_own_row_only(capfd):
    sampler = batch(*(Job([0], f"start: {body}", 9, Sampling()) for body in ("undefined", '"a"')))
    assert sampler(torch.zeros(2, BYTES.vocab_size), None).argmax(1).tolist() == [BYTES.eos_token, ord("a")]
    assert [bool(row.failure) for row in sampler.rows.values()] == [True, False]
    assert "undefined" not in capfd.readouterr().err


@pytest.mark.parametrize(("feature", "dtype"), [("avx2", torch.float32), ("amx_bf16", torch.bfloat16)])
def test_bfloat16_only_where_the_cpu_has_it(monkeypatch, feature, dtype):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {feature: True})
    assert hardware(torch.bfloat16) == ("cpu", dtype)
