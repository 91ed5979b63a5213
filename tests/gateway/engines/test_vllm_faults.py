"""The vLLM client and child process, against a stand-in that fails on demand."""

import signal
from pathlib import Path

import openai
import psutil
import pytest

from tests.support.faults import chat, command, stand_in, state
from tests.support.processes import gateway, wait_until


@pytest.fixture(scope="module")
def attached(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attached")
    with stand_in(folder) as engine, gateway(folder, url=f"{engine.url}/v1/") as server:
        yield server.ready(), engine


def test_the_request_leaves_nothing_to_the_servers_defaults(attached):
    server, engine = attached
    chat(server, "Go", "secret-one", stop="x")
    sent = state(engine)["last"]
    assert {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty"} <= sent.keys()
    assert (sent["max_tokens"], sent["stop_token_ids"]) == (8192 - len(sent["prompt"]), [100257])
    assert "stop" not in sent
    salts = [chat(server, "Go", key) and state(engine)["last"]["cache_salt"] for key in ("secret-one", "secret-two")]
    assert sent["cache_salt"] == salts[0] != salts[1]


def test_the_log_says_whether_vllm_drafts_and_only_then_is_it_sent_hints(attached, tmp_path):
    server, engine = attached
    chat(server, "Go on")
    assert "drafts calls from their schemas" in server.log
    assert "Go on" in str(state(engine)["last"]["vllm_xargs"])
    with stand_in(tmp_path, None, "--fault", "no plug-in") as plain, gateway(tmp_path, url=plain.url) as server:
        chat(server.ready(), "Go on")
        assert "lacks Surecall's plug-in" in server.log
        assert state(plain)["last"]["vllm_xargs"] is None


@pytest.mark.parametrize("fault", ["ERROR", "VANISH", "TRUNCATE", "ABORT"])
def test_a_failure_mid_turn_is_never_a_finish(attached, fault):
    with pytest.raises(openai.InternalServerError):
        chat(attached[0], fault)
    with pytest.raises(openai.APIError, match=r"vLLM|engine"):
        list(chat(attached[0], fault, stream=True))


def test_a_refused_parameter_is_a_400(attached):
    with pytest.raises(openai.BadRequestError) as raised:
        chat(attached[0], "Go", stream=True, extra_body={"min_p": 0.1})
    assert raised.value.param == "min_p"


def test_leaving_cancels_the_request_in_vllm(attached):
    server, engine = attached
    with chat(server, "ENDLESS", stream=True) as stream:
        next(stream)
        assert state(engine)["running"] == 1
    wait_until(lambda: state(engine)["running"] == 0, 10)


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("start", "No available memory"),
        ("tokenizer", "--tokenizer-mode hf"),
        ("grammar", "--structured-outputs-config"),
        ("speculation", "surecall vllm"),
        ("speculation behind a router", "turn its speculation off"),
    ],
)
def test_a_failed_start_says_why(tmp_path, fault, says):
    with gateway(tmp_path, command=command(tmp_path), args=["--fault", fault]) as server:
        assert server.popen.wait(120) == 1
        assert "[vllm] Loading weights" in server.log
        assert says in server.log.partition("did not start")[2]


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_gateway(tmp_path, end):
    with gateway(tmp_path, command=command(tmp_path)) as server:
        assert wait_until(server.health) == 503
        children = psutil.Process(server.ready().popen.pid).children(recursive=True)
        line = next(line for child in children if "--uds" in (line := child.cmdline()))
        folder = Path(line[line.index("--uds") + 1]).parent
        assert (len(children), folder.stat().st_mode & 0o777) == (4, 0o700)
        with pytest.raises(openai.InternalServerError):
            chat(server, "ERROR")
        server.popen.send_signal(end)
        server.popen.wait(60)
        wait_until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))
        assert not folder.exists()
        assert "private words" not in server.log
