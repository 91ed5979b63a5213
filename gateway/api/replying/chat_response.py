"""The reply to a chat, on any API: its turns, as events."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from gateway.api.replying.event_response import Encoder, EventResponse, StartedChoices, seeded
from gateway.api.replying.report import HEADER_PREFIX
from gateway.errors import InvalidRequest
from gateway.service.context import RequestContext
from gateway.turn.loop import Turn
from gateway.types import OutOfBounds, Request

T = TypeVar("T")

_OUT_OF_BOUNDS: dict[str, OutOfBounds] = {"refuse": "refuse", "coerce": "coerce"}
_SWITCH = {"true": True, "false": False, "on": True, "off": False, "1": True, "0": False}


class ChatResponse(EventResponse):
    """The response to a chat on any API. It plans the prompt once, and runs one turn for each of `n` choices."""

    def __init__(
        self, context: RequestContext, model: str, request: Request, encoder: Encoder, stream: bool, n: int = 1
    ) -> None:
        super().__init__(context, encoder, stream, n)
        self._name = model
        self._request = request

    async def _begin(self, headers: Mapping[str, str]) -> StartedChoices:
        _, model, request = await self._context.admit_chat(self._name, self._request, self._count)
        stream_arguments = _setting(headers, "stream-arguments", _SWITCH)
        request = replace(
            request,
            streamed=self._stream,
            out_of_bounds=_setting(headers, "out-of-bounds", _OUT_OF_BOUNDS),
            # Only an error takes back a call that has begun, and that would end the other choices too.
            stream_arguments=stream_arguments if self._count == 1 else False,
        )
        plan = await model.planner.plan(request)
        self._report.leave_out(plan.omissions)
        sampling = request.sampling.over(model.sampling)
        turns = [Turn(model, replace(request, sampling=seeded(sampling, n)), plan) for n in range(self._count)]
        self._context.usage_by_prompt.append([turn.usage for turn in turns])
        return StartedChoices([turn.events() for turn in turns], plan.length, sampling)


def _setting(headers: Mapping[str, str], name: str, values: Mapping[str, T]) -> T | None:
    """Returns the value that an `x-surecall-*` header names, or None if the request has no such header."""
    name = HEADER_PREFIX + name
    given = headers.get(name, "").strip().lower()
    if given and given not in values:
        first, second, *_ = values
        raise InvalidRequest(f"The header {name} is `{first}` or `{second}`, not {given!r:.40}.", name)
    return values.get(given)
