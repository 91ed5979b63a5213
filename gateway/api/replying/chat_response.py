"""The reply to a chat, on any API: its turns, as events."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from gateway.api import wire
from gateway.api.replying.case import as_case
from gateway.api.replying.event_response import Encoder, EventResponse, StartedChoices, seeded
from gateway.api.replying.report import HEADER_PREFIX
from gateway.errors import InvalidRequest
from gateway.service.context import RequestContext
from gateway.service.models.loading import ServedModel
from gateway.turn.loop import Turn
from gateway.types import End, Event, OutOfBounds, Request

T = TypeVar("T")

_OUT_OF_BOUNDS: dict[str, OutOfBounds] = {"refuse": "refuse", "coerce": "coerce"}
_SWITCH = {"true": True, "false": False, "on": True, "off": False, "1": True, "0": False}


class _Settings(NamedTuple):
    """What a request's headers set, for every model that gets it. None leaves a setting to each model."""

    stream_arguments: bool | None
    out_of_bounds: OutOfBounds | None
    confidence: bool | None
    min_confidence: float | None


class ChatResponse(EventResponse):
    """The response to a chat on any API. It plans the prompt once, and runs one turn for each of `n` choices."""

    def __init__(
        self, context: RequestContext, model: str, request: Request, encoder: Encoder, stream: bool, n: int = 1
    ) -> None:
        super().__init__(context, encoder, stream, n)
        self._name = model
        self._request = request

    async def _admit(self, headers: Mapping[str, str]) -> None:
        context = self._context
        await context.admit_chat(self._name, self._request, self._count)
        self._asked = _Settings(
            stream_arguments=_setting(headers, "stream-arguments", _SWITCH),
            out_of_bounds=_setting(headers, "out-of-bounds", _OUT_OF_BOUNDS),
            confidence=_setting(headers, "confidence", _SWITCH),
            min_confidence=_min_confidence(headers),
        )
        recording = context.service.recordings.get(context.caller.key.name)
        if recording and recording.wants_next():
            self._transcript = []
            context.exit_stack.push_async_callback(self._add_case, self._transcript)

    async def _begin(self, served: ServedModel) -> StartedChoices:
        model, request = await self._context.prepare_chat(served, self._request)
        own, asked = served.model_config, self._asked
        min_confidence = own.min_confidence if asked.min_confidence is None else asked.min_confidence
        is_checked = (request.tools and request.choice.mode != "none") or request.answer
        leads_on = self._context.route.leads_on
        may_be_rejected = bool(is_checked and (leads_on("refused") or (min_confidence and leads_on("unsure"))))
        probation = self._put_on_probation(may_be_rejected)
        recall = self._context.recall(served, self._request) if request.tools else None
        request = replace(
            request,
            streamed=self._stream and not may_be_rejected,  # JSON that is held back can still be repaired anywhere
            # Only an error takes back a call that has begun, and that would end the other choices too.
            stream_arguments=asked.stream_arguments if self._count == 1 else False,
            shows_reasoning=request.shows_reasoning or bool(recall),  # `keeping` then hides it
            out_of_bounds=asked.out_of_bounds,
            confidence=own.confidence if asked.confidence is None else asked.confidence,
            min_confidence=min_confidence,
            hands_over=probation.hands_over if probation else request.hands_over,
        )
        plan = await model.planner.plan(request)
        sampling = request.sampling.over(model.sampling)
        turns = [Turn(model, replace(request, sampling=seeded(sampling, n)), plan) for n in range(self._count)]
        self._context.usage_by_prompt.append([turn.usage for turn in turns])
        choices = [recall.keeping(turn.events()) if recall else turn.events() for turn in turns]
        return StartedChoices(choices, plan.length, sampling, plan.omissions, plan.restored)

    async def _add_case(self, events: list[Event]) -> None:
        """Adds the request to its key's recording, if its first choice came to its own end or was rejected."""
        context, rejected = self._context, self._report.rejected.get(0)
        is_whole = events and isinstance(events[-1], End) and events[-1].reason != "length"
        # A reload may have turned the recording off since the request began.
        if (rejected or is_whole) and (recording := context.service.recordings.get(context.caller.key.name)):
            request = context.caller.restrict(self._request)
            write = partial(as_case, context, request, rejected or events)
            with suppress(ValueError):  # a stop string can cut a JSON answer
                await recording.add(await wire.offload_if_large(context.body, write))


def _min_confidence(headers: Mapping[str, str]) -> float | None:
    name = HEADER_PREFIX + "min-confidence"
    if not (given := headers.get(name, "").strip()):
        return None
    with suppress(ValueError):
        if 0 <= float(given) <= 1:
            return float(given)
    raise InvalidRequest(f"The header {name} is a number from 0 to 1, not {given!r:.40}.", name)


def _setting(headers: Mapping[str, str], name: str, values: Mapping[str, T]) -> T | None:
    """Returns the value that an `x-surecall-*` header names, or None if the request has no such header."""
    name = HEADER_PREFIX + name
    given = headers.get(name, "").strip().lower()
    if given and given not in values:
        first, second, *_ = values
        raise InvalidRequest(f"The header {name} is `{first}` or `{second}`, not {given!r:.40}.", name)
    return values.get(given)
