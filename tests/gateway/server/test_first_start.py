"""A first start tells of its install and its downloads, and ends with the playground's address."""

import logging
import os
import shutil
import subprocess

import httpx
import pytest

from gateway.config import Config
from gateway.service.models import downloads
from tests.support.processes import ROOT, gateway, wait_until


def serve_script(folder, install):
    """Runs the real script beside a `setup.sh` that installs by `install`."""
    shutil.copy(ROOT / "scripts/serve", folder)
    (folder / "setup.sh").write_text(f"venv={folder}\nhas_gpu() {{ false; }}\ninstall() {{ {install}; }}\n")
    (folder / "bin").mkdir()
    for name, says in {"surecall": "started: $*", "uv": folder}.items():
        (folder / "bin" / name).write_text(f'#!/bin/sh\necho "{says}"\n')
        (folder / "bin" / name).chmod(0o755)
    return subprocess.run([folder / "serve", "--port", "1"], capture_output=True, text=True, timeout=30)


@pytest.mark.parametrize(("install", "is_shown"), [("sleep 7", True), ("true", False)])
def test_only_a_long_install_shows_progress(tmp_path, install, is_shown):
    run = serve_script(tmp_path, install)
    assert run.stdout == "started: serve --port 1\n"
    assert ("with 1 MB in the download cache" in run.stderr) == is_shown


def test_a_failed_install_starts_nothing(tmp_path):
    run = serve_script(tmp_path, "return 3")
    assert (run.returncode, run.stdout) == (3, "")


def test_a_download_is_logged_while_it_grows(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "gateway")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(downloads, "_SECONDS", 0.02)
    cached, new = (tmp_path / f"models--acme--{name}/blobs" for name in ("cached", "new"))
    cached.mkdir(parents=True)
    (cached / "weights").write_bytes(os.urandom(10**6))
    with downloads.logged(Config(models=[{"name": "acme/cached"}, {"name": "short", "source": "acme/new"}])):
        new.mkdir(parents=True)
        for total in (2, 4):
            with (new / "weights.incomplete").open("ab") as file:
                file.write(os.urandom(2 * 10**6))
            wait_until(lambda total=total: f"Downloading acme/new: {total} MB so far" in caplog.text, 10)
    assert "acme/cached" not in caplog.text


def test_a_start_ends_with_the_playgrounds_address(tmp_path):
    with gateway(tmp_path, engine="embedded") as server:
        server.ready()
        wait_until(lambda: "The playground is at" in server.log)
        *_, serving, last = server.log.splitlines()
        assert f"Serving on {server.url}/v1" in serving
        assert httpx.get(last.split()[-1]).headers["content-type"].startswith("text/html")
