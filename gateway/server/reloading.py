"""Reads the configuration again when its file or its certificate changes, or on SIGHUP."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from gateway import config as configuration
from gateway.config import Config
from gateway.errors import StartupError
from gateway.service.models.reading import in_own_thread
from gateway.service.service import Service

log = logging.getLogger(__name__)

T = TypeVar("T")

READ_SECONDS = 10.0
_CERTIFICATE_BYTES = 2**20
_MOST_READINGS = 4
"""How long a `tls` file that keeps changing, such as a log named by mistake, may hold up the configuration."""
_POLL_SECONDS = 1.0
_QUIET_SECONDS = 0.5
"""How long the files must stay unchanged. A half-written one may be valid, yet lack a rule of its last key."""


class Reloader:
    """A watcher of the configuration's files. `first` is the configuration that the gateway starts with."""

    def __init__(self, model: str | None, path: Path) -> None:
        self._load = partial(configuration.load, model, path)
        self._asked = asyncio.Event()
        self._watched = [path]
        self._last_read = self._contents()
        self.first = self._load()
        self._watch(self.first)
        self._last_read += self._contents()[1:]

    def ask(self) -> None:
        """Has the files read again, even if they have not changed."""
        self._asked.set()

    async def run(self, service: Service, apply: Callable[[Config], None]) -> None:
        """Gives each new configuration to `apply`, until it is cancelled. One with a mistake is only reported."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _POLL_SECONDS)
            contents = await _in_own_thread(self._contents)
            if contents == self._last_read and not self._asked.is_set():
                continue
            outcome = "refused"
            try:
                config = await self._read_once_quiet(contents)
                self._watch(config)
                apply(config)
            except StartupError as error:
                log.error("The configuration was not reloaded, and the one before still holds: %s", error)
            except Exception as error:
                log.exception("The configuration was not reloaded: %s: %.300s", type(error).__name__, error)
            else:
                log.info("The configuration was reloaded")
                outcome = "applied"
            service.metrics.reloads.labels(outcome).inc()
            service.metrics.config_ok.set(outcome == "applied")

    async def _read_once_quiet(self, contents: list[bytes | None]) -> Config:
        """Returns the configuration, or raises its mistake, from a reading around which no file changed."""
        readings = 0
        while True:
            await asyncio.sleep(_QUIET_SECONDS)
            self._asked.clear()
            reading = asyncio.create_task(_in_own_thread(self._load))
            await asyncio.gather(reading, return_exceptions=True)  # a half-written file's mistake does not count
            before, contents = contents, await _in_own_thread(self._contents)
            readings += 1
            if contents == before or (contents[0] == before[0] and readings >= _MOST_READINGS):
                self._last_read = before
                return reading.result()

    def _watch(self, config: Config) -> None:
        self._watched[1:] = [config.tls.certificate, config.tls.key] if config.tls else []

    def _contents(self) -> list[bytes | None]:
        """Returns the bytes of each watched file. Kubernetes swaps a link, which leaves times and sizes no guide."""
        own, *others = self._watched
        return [_bytes(own), *(_bytes(path, _CERTIFICATE_BYTES) for path in others)]


def _bytes(path: Path, most: int = -1) -> bytes | None:
    """Returns the start of a regular file, or None. Reading a pipe or a device might never end."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(most)
    return None


async def _in_own_thread(read: Callable[[], T]) -> T:
    """Returns what `read` returns, or raises `StartupError` if it hangs, as it may on a network's disk.

    A revoked key must not wait for the threads that requests share, nor the process's end for one that hangs.
    """
    try:
        async with asyncio.timeout(READ_SECONDS):
            return await asyncio.wrap_future(in_own_thread(read))
    except TimeoutError:
        raise StartupError(f"reading its files took more than {READ_SECONDS:g} s") from None
