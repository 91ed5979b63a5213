"""A vLLM that `surecall vllm` started, for a model whose end of turn is not its EOS token."""

import pytest

from tests.support.processes import gateway
from tests.support.real import check_every_format, check_readme
from tests.support.vllm import vllm_server, with_another_eos

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    with vllm_server(folder, model=with_another_eos(folder)) as engine:
        yield engine.ready()


def test_the_readme_program_finishes(tmp_path, engine):
    with gateway(tmp_path, name=engine.model, url=engine.url) as server:
        check_readme(server.ready())


def test_every_format_forced_on_a_hot_model_gives_valid_calls(engine):
    check_every_format(engine.model, url=engine.url)
