import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server run in one process, so that each server is started once."""
    for item in items:
        if item.get_closest_marker("vllm"):
            group = "vllm"
        elif item.path.parent.name == "real":
            group = "embedded"
        else:
            group = item.module.__name__
        item.add_marker(pytest.mark.xdist_group(group))
