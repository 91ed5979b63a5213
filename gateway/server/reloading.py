"""Reads the configuration again when its file or its certificate changes, or on SIGHUP."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gateway import config as configuration
from gateway.config import Config
from gateway.errors import StartupError
from gateway.service.service import Service

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_QUIET_SECONDS = 0.5
"""A file that is still being written may be valid, and lack the rule that restricts its last key."""


class Reloader:
    def __init__(self, model: str | None, path: Path) -> None:
        self._model = model
        self._path = path
        self._asked = asyncio.Event()
        self._watched = [path]
        self._applied = self._contents()
        self.first = configuration.load(model, path)
        self._watch(self.first)
        self._applied += self._contents()[1:]

    def ask(self) -> None:
        self._asked.set()

    async def run(self, service: Service, apply: Callable[[Config], None]) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _POLL_SECONDS)
            contents = await asyncio.to_thread(self._contents)
            if contents == self._applied and not self._asked.is_set():
                continue
            while True:
                await asyncio.sleep(_QUIET_SECONDS)
                self._asked.clear()
                config, before, contents = (
                    await asyncio.to_thread(self._read),
                    contents,
                    await asyncio.to_thread(self._contents),
                )
                if contents == before:
                    break
            self._applied = contents
            self._take(config, service, apply)

    def _take(self, config: Config | StartupError, service: Service, apply: Callable[[Config], None]) -> None:
        try:
            if isinstance(config, StartupError):
                raise config
            self._watch(config)
            apply(config)
        except StartupError as error:
            log.error("The configuration was not reloaded, and the one before still holds: %s", error)
            is_applied = False
        else:
            log.info("The configuration was reloaded")
            is_applied = True
        service.metrics.reloads.labels("applied" if is_applied else "refused").inc()
        service.metrics.config_ok.set(is_applied)

    def _read(self) -> Config | StartupError:
        try:
            return configuration.load(self._model, self._path)
        except StartupError as error:
            return error

    def _watch(self, config: Config) -> None:
        self._watched[1:] = [config.tls.certificate, config.tls.key] if config.tls else []

    def _contents(self) -> list[bytes | None]:
        """Kubernetes swaps a link, which leaves times and sizes no guide."""
        return list(map(_bytes, self._watched))


def _bytes(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None
