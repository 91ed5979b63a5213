"""Real gateways and engines as child processes."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
import yaml

from scripts.benchmarks.servers import SURECALL as SURECALL
from scripts.benchmarks.servers import free_port

ROOT = Path(__file__).parents[2]
GRANITE = "ibm-granite/granite-4.0-350m"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


class Process:
    def __init__(self, command, folder, port, env=None):
        self.url = f"http://127.0.0.1:{port}"
        self._log = folder / f"{port}.log"
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=os.environ | (env or {}))

    @property
    def log(self):
        return self._log.read_text()

    def client(self, **options):
        return openai.OpenAI(**{"base_url": f"{self.url}/v1", "api_key": "unused", "max_retries": 0} | options)

    def health(self):
        try:
            return httpx.get(f"{self.url}/health", timeout=10).status_code
        except httpx.TransportError:
            return None

    def ready(self):
        wait_until(lambda: self.popen.poll() is not None or time.sleep(0.2) or self.health() == 200, 900)
        assert self.popen.poll() is None, self.log
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.terminate()
        try:
            self.popen.wait(60)
        finally:
            self.popen.kill()


@contextmanager
def gateway(folder, env=None, program=SURECALL, settings=None, others=(), **model):
    """`surecall serve` for one model and any `others`, not yet ready."""
    port, config = free_port(), folder / "test-models.yaml"
    entry = {"name": GRANITE, "aliases": ["gpt-*", "claude-*", "gemini-*"], **model}
    config.write_text(yaml.safe_dump({"models": [entry, *others]} | (settings or {})))
    with Process([program, "serve", "--config", config, "--port", str(port)], folder, port, env) as process:
        process.config = config
        yield process
