"""Reads the configuration again when its file or its certificate changes, or on SIGHUP."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from gateway import config as configuration
from gateway.config import Config
from gateway.errors import StartupError
from gateway.service.service import Service

log = logging.getLogger(__name__)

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
            contents = await asyncio.to_thread(self._contents)
            if contents == self._last_read and not self._asked.is_set():
                continue
            try:
                config = await self._read_once_quiet(contents)
                self._watch(config)
                apply(config)
            except StartupError as error:
                log.error("The configuration was not reloaded, and the one before still holds: %s", error)
                outcome = "refused"
            else:
                log.info("The configuration was reloaded")
                outcome = "applied"
            service.metrics.reloads.labels(outcome).inc()
            service.metrics.config_ok.set(outcome == "applied")

    async def _read_once_quiet(self, contents: list[bytes | None]) -> Config:
        """Returns the configuration, or raises its mistake, from a reading around which no file changed."""
        while True:
            await asyncio.sleep(_QUIET_SECONDS)
            self._asked.clear()
            reading = asyncio.create_task(asyncio.to_thread(self._load))
            await asyncio.gather(reading, return_exceptions=True)  # a half-written file's mistake does not count
            self._last_read, contents = contents, await asyncio.to_thread(self._contents)
            if contents == self._last_read:
                return reading.result()

    def _watch(self, config: Config) -> None:
        self._watched[1:] = [config.tls.certificate, config.tls.key] if config.tls else []

    def _contents(self) -> list[bytes | None]:
        """Returns the bytes of each watched file. Kubernetes swaps a link, which leaves times and sizes no guide."""
        return list(map(_bytes, self._watched))


def _bytes(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None
