import json
import re

import pytest

from gateway import config
from gateway.checkpoint import Checkpoint
from gateway.engines.vllm_process import environment, flags
from gateway.errors import StartupError
from gateway.types import Sampling
from tests.processes import GRANITE, ROOT

CLEAN = "models:\n  - name: a/b\n    speculation: off\n    args: [--tensor-parallel-size, 2]\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "m.yaml").write_bytes(text.encode(encoding))
    return config.load(None, tmp_path / "m.yaml")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(CLEAN.replace("\n", "\r\n"), "utf-8-sig"), (CLEAN, "utf-16"), (CLEAN + "    aliases:\n  -\n", "utf-8")],
)
def test_files_as_people_save_them(tmp_path, text, encoding):
    (model,) = read(tmp_path, text, encoding).models
    assert (model.name, model.speculation, model.args) == ("a/b", "off", ["--tensor-parallel-size", "2"])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (CLEAN + "    contex_length: 1\n", "line 5: models.0.contex_length: unknown key"),
        (CLEAN + "    name: c\n", "`name` is given twice"),
        (CLEAN + "    url: http://127.0.0.1:1\n", "`url` attaches"),
        (CLEAN + "  - name: a/b\n", "listed twice"),
        ("", "models"),
        ("models: [", "line 1"),
    ],
)
def test_mistakes_are_named(tmp_path, text, says):
    with pytest.raises(StartupError, match=says):
        read(tmp_path, text)


def test_the_shipped_file_and_its_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [model.name for model in config.load(None, None).models] == [GRANITE]
    assert "gpt-*" in config.load("some/model", None).models[0].aliases
    uncommented = re.sub(r"(?m)^  # (-|  )", r"  \1", (ROOT / "models.yaml").read_text())
    assert len(read(tmp_path, uncommented).models) == 4


def test_sampling_comes_from_the_request_then_the_file_then_the_model():
    model = Checkpoint(None, {}, {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "top_k": 20}).sampling
    merged = Sampling(temperature=1).over(Sampling(temperature=0.2, top_p=0.5).over(model))
    assert (merged.temperature, merged.top_p, merged.top_k) == (1, 0.5, 20)
    assert Checkpoint(None, {}, {}).sampling.temperature == 0


@pytest.mark.parametrize(
    ("keys", "layers", "speculates"),
    [
        ({}, {"layer_types": ["attention"], "mamba_d_state": 1}, True),
        ({}, {"layer_types": ["linear_attention", "full_attention"]}, False),
        ({}, {"hybrid_override_pattern": "M-M*"}, False),
        ({"speculation": "off"}, {}, False),
        ({"args": ["--data_parallel_size=2"]}, {}, False),
        ({"args": ["-dp", "1"]}, {}, True),
    ],
)
def test_speculation_is_on_only_where_it_is_safe(keys, layers, speculates):
    model = config.ModelConfig(name="a", **keys)
    assert ("--speculative-config" in flags(model, [model], Checkpoint(None, layers, {}).recurrent)) == speculates


@pytest.mark.parametrize(("gpu", "shortest"), [(True, 1), (False, 2)])
def test_only_a_gpu_drafts_from_one_token(gpu, shortest):
    model = config.ModelConfig(name="a")
    assert json.loads(flags(model, [model], False, gpu)[-1])["prompt_lookup_min"] == shortest


def test_models_that_share_a_gpu_split_its_memory():
    a, b, c = models = [
        config.ModelConfig(name=name, gpus=gpus) for name, gpus in zip("abc", [[0], [0], [1]], strict=True)
    ]
    assert flags(a, models, False)[-2:] == flags(b, models, False)[-2:] == ["--gpu-memory-utilization", "0.450"]
    assert "--gpu-memory-utilization" not in flags(c, models, False)
    assert environment(c)["CUDA_VISIBLE_DEVICES"] == "1"


def test_workers_listen_on_loopback_unless_they_span_machines(monkeypatch):
    monkeypatch.delenv("VLLM_HOST_IP", raising=False)
    assert environment(config.ModelConfig(name="a"))["VLLM_HOST_IP"] == "127.0.0.1"
    assert "VLLM_HOST_IP" not in environment(config.ModelConfig(name="a", args=["--nnodes", "2"]))
