import pytest

from tests.support.scripted import serving


@pytest.fixture(scope="session")
def server():
    with serving() as engine:
        yield engine


@pytest.fixture
def model(server):
    server.say("Fine.")
    return server


@pytest.fixture(params=["whole", "streamed"])
def ask(request, model):
    return model.chat if request.param == "whole" else model.streamed
