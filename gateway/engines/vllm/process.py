"""Starts `vllm serve` as a child of the gateway, or in this process's place."""

import asyncio
import logging
import os
import re
import shutil
import signal
import sys
import sysconfig
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NoReturn

from gateway.engines.vllm import guard
from gateway.engines.vllm.options import Launch, environment
from gateway.errors import StartupError

log = logging.getLogger(__name__)

_EXCEPTION = re.compile(r"([\w.]*(?:Error|Exception)|error): .*")


def installed() -> str | None:
    """Returns the path of the `vllm` command, preferring the gateway's own environment, or None."""
    return shutil.which("vllm", path=sysconfig.get_path("scripts")) or shutil.which("vllm")


class Child:
    """A running vLLM. Its output is relayed only until it is `ready`: later lines can quote generated text."""

    def __init__(self, name: str, socket: Path, output: asyncio.StreamReader) -> None:
        self.socket = socket
        self.ready = False
        self._name = name
        self._errors: deque[str] = deque(maxlen=5)
        self._exit = "was killed"
        self.relay = asyncio.create_task(self._relay(output))

    def check(self) -> None:
        """Raises `StartupError`, with the last errors that vLLM logged, if it has exited."""
        if self.relay.done():
            raise StartupError("\n  ".join([f"vLLM {self._exit}.", *dict.fromkeys(self._errors)]))

    async def _relay(self, output: asyncio.StreamReader) -> None:
        async for raw in output:
            line = raw.decode(errors="replace").rstrip()
            if guard.EXITED in line:
                self._exit = line.partition(guard.EXITED)[2]
            elif not self.ready:
                log.info("[vllm] %s", line)
                self._errors += [found[0] for found in _EXCEPTION.finditer(line)]
            elif " ERROR " in line and (found := _EXCEPTION.search(line)):
                self._errors.append(found[1])
        if self.ready:
            causes = ", ".join(dict.fromkeys(self._errors)) or "no error logged"
            log.error("The vLLM of %s %s (%s)", self._name, self._exit, causes)


def become(launch: Launch, flags: Sequence[str]) -> NoReturn:
    """Replaces this process with a vLLM that a gateway can attach to. vLLM alone would listen on every interface."""
    host = ["--host", "127.0.0.1"] if launch.option("--host", "--uds") is None else []
    command = find_command(launch)
    os.execve(command, [command, "serve", launch.model, *host, *flags], environment(launch))


def find_command(launch: Launch) -> str:
    """Returns the path of the program that starts vLLM, or raises `StartupError`."""
    if command := shutil.which(os.path.expanduser(launch.command)) if launch.command else installed():
        return command
    if launch.command:
        raise StartupError(f"`command` is not a program: {launch.command}")
    advice = "install Surecall's `vllm` extra, or set `command` or `url` in models.yaml"
    raise StartupError(f"vLLM is not installed; {advice}")


@asynccontextmanager
async def spawn(launch: Launch, flags: Sequence[str]) -> AsyncIterator[Child]:
    """Runs vLLM under `guard.py`, on a private Unix socket, for the length of the context."""
    command = find_command(launch)
    # vLLM does not restrict its socket; the folder's mode, 0700, does.
    socket = Path(tempfile.mkdtemp(prefix="surecall-")) / "vllm.sock"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", guard.__file__, str(socket.parent)),
        *(command, "serve", launch.model, "--uds", str(socket), *flags),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=environment(launch),
        start_new_session=True,
        limit=2**26,
    )
    assert process.stdin
    assert process.stdout
    child = Child(launch.model, socket, process.stdout)
    try:
        yield child
    finally:
        child.relay.cancel()
        if process.returncode is None:
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), guard.GRACE + 2)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        shutil.rmtree(socket.parent, ignore_errors=True)
