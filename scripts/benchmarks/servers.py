"""Starts the servers that are compared."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import httpx
import psutil
import yaml

from gateway.engines.base import ModelSource
from gateway.engines.hardware import has_nvidia_gpu
from gateway.engines.vllm import process
from gateway.engines.vllm.plugin.surecall_patches import CPU_BLOCK_SIZE
from gateway.prompt.checkpoint import read_config

SURECALL = str(Path(sys.executable).with_name("surecall"))
GATEWAY, PLAIN_GATEWAY = "Surecall", "Surecall, speculation off"
STRICT, SPECULATING, UNCONSTRAINED = "A: strict vLLM", "B: A with speculation", "vLLM, unconstrained"
WITH_HEAD, GATEWAY_WITH_HEAD = "C: A with the model's head", "Surecall with the model's head"
_MTP_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers", "num_mtp_modules")


@dataclass(frozen=True)
class Server:
    url: str
    model: str
    pid: int | None = None
    engine_url: str | None = None
    """Where vLLM's metrics are."""
    key: str = field(default_factory=lambda: os.environ.get("OPENAI_API_KEY", "unused"))

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.key}"}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def local_vllm(threads: int | None = None) -> tuple[str, list[str], dict[str, str]]:
    """This machine's vLLM command, with the options and environment that it needs here.

    On a CPU it computes with `threads`, or with one thread for each core.
    """
    env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    if has_nvidia_gpu():
        return process.installed() or "vllm", [], env
    cpu = Path("/proc/cpuinfo")
    native = cpu.exists() and any(flag in cpu.read_text() for flag in ("avx512_bf16", "amx_bf16"))
    env |= {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    # vLLM's n-gram proposer resets OpenMP's thread count to numba's, so both are set, or that side gets more cores.
    env |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads or psutil.cpu_count(logical=False)))
    command = Path(__file__).parents[2] / ".venv-vllm/bin/vllm"
    env["PATH"] = f"{command.parent}{os.pathsep}{os.environ['PATH']}"
    return str(command), ["--enforce-eager", "--dtype", "bfloat16" if native else "float32"], env


@contextmanager
def program(command: Sequence[str], model: str, env: dict[str, str] | None = None) -> Iterator[Server]:
    """Runs `command` with a `--port`, until it is healthy."""
    port = free_port()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log, env=os.environ | (env or {}))
        try:
            while not _healthy(url := f"http://127.0.0.1:{port}"):
                if child.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{log.read()[-4000:]}\n{command[0]} did not start.")
                time.sleep(0.5)
            yield Server(url, model, child.pid, url)
        finally:
            child.terminate()
            child.wait()


def _healthy(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").is_success
    return False


@contextmanager
def gateway(
    model: str,
    engine: Server | None,
    settings: dict[str, Any] | None = None,
    env: dict[str, str] | None = None,
    **keys: Any,
) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as config:
        entry = {"name": model, **({"url": engine.url} if engine else {"engine": "embedded"}), **keys}
        yaml.safe_dump({"models": [entry], **(settings or {})}, config)
        config.flush()
        command = [SURECALL, "serve", "--config", config.name]
        with program(command, model, {"SURECALL_API_KEY": "", **(env or {})}) as server:
            yield Server(server.url, model, server.pid, engine.url if engine else None)


def lookup(gpu: bool) -> str:
    """Returns the best `--speculative-config` for vLLM's own prompt lookup."""
    settings = {
        "method": "ngram",
        "num_speculative_tokens": 8,
        # One token matches all over plain chat, nearly always in vain. A CPU pays for each such
        # draft, while on a GPU vLLM fills every draft slot anyway.
        "prompt_lookup_min": 1 if gpu else 2,
        "prompt_lookup_max": 4,
        # Drafts cost a busy GPU more than they save.
        "num_speculative_tokens_per_batch_size": [[1, 32, 8], [33, 64, 3], [65, 65536, 0]],
    }
    return json.dumps(settings)


def own_head(model: str) -> str | None:
    """Returns the `--speculative-config` for the model's MTP head, if it has one."""
    config = read_config(ModelSource(model))
    return json.dumps({"method": "mtp", "num_speculative_tokens": 2}) if any(map(config.get, _MTP_KEYS)) else None


class Sides:
    """Starts each side when it is needed. With `together` it then stays up, for models that fit several times."""

    def __init__(
        self,
        model: str,
        context: int,
        parser: str,
        args: list[str],
        urls: dict[str, str],
        together: bool,
        head: str | None = None,
    ) -> None:
        self.model = model
        self.context = context
        self.given = {name: _running(url) for name, url in urls.items()}
        self.head = head
        """The `--speculative-config` of the model's draft head."""
        self._parser = parser
        self.args = args
        self.together = together or bool(urls)
        self._kept: dict[str, Server] = {}
        self._stack = ExitStack()
        self._free_at_first = psutil.virtual_memory().available

    def close(self) -> None:
        """Stops the servers that were kept."""
        self._stack.close()
        self._kept.clear()

    @contextmanager
    def use(self, name: str) -> Iterator[Server]:
        if self.together and name not in self.given | self._kept:
            self._check_memory(name)
            self._kept[name] = self._stack.enter_context(self._start(name))
        if server := (self.given | self._kept).get(name):
            yield server
        else:
            with self._start(name) as server:
                yield server

    def _check_memory(self, name: str) -> None:
        """One more server takes what each has taken so far, and as much again is left for load."""
        if not self._kept:
            return
        free = psutil.virtual_memory().available
        needed = 2 * (self._free_at_first - free) / len(self._kept)
        if free < needed:
            sys.exit(
                f"'{name}' needs about {needed / 2**30:.1f} GB of memory, and {free / 2**30:.1f} GB is free. "
                "Leave out --together, and the servers run one at a time."
            )

    @contextmanager
    def _start(self, name: str) -> Iterator[Server]:
        print(f"Starting {name}", file=sys.stderr)
        vllm, local, env = local_vllm()
        flags = ["--host", "127.0.0.1", "--max-model-len", str(self.context)]
        if ours := name in (GATEWAY, PLAIN_GATEWAY, GATEWAY_WITH_HEAD):
            # Attached and not started by the gateway, so that its metrics can be read.
            command = [SURECALL, "vllm", self.model, "--speculation", "off" if name == PLAIN_GATEWAY else "auto"]
        else:
            command = [vllm, "serve", self.model, "--enable-auto-tool-choice", "--tool-call-parser", self._parser]
            flags += ["--enable-prompt-tokens-details"]
            if not has_nvidia_gpu():
                flags += ["--block-size", str(CPU_BLOCK_SIZE)]
            if name != UNCONSTRAINED:
                flags += ["--tool-strict-level", "parameter"]
            if name == SPECULATING:
                flags += ["--speculative-config", lookup(has_nvidia_gpu())]
        if self.head and name in (WITH_HEAD, GATEWAY_WITH_HEAD):
            flags += ["--speculative-config", self.head]
        with program([*command, *flags, *local, *self.args], self.model, env) as engine:
            if not ours:
                yield engine
                return
            with gateway(self.model, engine) as server:
                yield server


def _running(url: str) -> Server:
    url = url.rstrip("/").removesuffix("/v1")
    server = Server(url, "", None, url)
    return replace(server, model=httpx.get(f"{url}/v1/models", headers=server.headers).json()["data"][0]["id"])
