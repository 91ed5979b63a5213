"""Sends a reply's events, whole or as a stream, and ends a request's work when its client disconnects."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gateway.api.base import context_of
from gateway.api.errors import ERROR_REPORT, as_gateway_error
from gateway.api.replying.probation import Hold, Probation
from gateway.api.replying.reply_types import Noted
from gateway.api.replying.report import ReplyReport, repair_comments
from gateway.api.wire import json_response
from gateway.errors import GatewayError, Rejected
from gateway.service.context import RequestContext
from gateway.service.models.loading import ServedModel
from gateway.types import Call, Changes, Confidence, End, Event, Omission, Repair, Sampling, Started

KEEP_ALIVE = 5.0
"""The seconds in a period. A stream that was silent through a whole period gets a keep-alive."""
_HEADER_PERIODS = 4
"""How many periods a stream's headers wait to learn which model answers. Proxies wait 30 s and more for them."""

T = TypeVar("T")

_EVENT_STREAM = "text/event-stream; charset=utf-8"
_STREAM_HEADERS = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
_REPORTED = (Repair, Changes, Confidence, Call, End)


@dataclass(frozen=True, kw_only=True)
class RejectedEnd(End):
    """The end of a rejected choice in a reply that has other choices."""

    error: Rejected


class Encoder(Protocol):
    """One API's way to write one reply, as a whole body or as the frames of a stream."""

    def opening(self, model: str, fingerprint: str, prompt_tokens: int, sampling: Sampling) -> Iterable[str]:
        """Returns a stream's first frames. It is called first also where the reply is not streamed."""

    def add(self, choice: int, event: Event) -> Iterable[str]:
        """Records an event of the choice with that index, and returns its frames."""

    def whole(self) -> Mapping[str, object]:
        """Returns the body of a reply that is not streamed."""

    def keep_alive(self) -> Iterable[str]:
        """Returns frames that add nothing to the reply, and that restart a client's idle timer."""

    def closing(self, report: Noted) -> Iterable[str]:
        """Returns the last frames of a stream that succeeded. `report` has further fields for its last event."""

    def failure(self, error: GatewayError, report: Noted) -> Iterable[str]:
        """Returns the last frames of a stream that failed after its status was sent."""


class StartedChoices(NamedTuple):
    """The events of each choice of an admitted request, and what the reply's opening says of that request."""

    choices: list[AsyncGenerator[Event]]
    prompt_tokens: int
    sampling: Sampling
    omissions: Sequence[Omission] = ()
    restored: int = 0


class EventResponse(Response, ABC):
    """A response that sends the events of `count` choices, whole or as a stream.

    Each choice has a task that encodes its events and wakes the request's own task, which does all the sending.
    An error before the first byte reaches the gate, and so has its status. A later one is the stream's last event.
    A rejected choice is an error only if all are. A model that may hand the request over is on `Probation`, and
    the encoder gets nothing of it until that has ended.
    """

    def __init__(self, context: RequestContext, encoder: Encoder, stream: bool, count: int) -> None:
        super().__init__()
        self._context = context
        self._report = ReplyReport(choices=count)
        self._encoder = encoder
        self._stream = stream
        self._count = count
        self._unfinished = count
        self._tasks: list[asyncio.Task[None]] = []
        self._frames: list[str] = []
        self._error: GatewayError | None = None
        self._writes = 0
        self._probation: Probation | None = None
        self._unopened: StartedChoices | None = None
        """The choices that run while the encoder has yet to open the reply."""
        self._transcript: list[Event] | None = None
        """The events of the first choice, if a subclass asks for them."""
        self._wake = asyncio.Event()
        self.stream_type = _EVENT_STREAM
        self.before_end: Callable[[Noted], Awaitable[None]] | None = None
        """A hook that gets the report once the encoder has a choice's end, and before that end is sent."""

    @abstractmethod
    async def _admit(self, headers: Mapping[str, str]) -> None:
        """Admits the request, or raises."""

    @abstractmethod
    async def _begin(self, served: ServedModel) -> StartedChoices:
        """Returns the choices of a model. It raises for any request that this model can refuse."""

    def _put_on_probation(self, may_be_rejected: bool = False) -> Probation | None:
        """Puts the current model on probation, if another may take its place. `_begin` calls it.

        `may_be_rejected` says that a refused or unsure turn would hand the request over.
        """
        if may_be_rejected or self._context.route.leads_on("unavailable"):
            streamed = Hold.UNTIL_PROSE if may_be_rejected else Hold.UNTIL_CONTENT
            self._probation = Probation(self._context, self._count, streamed if self._stream else Hold.UNTIL_END)
        return self._probation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        try:
            await while_wanted(http, self._generate(http.headers, send))
            if self._stream:
                await self._end_stream(send, self._encoder.closing(self._report.fields()))
            else:
                await json_response({**self._encoder.whole(), **self._report.fields()})(scope, receive, send)
        except GatewayError as error:
            await self._stop_tasks()  # so that what the choices have spent is known when the gate charges for it
            self._open()
            report = self._report.fields(self._context.spent() if isinstance(error, Rejected) else None)
            if not self._writes:
                if isinstance(error, Rejected):
                    scope[ERROR_REPORT] = report
                raise
            self._context.error = error
            await self._end_stream(send, self._encoder.failure(error, report))
        finally:
            await self._stop_tasks()

    async def _generate(self, headers: Mapping[str, str], send: Send) -> None:
        """Runs the choices to their ends. Of a stream, it sends all but the last frames."""
        await self._admit(headers)
        await self._context.with_fallback(partial(self._start_choices, headers, send))
        self._open()
        if self._probation:
            self._probation.release()
        await (self._send_frames(send) if self._stream else self._wait())

    async def _start_choices(self, headers: Mapping[str, str], send: Send, served: ServedModel) -> None:
        """Starts a model's choices, and returns once the reply is sure to be theirs."""
        self._probation = None
        self._unopened = started = await self._begin(served)
        probation: Probation | None = self._probation
        for choice, events in enumerate(started.choices):
            encoding = self._encode(choice, probation.held(events) if probation else events, headers)
            self._tasks.append(asyncio.create_task(encoding, name=f"choice {choice}"))
        try:
            while probation and not await probation.is_passed(self._longest_silence()):
                await self._start_stream(send)
                await self._write(send, "\n\n")  # an event would name the model, and every API's clients skip this
        except GatewayError:
            await self._stop_tasks()
            raise

    def _longest_silence(self) -> float | None:
        if not self._stream:
            return None
        return KEEP_ALIVE if self._writes else KEEP_ALIVE * _HEADER_PERIODS

    def _open(self) -> None:
        """Opens the reply in the name of the current model, unless it is open or no model has begun."""
        if started := self._unopened:
            self._unopened, context = None, self._context
            self._report.handovers = context.handovers
            self._report.restored = started.restored
            self._report.leave_out(started.omissions)
            self._set_headers()
            opening = self._encoder.opening(context.model, context.fingerprint, started.prompt_tokens, started.sampling)
            self._frames += opening

    async def _encode(self, choice: int, events: AsyncGenerator[Event], headers: Mapping[str, str]) -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    if not self._probation or isinstance(event, Call):
                        await self._context.record(event)
                    if isinstance(event, End):
                        event = replace(event, usage=self._context.with_earlier_models(choice, event.usage))
                    if self._transcript is not None and choice == 0:
                        self._transcript.append(event)
                    frames = list(self._encoder.add(choice, event))
                    if isinstance(event, _REPORTED):
                        await self._note(choice, event, headers)
                    if self._stream:
                        self._frames += frames
                    if not self._unfinished or (self._stream and (frames or isinstance(event, Started))):
                        self._wake.set()
        except Rejected as error:
            rejected = self._report.rejected
            rejected[choice] = error
            if len(rejected) == self._count:
                self._fail(rejected[0])
            else:
                await self._encode(choice, self._rejected_end(choice, error), headers)
        except Exception as error:
            self._fail(as_gateway_error(error))

    async def _note(
        self, choice: int, event: Repair | Changes | Confidence | Call | End, headers: Mapping[str, str]
    ) -> None:
        """Adds an event to the report, and counts a choice that has ended."""
        match event:
            case Repair():
                self._report.repairs.append(event)
                self._set_headers()
                if self.stream_type == _EVENT_STREAM:
                    self._frames += repair_comments(event, headers)
            case Changes():
                self._report.add_changes(choice, event)
            case Confidence():
                self._report.add_confidence(choice, event)
            case Call():
                self._report.add_call(choice, event)
            case End():
                self._report.leave_out(event.omitted)
                self._set_headers()
                if self.before_end:
                    await self.before_end(self._report.fields())
                self._unfinished -= 1

    async def _rejected_end(self, choice: int, error: Rejected) -> AsyncGenerator[Event]:
        (spent,) = self._context.usage_by_prompt  # only a chat is rejected, and it has one prompt
        yield RejectedEnd("stop", spent[choice], error=error)

    def _fail(self, error: GatewayError) -> None:
        self._error = error
        self._wake.set()

    def _set_headers(self) -> None:
        self._context.headers |= self._report.headers()

    async def _wait(self) -> None:
        """Waits until there is something to send, and raises the error of a choice that failed."""
        await self._wake.wait()
        self._wake.clear()
        if self._error:
            raise self._error

    async def _send_frames(self, send: Send) -> None:
        self._tasks.append(asyncio.create_task(self._keep_alive(), name="keep-alive"))
        # The status waits for the engine's first word, since the engine too can refuse a request.
        await self._wait()
        await self._start_stream(send)
        while self._unfinished:
            text, self._frames = "".join(self._frames), []
            await self._write(send, text)
            await self._wait()

    async def _start_stream(self, send: Send) -> None:
        if not self._writes:
            headers = [(b"content-type", self.stream_type.encode()), *_STREAM_HEADERS]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            self._writes += 1

    async def _write(self, send: Send, text: str) -> None:
        self._writes += 1
        await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

    async def _keep_alive(self) -> None:
        while True:
            before = self._writes
            await asyncio.sleep(KEEP_ALIVE)
            if self._writes == before and self._unfinished:
                self._frames += self._encoder.keep_alive()
                self._wake.set()

    async def _end_stream(self, send: Send, last_frames: Iterable[str]) -> None:
        body = "".join([*self._frames, *last_frames]).encode()
        await send({"type": "http.response.body", "body": body, "more_body": False})

    async def _stop_tasks(self) -> None:
        if unfinished := [task for task in self._tasks if not task.done()]:
            for task in unfinished:
                task.cancel()
            await asyncio.wait(unfinished)


def seeded(sampling: Sampling, choice: int) -> Sampling:
    """Returns the sampling settings of one choice. Each gets a seed of its own, so that the choices differ."""
    return sampling if sampling.seed is None else sampling.model_copy(update={"seed": sampling.seed + choice})


async def while_wanted(http: Request, work: Coroutine[object, None, T]) -> T:
    """Returns the result of `work`, unless the client disconnects or the request is interrupted in another way.

    That cancels the work, and raises `ClientDisconnect`, `Revoked`, `TimedOut` or `ShuttingDown`. What follows is not
    interrupted, so that it can send the reply or the error. Every route that works for a client goes through here.
    """
    interruption = context_of(http).interruption

    async def watch_client() -> None:
        await _disconnect(http.receive)
        interruption.interrupt(ClientDisconnect())

    watcher = asyncio.create_task(watch_client(), name="disconnect watcher")
    try:
        async with interruption.guard():
            return await work
    finally:
        watcher.cancel()
        work.close()  # it has not started if the request was interrupted earlier


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
