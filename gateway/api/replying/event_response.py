"""Sends a reply's events, whole or as a stream, until the client leaves."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple, Protocol, TypeVar

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gateway.api.errors import explained
from gateway.api.replying.report import ReplyReport, final_event_fields
from gateway.api.wire import json_response
from gateway.errors import GatewayError, Revoked, TimedOut
from gateway.service.context import RequestContext
from gateway.types import End, Event, Repair, Sampling, Started

KEEP_ALIVE = 5.0
"""A stream that was silent through a whole period of this many seconds gets a keep-alive."""

T = TypeVar("T")

_STREAM_HEADERS = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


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


class StartedChoices(NamedTuple):
    choices: list[AsyncGenerator[Event]]
    prompt_tokens: int
    sampling: Sampling


class EventResponse(Response, ABC):
    """Sends the events of `count` choices. An error before the first byte reaches the gate, and so has its status."""

    def __init__(self, context: RequestContext, encoder: Encoder, stream: bool, count: int) -> None:
        super().__init__()
        self._context = context
        self._report = ReplyReport()
        self._encoder = encoder
        self._stream = stream
        self._running = count
        self._tasks: list[asyncio.Task[None]] = []
        self._frames: list[str] = []
        self._error: GatewayError | None = None
        self._started = False
        self._news = asyncio.Event()
        self.stream_type = "text/event-stream; charset=utf-8"
        self.before_end: Callable[[], Awaitable[None]] | None = None
        """Runs once the encoder has a choice's end, and before that is sent."""

    @abstractmethod
    async def _begin(self) -> StartedChoices:
        """Raises for any request that can be refused."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._tasks = [asyncio.create_task(self._send(send)), asyncio.create_task(_disconnect(receive))]
        try:
            with self._context.service.revocable(self._context.caller, self._revoke):
                await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            if self._tasks[0].done():
                self._tasks[0].result()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _revoke(self) -> None:
        self._error = Revoked()
        self._news.set()

    async def _send(self, send: Send) -> None:
        try:
            async with asyncio.timeout_at(self._context.deadline):
                await self._start()
                await (self._send_stream(send) if self._stream else self._send_whole(send))
        except (GatewayError, TimeoutError) as raised:
            error = raised if isinstance(raised, GatewayError) else _timed_out(self._context)
            await self._stop_choices()
            if not (self._stream and self._started):
                raise error from None
            self._context.error = error
            await _write(
                send,
                [*self._frames, *self._encoder.failure(error, final_event_fields(self._report.texts()))],
                more=False,
            )

    async def _stop_choices(self) -> None:
        """So that what they have spent is known when the request is settled."""
        if others := self._tasks[2:]:
            for task in others:
                task.cancel()
            await asyncio.wait(others)

    async def _start(self) -> None:
        begun = await self._begin()
        self._set_headers()
        self._frames += self._encoder.opening(self._context.model, begun.prompt_tokens, begun.sampling)
        self._tasks += (asyncio.create_task(self._run(*numbered)) for numbered in enumerate(begun.choices))

    async def _run(self, choice: int, source: AsyncGenerator[Event]) -> None:
        try:
            async with aclosing(source) as events:
                async for event in events:
                    await self._context.record(event)
                    frames = list(self._encoder.add(choice, event))
                    if isinstance(event, End):
                        if self.before_end:
                            await self.before_end()
                        self._running -= 1
                        self._report.leave_out(event.omitted)
                        self._set_headers()
                    elif isinstance(event, Repair):
                        self._report.repairs.append(event)
                        self._set_headers()
                    if self._stream:
                        self._frames += frames
                    if not self._running or (self._stream and (frames or isinstance(event, Started))):
                        self._news.set()
        except Exception as error:
            self._error = explained(error)
            self._news.set()

    def _set_headers(self) -> None:
        self._context.headers |= self._report.headers()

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
        headers = [(b"content-type", self.stream_type.encode()), *_STREAM_HEADERS]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        self._started = True
        while self._running:
            frames, self._frames, written = self._frames, [], written + 1
            await _write(send, frames)
            await self._wait()
        await _write(
            send, [*self._frames, *self._encoder.closing(final_event_fields(self._report.texts()))], more=False
        )


def seeded(sampling: Sampling, choice: int) -> Sampling:
    return sampling if sampling.seed is None else sampling.model_copy(update={"seed": sampling.seed + choice})


async def while_wanted(http: Request, work: Coroutine[Any, Any, T]) -> T:
    """For a reply that has no events. The work ends when the client leaves or loses its key, or at the deadline."""
    context: RequestContext = http.scope["context"]
    working, leaving = asyncio.create_task(work), asyncio.create_task(_disconnect(http.receive))
    try:
        with context.service.revocable(context.caller, working.cancel):
            async with asyncio.timeout_at(context.deadline):
                await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        if working.cancelled():
            raise Revoked
        return working.result()
    except TimeoutError:
        raise _timed_out(context) from None
    finally:
        working.cancel()
        leaving.cancel()


def _timed_out(context: RequestContext) -> TimedOut:
    return TimedOut(f"The request took more than {context.service.config.limits.request_seconds:g} s.")


async def _write(send: Send, frames: Iterable[str], more: bool = True) -> None:
    await send({"type": "http.response.body", "body": "".join(frames).encode(), "more_body": more})


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
