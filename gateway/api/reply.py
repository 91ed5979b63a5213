"""Runs a request's turns and sends their events, whole or as server-sent events, until the client leaves."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from gateway.api.errors import explained
from gateway.api.notes import HEADER_PREFIX, Notes, late
from gateway.api.wire import json_response
from gateway.errors import GatewayError, InvalidRequest, TimedOut
from gateway.service.exchange import Exchange
from gateway.turn.loop import Turn
from gateway.turn.model import Model
from gateway.types import End, Event, OutOfBounds, Repair, Request, Sampling, Started

KEEP_ALIVE = 5.0
"""A stream that was silent through a whole period of this many seconds gets a keep-alive."""

T = TypeVar("T")

_OUT_OF_BOUNDS: dict[str, OutOfBounds] = {"refuse": "refuse", "coerce": "coerce"}
_SWITCH = {"true": True, "false": False, "on": True, "off": False, "1": True, "0": False}
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Encoder(Protocol):
    """One API's way to write one reply. `choice` numbers the request's turns."""

    def opening(self, model: str, prompt_tokens: int, sampling: Sampling) -> Iterable[str]:
        """Comes first, also where the reply is not streamed."""

    def add(self, choice: int, event: Event) -> Iterable[str]:
        """Records an event, and gives its stream frames."""

    def whole(self) -> dict[str, Any]: ...

    def keep_alive(self) -> Iterable[str]: ...

    def closing(self, notes: dict[str, object]) -> Iterable[str]:
        """`notes` are further fields for the last event."""

    def failure(self, error: GatewayError, notes: dict[str, object]) -> Iterable[str]: ...


class Reply(Response):
    """An error raised before the first byte is sent reaches the gate, and so has its status."""

    def __init__(
        self, exchange: Exchange, model: str, request: Request, encoder: Encoder, stream: bool, n: int = 1
    ) -> None:
        super().__init__()
        self._exchange = exchange
        self._model = exchange.admit(model, n)
        self._request = replace(exchange.caller.restrict(request), streamed=stream)
        self._notes = Notes()
        self._encoder = encoder
        self._stream = stream
        self._running = n
        self._tasks: list[asyncio.Task[None]] = []
        self._frames: list[str] = []
        self._error: GatewayError | None = None
        self._started = False
        self._news = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self._request = replace(
            self._request,
            out_of_bounds=_setting(headers, "out-of-bounds", _OUT_OF_BOUNDS),
            stream_arguments=_setting(headers, "stream-arguments", _SWITCH),
        )
        self._tasks = [asyncio.create_task(self._send(send)), asyncio.create_task(_disconnect(receive))]
        try:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            if self._tasks[0].done():
                self._tasks[0].result()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _send(self, send: Send) -> None:
        seconds = self._exchange.service.config.limits.request_seconds
        try:
            async with asyncio.timeout_at(self._exchange.deadline):
                await self._begin(self._model)
                await (self._send_stream(send) if self._stream else self._send_whole(send))
        except (GatewayError, TimeoutError) as raised:
            error = (
                raised if isinstance(raised, GatewayError) else TimedOut(f"The request took more than {seconds:g} s.")
            )
            if not (self._stream and self._started):
                raise error from None
            self._exchange.error = error
            await _write(send, [*self._frames, *self._encoder.failure(error, late(self._notes.texts()))], more=False)

    async def _begin(self, model: Model) -> None:
        plan = await model.planner.plan(self._request)
        self._notes.omitted.update(plan.omitted)
        self._notes.leave_out(plan.left_out)
        self._set_headers()
        sampling = self._request.sampling.over(model.sampling)
        self._frames += self._encoder.opening(model.name, len(plan.prompt), sampling)
        for choice in range(self._running):
            seeded = sampling if sampling.seed is None else sampling.model_copy(update={"seed": sampling.seed + choice})
            turn = Turn(model, replace(self._request, sampling=seeded), plan)
            self._tasks.append(asyncio.create_task(self._run(choice, turn)))

    async def _run(self, choice: int, turn: Turn) -> None:
        try:
            async with aclosing(turn.events()) as events:
                async for event in events:
                    await self._exchange.record(event)
                    frames = list(self._encoder.add(choice, event))
                    if isinstance(event, End):
                        self._running -= 1
                        self._notes.omitted.update(event.omitted)
                        self._set_headers()
                    elif isinstance(event, Repair):
                        self._notes.repairs.append(event)
                        self._set_headers()
                    if self._stream:
                        self._frames += frames
                    if not self._running or (self._stream and (frames or isinstance(event, Started))):
                        self._news.set()
        except Exception as error:
            self._error = explained(error)
            self._news.set()
        finally:
            self._exchange.service.metrics.repairs.labels(self._model.name).inc(turn.repairer.tries)

    def _set_headers(self) -> None:
        self._exchange.headers |= {HEADER_PREFIX + name: text for name, text in self._notes.texts().items()}

    async def _wait(self) -> None:
        await self._news.wait()
        self._news.clear()
        if self._error:
            raise self._error

    async def _send_whole(self, send: Send) -> None:
        await self._wait()
        response = json_response(self._encoder.whole())
        await send({"type": "http.response.start", "status": 200, "headers": response.raw_headers})
        await send({"type": "http.response.body", "body": response.body})

    async def _send_stream(self, send: Send) -> None:
        written = 0

        async def keep_alive() -> None:
            while True:
                before = written
                await asyncio.sleep(KEEP_ALIVE)
                if written == before and self._running:
                    self._frames += self._encoder.keep_alive()
                    self._news.set()

        self._tasks.append(asyncio.create_task(keep_alive()))
        # The status waits for the engine's first word, since the engine too can refuse a request.
        await self._wait()
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self._started = True
        while self._running:
            frames, self._frames, written = self._frames, [], written + 1
            await _write(send, frames)
            await self._wait()
        await _write(send, [*self._frames, *self._encoder.closing(late(self._notes.texts()))], more=False)


def _setting(headers: Headers, name: str, values: Mapping[str, T]) -> T | None:
    given = headers.get(name := HEADER_PREFIX + name, "").strip().lower()
    if given and given not in values:
        first, second, *_ = values
        raise InvalidRequest(f"The header {name} is `{first}` or `{second}`, not {given!r:.40}.", name)
    return values.get(given)


async def _write(send: Send, frames: Iterable[str], more: bool = True) -> None:
    await send({"type": "http.response.body", "body": "".join(frames).encode(), "more_body": more})


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
