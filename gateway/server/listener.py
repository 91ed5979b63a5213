"""Accepts connections, but no more than leave file descriptors for the engines. An idle one gives way to a new one."""

import asyncio
import logging
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gateway.config import TlsConfig
from gateway.errors import StartupError

log = logging.getLogger(__name__)

_WANTED, _RESERVED = 2**16, 96
"""The file descriptors to ask for, and those kept for the workers' pipes, Valkey, files and health checks."""

NewConnection = Callable[[Callable[[bool], None], Callable[[], None]], asyncio.Protocol]


def room_for_connections() -> int:
    """Raises the limit on open files, and returns how many connections fit. Each may need another, to an engine."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (_WANTED, 10240):  # macOS takes no more than the second
        with suppress(ValueError, OSError):
            allowed = wanted if hard < 0 else min(hard, wanted)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
            break
    descriptors = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], _WANTED)
    return max((descriptors - _RESERVED) // 2, 16)


def tls_context(tls: TlsConfig) -> ssl.SSLContext:
    """Returns the server's TLS context. Raises `StartupError` if the certificate or its key is unusable."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise StartupError(f"cannot use the certificate {tls.certificate} with the key {tls.key}: {error}") from None
    return context


class Listener:
    """An accept loop with a cap. asyncio's own accepts all, and shows a TLS connection only after its handshake."""

    def __init__(self, bound: socket.socket, most: int, tls: ssl.SSLContext | None, new: NewConnection) -> None:
        self.tls = tls
        self._socket = bound
        self._most = most
        self._new = new
        self._open: dict[socket.socket, asyncio.Task[None]] = {}
        self._idle: dict[socket.socket, None] = {}
        """The connections with no request, the longest idle first."""

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._socket.setblocking(False)
        while True:
            while len(self._open) >= self._most:
                await asyncio.sleep(0 if self._drop_idle() else 0.01)
            try:
                client, _ = await loop.sock_accept(self._socket)
            except OSError as error:
                log.warning("Cannot accept a connection: %s", error.strerror)
                await asyncio.sleep(0.1)
                continue
            self._idle[client] = None
            self._open[client] = asyncio.create_task(self._connect(client))
            await asyncio.sleep(0)

    def _drop_idle(self) -> bool:
        """Shuts down the longest idle connection, if there is one. Its reader, a handshake too, then closes it."""
        if not self._idle:
            return False
        client = next(iter(self._idle))
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        self._forget(client)
        return True

    async def _connect(self, client: socket.socket) -> None:
        connection = partial(self._new, partial(self._set_idle, client), partial(self._forget, client))
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(connection, client, ssl=self.tls)
        except OSError:
            client.close()
            self._forget(client)

    def _set_idle(self, client: socket.socket, is_idle: bool) -> None:
        self._idle.pop(client, None)
        if is_idle and client in self._open:
            self._idle[client] = None

    def _forget(self, client: socket.socket) -> None:
        self._open.pop(client, None)
        self._idle.pop(client, None)
