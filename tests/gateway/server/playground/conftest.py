import pytest

from gateway.service.access.keys import Access
from tests.support.browser import chromium
from tests.support.faults import keys
from tests.support.playground import playground


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, model):
    with playground(browser, model.url) as opened:
        yield opened


@pytest.fixture
def admit(model, monkeypatch):
    """Gives the gateway these keys, and no others. Each key's secret is its name."""
    config = model.service.config

    def admit(**rules):
        monkeypatch.setattr(model.service, "access", Access(type(config)(models=config.models, keys=keys(**rules))))

    return admit
