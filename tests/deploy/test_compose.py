"""The state server in compose.yaml."""

import re
import subprocess
from urllib.parse import urlsplit

import yaml

from gateway import config
from tests.support.processes import ROOT, Process, free_port, wait_until
from tests.support.programs import program

PASSWORD = "0123abcd"


def compose():
    text = re.sub(r"\$\{VALKEY_PASSWORD.*?}", PASSWORD, (ROOT / "compose.yaml").read_text())
    return yaml.safe_load(re.sub(r"\$\{\w+:[-?](.*?)}", r"\1", text))


def test_the_gateways_state_url_opens_valkey(tmp_path):
    file, port = compose(), free_port()
    for name, entry in file["configs"].items():
        (tmp_path / name).write_text(entry["content"])
    url = urlsplit(config.read(tmp_path / "models").state_url)
    _, client, *probe = file["services"][url.hostname]["healthcheck"]["test"]

    def is_healthy(env):
        return not subprocess.run([program(client), "-p", str(port), *probe], env=env, capture_output=True).returncode

    line = [program("valkey-server"), tmp_path / "valkey", "--bind", "127.0.0.1", "--port", str(port)]
    with Process(line, tmp_path, port):
        wait_until(lambda: is_healthy(file["services"]["valkey"]["environment"]), 20)
        assert is_healthy({"REDISCLI_AUTH": url.password})
        assert not is_healthy({})


def test_only_the_gateway_shares_a_network_with_valkey():
    services = compose()["services"]
    assert services["valkey"]["networks"] == ["state"]
    assert "ports" not in services["valkey"]
    assert {name for name, service in services.items() if "state" in service.get("networks", ())} == {
        "gateway",
        "valkey",
    }
