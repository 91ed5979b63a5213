"""Programs from outside Python that tests run."""

import shutil

import pytest

from tests.support.processes import ROOT


def program(name: str) -> str:
    """Its path. A missing one fails the test, since a skip would pass for a check that never ran."""
    if path := shutil.which(name) or shutil.which(name, path=ROOT / ".venv-programs/bin"):
        return path
    pytest.fail(f"`{name}` is neither on PATH nor in .venv-programs/bin. `scripts/test` installs it.", pytrace=False)
