import pytest

from tests.support.masked import turns


@pytest.fixture(scope="session")
def turn():
    with turns() as run:
        yield run
