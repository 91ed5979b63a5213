"""Runs the stand-in for vLLM, and talks to a gateway in front of it."""

import sys
from contextlib import contextmanager

import httpx

from gateway.service.access.keys import digest
from tests.support import wire
from tests.support.processes import GRANITE, ROOT, Process, free_port
from tests.support.tools import user

STAND_IN = ROOT / "tests/support/stand_in.py"
_TLS = httpx.create_ssl_context()
"""It takes longer to make than a request does."""


@contextmanager
def stand_in(folder, port=None, *args):
    port = port or free_port()
    with Process(
        [sys.executable, STAND_IN, "serve", GRANITE, "--port", str(port), *args],
        folder,
        port,
        {"PYTHONPATH": str(ROOT)},
    ) as engine:
        yield engine.ready()


def command(folder):
    path = folder / "vllm"
    path.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" "{STAND_IN}" "$@"\n')
    path.chmod(0o755)
    return str(path)


def chat(server, text, key="unused", **options):
    return server.client(api_key=key).chat.completions.create(model="gpt-4o", messages=user(text), **options)


def state(engine, **changes):
    return httpx.get(f"{engine.url}/state", params=changes).json()


def keys(**rules):
    """Each key's secret is its name."""
    return [{"name": name, "sha256": digest(name), **rule} for name, rule in rules.items()]


def post(server, key, api="chat", text="Go.", **body):
    request = wire.body(api, text, **body)
    return httpx.post(server.url + wire.PATHS[api], json=request, headers={"x-api-key": key}, timeout=60, verify=_TLS)
