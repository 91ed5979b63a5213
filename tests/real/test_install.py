import json
import subprocess
import sys
import venv

import httpx
import pytest

from tests.support.browser import chromium, visiting
from tests.support.processes import GRANITE, ROOT, Process, free_port
from tests.support.tools import FAN, user


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_answers_a_call_and_shows_its_pages(tmp_path, source):
    venv.create(tmp_path / "env", with_pip=True)
    pip = [tmp_path / "env/bin/pip", "install", "-q"]
    if source == "wheel":
        subprocess.check_call([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT])
    url = next(tmp_path.glob("*.whl")).as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    subprocess.check_call([*pip, f"surecall @ {url}"])
    (tmp_path / "request.json").write_text(json.dumps({"messages": user("Hi"), "tools": [FAN]}))
    assert b"hermes" in subprocess.check_output(
        [tmp_path / "env/bin/surecall", "inspect", "request.json"], cwd=tmp_path
    )
    assert not list((tmp_path / "env").glob("lib/*/site-packages/torch"))
    assert subprocess.check_output([tmp_path / "env/bin/surecall", "--version"]).startswith(b"surecall ")
    (tmp_path / "embedded.yaml").write_text(f"models: [{{name: {GRANITE}, engine: embedded}}]")
    check = [tmp_path / "env/bin/surecall", "check", "--config", "embedded.yaml"]
    refused = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True)
    assert (refused.returncode, "`embedded` extra" in refused.stdout) == (1, True)
    subprocess.check_call(
        ["bash", "-ec", 'source "$1"; install_cpu_torch "$2"', "-", ROOT / "scripts/setup.sh", tmp_path / "env"]
    )
    subprocess.check_call([*pip, f"surecall[embedded] @ {url}"])
    subprocess.check_call(check, cwd=tmp_path)
    port = free_port()
    with Process([tmp_path / "env/bin/surecall", "serve", "--port", str(port)], tmp_path, port) as server:
        reply = (
            server.ready()
            .client()
            .chat.completions.create(model="gpt-4o", messages=user("Set the fan to 2."), tools=[FAN])
        )
        assert_pages_work(server.url)
    assert reply.choices[0].message.tool_calls[0].function.arguments == '{"speed": 2}'


def assert_pages_work(url):
    """A file that the wheel lacks is a 404, which fails the visit."""
    for file in (ROOT / "gateway/server/playground/static").rglob("*.*"):
        assert httpx.get(f"{url}/{file.relative_to(ROOT / 'gateway/server')}").status_code == 200, file.name
    with chromium() as browser:
        with visiting(browser, url) as page:
            page.locator("option", has_text=GRANITE).wait_for(state="attached")
        with visiting(browser, url, "/docs") as page:
            page.get_by_text("Create a chat completion").wait_for()
