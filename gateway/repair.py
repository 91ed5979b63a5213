"""The request that shows a model its invalid call or answer, and has it write that one again."""

from dataclasses import replace

from gateway.types import Call, Message, Request, ToolChoice
from grammars.reader import Written

_RETRY_TEMPERATURE = 0.7


def repair_request(request: Request, written: Written, problem: str, attempt: int) -> Request:
    if written.tool is None:
        advice = f"That answer is invalid: {problem}. Write it again, corrected, as JSON only."
        exchange = (Message("assistant", written.json), Message("user", advice))
        choice = ToolChoice("none")
    else:
        call = Call(f"repair{attempt}", written.tool, written.json)
        advice = f"Error: invalid arguments: {problem}. Call {call.name} again with corrected arguments."
        exchange = (Message("assistant", "", (call,)), Message("tool", advice, call_id=call.id, name=call.name))
        choice = ToolChoice("named", (call.name,))
    sampling = request.sampling
    if attempt > 0 and sampling.temperature < _RETRY_TEMPERATURE:  # a greedy model that erred twice will again
        sampling = sampling.model_copy(
            update={"temperature": _RETRY_TEMPERATURE, "seed": (sampling.seed or 0) + attempt}
        )
    return replace(
        request, messages=request.messages + exchange, choice=choice, sampling=sampling, thinking_budget=0, prefill=""
    )
