"""Listens, starts the models, and stops them again."""

import asyncio
import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

import uvicorn

from gateway.app import create_app
from gateway.config import Config
from gateway.errors import StartupError
from gateway.model import Models

log = logging.getLogger(__name__)

DRAIN = 30
"""Seconds that requests in flight get to finish after a signal."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own handler raises the signal again as it returns, before the engines are stopped."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield


async def serve(config: Config, host: str, port: int) -> None:
    """Answers from the first moment, so that /health can say 503 while the models load."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    models = Models(config.models)
    server = _Server(
        uvicorn.Config(
            create_app(models),
            log_config=None,
            lifespan="off",
            timeout_keep_alive=75,  # above the SDKs' 5 s, so that the client is the one to close
            timeout_graceful_shutdown=DRAIN,
        )
    )
    async with AsyncExitStack() as engines:
        serving = asyncio.create_task(server.serve([listener]))
        starting = asyncio.create_task(models.start(engines))
        try:
            await asyncio.wait([serving, starting], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
                log.info("Serving on http://%s:%d/v1", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
                await serving
        finally:
            server.should_exit = True
            starting.cancel()
            await asyncio.wait([serving, starting])
