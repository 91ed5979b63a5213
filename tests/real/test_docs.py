"""The programs in the docs, run as they stand."""

import pytest

from tests.support.real import check_readme, run

pytestmark = pytest.mark.batched


def test_readme(server):
    check_readme(server)


def test_tool_loop(server):
    printed = run("docs/tool-loop.md", server, typed="n\n" * 64)
    for expected in ("get_weather {'city': 'Paris'", "get_weather {'city': 'Rome'", "delete_file {'error'"):
        assert expected in printed
