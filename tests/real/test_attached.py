"""A vLLM that `surecall vllm` started, for a model whose end of turn is not its EOS token."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import gateway
from tests.support.real import check_every_format, check_readme
from tests.support.tools import user
from tests.support.vllm import vllm_server, with_another_eos

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with vllm_server(folder, model=with_another_eos(folder)) as engine:
        yield engine.ready()


@pytest.fixture(scope="module")
def server(tmp_path_factory, engine):
    with gateway(tmp_path_factory.mktemp("attached"), name=engine.model, url=engine.url) as server:
        yield server.ready()


def test_the_readme_program_finishes(server):
    check_readme(server)


def test_every_format_forced_on_a_hot_model_gives_valid_calls(engine):
    check_every_format(engine.model, url=engine.url)


def test_a_request_that_samples_does_not_disturb_its_batch(server):
    line = "one two three four five six seven eight"

    def copied(temperature):
        messages = user(f"Repeat this exactly, and say nothing else: {line}")
        options = {"model": "gpt-4o", "messages": messages, "max_tokens": 12, "temperature": temperature}
        return server.client().chat.completions.create(**options).choices[0].message.content

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(copied, [0, 0.01] * 4)) == {copied(0)}
