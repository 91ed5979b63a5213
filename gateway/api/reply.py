"""Runs a request's turns and sends their events, whole or as server-sent events, until the client leaves."""

import asyncio
import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import Any, Protocol

from fastapi import Response
from starlette.types import Receive, Scope, Send

from gateway.errors import GatewayError
from gateway.turn import Turn
from gateway.types import End, Event

log = logging.getLogger(__name__)

KEEP_ALIVE = 5.0
"""Seconds of silence after which a stream gets a keep-alive."""

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Encoder(Protocol):
    """One API's way to write one reply. `choice` numbers the request's turns."""

    def add(self, choice: int, event: Event) -> Iterable[str]:
        """Records an event, and gives its stream frames."""

    def whole(self) -> dict[str, Any]: ...

    def opening(self) -> Iterable[str]: ...

    def keep_alive(self) -> Iterable[str]: ...

    def closing(self) -> Iterable[str]: ...

    def failure(self, error: GatewayError) -> Iterable[str]: ...


def frame(data: object, event: str | None = None) -> str:
    # ASCII only: some clients split a stream at U+2028 and the like.
    return (f"event: {event}\n" if event else "") + f"data: {json.dumps(data, separators=(',', ':'))}\n\n"


def json_response(body: object, status: int = 200) -> Response:
    headers = {"retry-after": "5"} if status == 503 else None
    return Response(json.dumps(body), status, headers, "application/json")


class Reply(Response):
    """An error raised before the first byte is sent reaches the application's handlers, and so has a status."""

    def __init__(self, turns: Sequence[Turn], encoder: Encoder, stream: bool) -> None:
        super().__init__()
        self._turns = turns
        self._encoder = encoder
        self._stream = stream
        self._events: asyncio.Queue[tuple[int, Event] | GatewayError] = asyncio.Queue()
        self._running = len(turns)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send_stream(send) if self._stream else self._send_whole(send))
        leaving = asyncio.create_task(_disconnect(receive))
        tasks = [sending, leaving, *(asyncio.create_task(self._run(*turn)) for turn in enumerate(self._turns))]
        try:
            await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _run(self, choice: int, turn: Turn) -> None:
        try:
            async with aclosing(turn.events()) as events:
                async for event in events:
                    self._events.put_nowait((choice, event))
        except GatewayError as error:
            self._events.put_nowait(error)
        except Exception:
            log.exception("A turn failed")
            self._events.put_nowait(GatewayError("The gateway failed; its log has the cause."))

    async def _next(self) -> list[str]:
        item = await self._events.get()
        if isinstance(item, GatewayError):
            raise item
        self._running -= isinstance(item[1], End)
        return list(self._encoder.add(*item))

    async def _next_or_keep_alive(self) -> list[str]:
        try:
            async with asyncio.timeout(KEEP_ALIVE):
                return await self._next()
        except TimeoutError:
            return list(self._encoder.keep_alive())

    async def _send_whole(self, send: Send) -> None:
        while self._running:
            await self._next()
        response = json_response(self._encoder.whole())
        await send({"type": "http.response.start", "status": 200, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body})

    async def _send_stream(self, send: Send) -> None:
        async def write(frames: Iterable[str], more: bool = True) -> None:
            await send({"type": "http.response.body", "body": "".join(frames).encode(), "more_body": more})

        # The status waits for the engine's first word, since the engine too can refuse a request.
        first = [*self._encoder.opening(), *await self._next_or_keep_alive()]
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await write(first)
        try:
            while self._running:
                await write(await self._next_or_keep_alive())
        except GatewayError as error:
            await write(self._encoder.failure(error), more=False)
        else:
            await write(self._encoder.closing(), more=False)


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
