"""What vLLM's own configuration and graph dispatcher make of our options, on GPUs that are only described."""

import json

import pytest

from gateway.engines.vllm.options import Launch, flags
from tests.support.vllm import inside_shipped_vllm

pytestmark = pytest.mark.vllm

MTP = ("--spec-method", "mtp", "--spec-tokens", "2")
DRAFTING = {
    # The GPU, the model and the operator's options: the longest draft
    **{(gpu, model): 31 for gpu in ("H100", "A100") for model in ("dense", "experts")},
    **{(gpu, "recurrent"): 7 for gpu in ("H100", "A100")},
    ("H100", "latent"): 31,
    ("A100", "latent", "--max-num-seqs", "32"): 7,
    ("H100", "sparse"): 3,
    ("H100", "sparse", "--max-num-seqs", "128"): 31,
    ("H100", "dense", "--kv-cache-dtype", "fp8"): 31,
    ("A100", "dense", "--kv-cache-dtype", "fp8", "--attention-backend", "TRITON_ATTN"): 31,
    ("H100", "recurrent without replay"): 3,
    ("H100", "recurrent", *MTP): 7,
    ("H100", "recurrent", "--speculative-config", '{"method": "mtp", "num-speculative-tokens": 2}'): 7,
    **{("H100", "recurrent", "--replayssm-buffer-len", length): 3 for length in ("4", "64")},
    ("H100", "dense", "--max-num-seqs", "64"): 31,
    ("H100", "dense", "--max-num-seqs", "16"): 31,
    ("H100", "dense", "--max-num-seqs", "1"): 31,
    ("H100", "dense", "--async-scheduling"): 31,
    ("H100", "dense", "-dp", "2"): 31,
    ("H100", "dense", "-tp", "2"): 31,
    ("H100", "dense", "--enable-lora"): 31,
    ("A100", "dense", "--enable-lora", "--max-num-batched-tokens", "2048"): 7,
}
NOT_DRAFTING = {
    ("A100", "latent"): "latent_attention",
    ("A100", "dense", "--kv-cache-dtype", "fp8"): "flashinfer",
    ("H100", "mamba"): "recurrent_layers",
    ("H100", "recurrent without rollback"): "recurrent_layers",
    ("H100", "experts", "-dp", "2"): "data_parallelism",
    ("H100", "dense", "-pp", "2"): "pipeline_parallelism",
    ("H100", "dense", "--scheduler-cls", "vllm.v1.core.sched.async_scheduler.AsyncScheduler"): "own_scheduler",
    ("H100", "dense", "--spec-method", "ngram", "--spec-tokens", "3"): "own_speculation",
    ("H100", "recurrent", *MTP, "-sc", '{"draft_sample_method": "probabilistic"}'): "own_speculation",
    ("A100", "dense", "--enable-lora", "--max-num-batched-tokens", "512"): "lora_budget",
}
SERIAL = ("H100", "dense", "--no-async-scheduling")


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    keys = [*DRAFTING, *NOT_DRAFTING, SERIAL]
    cases = [(gpu, model, flags(Launch(model, args), {})) for gpu, model, *args in keys]
    results = inside_shipped_vllm("gpu_configs", tmp_path_factory.mktemp("configs"), json.dumps(cases))
    return dict(zip(keys, results, strict=True))


@pytest.mark.parametrize("case", DRAFTING, ids=" ".join)
def test_plain_and_padded_steps_get_whole_graphs_and_steps_overlap(configs, case):
    config = configs[case]
    limits, widths = config["limits"], dict(config["limits"]["graphs"])
    assert (limits["longest"], config["scheduler"], config["overlaps"]) == (DRAFTING[case], "Overlapping", True)
    assert widths or config["sequences"] == 1
    for load, width, graph in config["graphs"]:
        is_plain = width == 1 + limits["head"] and load * width <= 512
        if is_plain or load <= widths.get(width, 0):
            assert graph == "FULL", (load, width)
        elif width == 6 and load <= 64:
            assert graph == "PIECEWISE", (load, width)


@pytest.mark.parametrize("case", DRAFTING, ids=" ".join)
def test_drafting_reserves_little_memory(configs, case):
    config = configs[case]
    assert not config["token histories on the gpu"]
    assert config["states for drafts"] == (3 if DRAFTING[case] == 3 and "recurrent" in case[1] else 0)
    if case[0] == "A100":  # Hopper does not use that kernel
        assert config["latent workspace"] <= configs["A100", "latent"]["latent workspace"] < 2 * 2**30


@pytest.mark.parametrize("case", NOT_DRAFTING, ids=" ".join)
def test_elsewhere_vllm_runs_as_it_would_without_us(configs, case):
    config = configs[case]
    assert (config["obstacle"], config["scheduler"]) == (NOT_DRAFTING[case], "AsyncScheduler")
    assert (config["speculator"] is not None) == (config["obstacle"] == "own_speculation")


def test_only_the_operators_head_makes_drafts_on_the_workers(configs):
    assert configs["H100", "recurrent"]["speculator"] == "IdleSpeculator"
    with_head = configs["H100", "recurrent", *MTP]
    assert (with_head["speculator"], with_head["limits"]["head"]) == ("MTPSpeculator", 2)


def test_the_operator_can_turn_overlap_off(configs):
    assert (configs[SERIAL]["scheduler"], configs[SERIAL]["limits"]["overlaps"]) == ("Serial", False)


def test_a_long_prompt_leaves_half_of_a_step_to_others(configs):
    tiny_steps = ("A100", "dense", "--enable-lora", "--max-num-batched-tokens", "512")
    cases = [("H100", "dense"), ("A100", "dense"), ("H100", "mamba"), tiny_steps]
    assert [configs[case]["long prefill"] for case in cases] == [4096, 1024, 4096, 0]
