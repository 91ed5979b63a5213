"""Listens, starts the models, and stops them again."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import cast

import uvicorn

from gateway.config import Config
from gateway.errors import StartupError
from gateway.server.app import create_app
from gateway.server.connection import KEEP_ALIVE, Connection
from gateway.service.access import is_loopback
from gateway.service.shared import Service
from gateway.types import KEY_VARIABLE

log = logging.getLogger(__name__)


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(settings(service))
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Requests that outlast the drain end with an error, as if their engine had died, and not in silence."""
        late = asyncio.get_running_loop().call_later(
            self._service.config.limits.drain_seconds, self._service.models.interrupt
        )
        await super().shutdown(sockets)
        late.cancel()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own handler raises the signal again as it returns, before the engines are stopped."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


def settings(service: Service) -> uvicorn.Config:
    limits, tls = service.config.limits, service.config.tls
    config = uvicorn.Config(
        create_app(service),
        http=cast(type[Connection], partial(Connection, limits.client_seconds)),
        ws="none",
        log_config=None,
        access_log=False,
        lifespan="off",
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=limits.drain_seconds + 5,
        ssl_certfile=tls.certificate if tls else None,
        ssl_keyfile=tls.key if tls else None,
    )
    config.load()
    return config


async def serve(config: Config, host: str, port: int) -> None:
    """Answers from the first moment, so that /health can say 503 while the models load."""
    service = Service(config)
    if not (service.access.keys or is_loopback(host)):
        raise StartupError(f"serving on {host} needs an API key: set {KEY_VARIABLE}, or see `surecall key --help`")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
        server = _Server(service)
    except OSError as error:
        raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Each request takes two descriptors, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240)), hard))
    async with AsyncExitStack() as engines:
        serving = asyncio.create_task(server.serve([listener]))
        starting = asyncio.create_task(service.models.start(engines))
        try:
            await asyncio.wait([serving, starting], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
                # Or each full collection walks all that transformers and torch loaded, and stalls every stream.
                gc.collect()
                gc.freeze()
                address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
                log.info("Serving on %s://%s/v1", "https" if config.tls else "http", address)
                await serving
        finally:
            server.should_exit = True
            starting.cancel()
            await asyncio.wait([serving, starting])
