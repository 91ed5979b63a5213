import json
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from gateway import cli
from gateway.config import ModelConfig
from gateway.engines.vllm import process
from gateway.engines.vllm.options import environment, flags
from gateway.service.models.engines import launch_of
from tests.support.processes import GRANITE, ROOT


def launch(name="a", **keys):
    return launch_of(ModelConfig(name=name, **keys))


@pytest.mark.parametrize(("keys", "drafts"), [({}, "1"), ({"speculation": "off"}, "0"), ({"task": "embed"}, "0")])
def test_the_plug_in_is_told_whether_to_draft(monkeypatch, keys, drafts):
    monkeypatch.setenv("SURECALL_DRAFTS", "1")
    assert environment(launch(**keys))["SURECALL_DRAFTS"] == drafts


@pytest.mark.parametrize(
    ("keys", "shares"), [({}, "1"), ({"args": ["--long_prefill_token_threshold=0"]}, "0"), ({"task": "embed"}, "0")]
)
def test_the_plug_in_cuts_long_prompts_unless_the_operator_has_chosen(keys, shares):
    assert environment(launch(**keys))["SURECALL_SHARES_STEPS"] == shares


def test_a_model_sees_only_its_own_gpus():
    assert environment(launch(gpus=[1]))["CUDA_VISIBLE_DEVICES"] == "1"


def test_workers_listen_on_loopback_unless_they_span_machines(monkeypatch):
    monkeypatch.delenv("VLLM_HOST_IP", raising=False)
    assert environment(launch())["VLLM_HOST_IP"] == "127.0.0.1"
    assert "VLLM_HOST_IP" not in environment(launch(args=["--nnodes", "2"]))


def test_the_server_that_the_plug_in_knows_is_run(monkeypatch):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    assert environment(launch())["VLLM_USE_RUST_FRONTEND"] == "0"


def test_qwen3_is_loaded_as_a_classifier_only_to_rerank():
    config = {"architectures": ["Qwen3ForCausalLM"]}
    *_, option, overrides = flags(launch(task="rerank"), config)
    assert (option, json.loads(overrides)["classifier_from_token"]) == ("--hf-overrides", ["no", "yes"])
    assert "--hf-overrides" not in flags(launch(task="embed"), config)


@pytest.fixture
def run_vllm(monkeypatch):
    """Gives what `surecall vllm` would run: its arguments and its environment."""
    ran = []
    monkeypatch.setattr(process, "installed", lambda: "/bin/vllm")
    monkeypatch.setattr("os.execve", lambda path, line, env: ran.extend([line, env]))
    monkeypatch.setenv("SURECALL_API_KEY", "secret")

    def run(*args):
        result = CliRunner().invoke(cli.app, ["vllm", *args])
        assert result.exit_code == 0, result.output
        return ran

    return run


def test_the_command_gives_vllm_what_the_gateway_would(run_vllm):
    args = ["--port", "8100", "-tp", "2", "--hf-overrides", '{"a": 1}']
    line, env = run_vllm(GRANITE, *args)
    managed = launch(GRANITE, args=args)
    ours = flags(managed, {})
    assert line == ["/bin/vllm", "serve", GRANITE, "--host", "127.0.0.1", *ours]
    assert (Path(env["PYTHONPATH"].split(":")[-1]) / "surecall_vllm.py").exists()
    assert (env["VLLM_NO_USAGE_STATS"], "SURECALL_API_KEY" in env) == ("1", False)


def test_the_compose_file_runs_that_command(run_vllm):
    engine = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["engine-0"]
    assert engine["entrypoint"] == ["surecall", "vllm"]
    line, _ = run_vllm(*(re.sub(r"\$\{\w+:-(.*)\}", r"\1", arg) for arg in engine["command"]))
    assert "--structured-outputs-config" in line
    assert "127.0.0.1" not in line


@pytest.mark.parametrize(("kind", "is_mistral"), [("ministral3", True), ("mistral", True), ("llama", False)])
def test_a_mistral_repository_is_loaded_from_its_hugging_face_files(kind, is_mistral):
    ours = " ".join(flags(launch(), {"model_type": kind}))
    assert ("--config-format hf --load-format hf" in ours) == is_mistral
