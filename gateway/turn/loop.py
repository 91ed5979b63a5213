"""The turn loop: generate under the plan's grammar, read, validate, and let out only what is valid."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from gateway.turn.generation import Generation, OutOfTokens
from gateway.turn.model import ChatModel
from gateway.turn.plan import Plan
from gateway.turn.repair.first_try import validate_first_try
from gateway.turn.repair.repairer import Repairer
from gateway.turn.seating import seated
from gateway.turn.stages import Stream, answer, calls, confidence, logprobs, repairs, text
from gateway.turn.stages.eager import eager_tools
from gateway.turn.stages.stops import StoppedAt, TooManyCalls, Withheld
from gateway.turn.validation import Written
from gateway.turn.withholding import Disallowed, generate
from gateway.types import Call, End, Event, Omission, Request


class Turn:
    """One reply of a model to a request, as a stream of events. The request's sampling settings must be complete."""

    def __init__(self, model: ChatModel, request: Request, plan: Plan) -> None:
        self._model = model
        # What may prove too unsure to be sent cannot be sent as it is written.
        self._request = replace(request, streamed=False) if request.min_confidence else request
        self._plan = plan
        self._generation = Generation(model, request.client, plan.max_tokens)
        self.usage = self._generation.usage
        """The tokens spent so far. It holds them even if the turn is cancelled."""

    def _stages(self) -> Stream:
        """Chains the stages. Each takes the items that are its own, and passes the others on."""
        model, request, plan = self._model, self._request, self._plan
        schemas, spec, eager = model.planner.schemas, plan.grammar.spec, eager_tools(model, request)
        json_answer = answer.AnswerStream(schemas, spec.answer, request.streamed) if spec.answer else None
        validate = partial(validate_first_try, model, request, plan.grammar)

        streamed = {*eager, None} if request.streamed else ()
        first = replace(plan, eager=True) if eager else plan
        stream: Stream = generate(self._generation, first, request.sampling, streamed)
        stream = text.send_text(stream, request, shows_prose=not json_answer)
        if spec.text:
            stream = text.check_grammar(stream, schemas, spec.text)
        if json_answer:
            stream = answer.send_answer(stream, json_answer, validate, only_whole=request.min_confidence > 0)
        if spec.tools:
            stream = calls.send_calls(stream, validate, plan.grammar, model.max_calls, eager)
        if plan.logprobs is not None:
            stream = logprobs.attach_logprobs(stream)
        if spec.tools or json_answer:
            repairer = Repairer(model, request, plan.grammar, self._generation)
            stream = repairs.repair_invalid(stream, repairer, json_answer, request.stop)
            if plan.logprobs is not None:
                stream = logprobs.attach_to_calls(stream, plan.logprobs)
            if plan.confidence:
                stream = confidence.score_or_withhold(stream, request, plan.grammar, repairer)
        return stream

    def events(self) -> AsyncGenerator[Event]:
        """Yields `Started`, then text and valid calls, then one `End`. Closing it cancels the generation."""
        return seated(self._events(), self._model, self._plan, self._request.client)

    async def _events(self) -> AsyncGenerator[Event]:
        end = End("stop", self.usage)
        async with aclosing(self._stages()) as items:
            async for item in items:
                match item:
                    case OutOfTokens():
                        end = replace(end, reason="length", stop_string=None)
                    case TooManyCalls():
                        end = End("length", self.usage, omitted=(Omission("calls"),))
                    case StoppedAt(stop_string):
                        end = End("stop_string", self.usage, stop_string)
                    case Withheld(tools):
                        end = replace(end, omitted=(*end.omitted, *(Omission("unsure_calls", t) for t in tools)))
                    case Disallowed(tool):
                        end = replace(end, omitted=(*end.omitted, Omission("disallowed_calls", tool)))
                    case Written():
                        pass
                    case _:
                        assert isinstance(item, Event), "no stage took it"
                        if isinstance(item, Call) and end.reason == "stop":
                            end = replace(end, reason="tool_calls")
                        yield item
        yield end
