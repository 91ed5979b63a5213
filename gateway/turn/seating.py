"""Has an agent's turn wait until its session has room in the engine's cache."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from gateway.engines.sessions.policy import SHORT, Seat
from gateway.engines.sessions.prefix import blocks_of
from gateway.prompt.layout.memory import history_hashes
from gateway.turn.model import ChatModel
from gateway.turn.plan import Plan
from gateway.types import End, Event


def seated(events: AsyncGenerator[Event], model: ChatModel, plan: Plan, client: str) -> AsyncGenerator[Event]:
    """Returns a turn's events, which begin only once the turn may go to the engine."""
    if not model.engine.sessions.policy.is_on or len(plan.prompt) < SHORT:
        return events
    # A session stays the same one while its system prompt changes, as with a clock in it.
    history = [*history_hashes(client, (message for message in plan.messages if message.role != "system"))]
    blocks = blocks_of(plan.prompt, (client, model.adapter))
    return _in_seat(events, model, Seat(client, blocks, plan.length, history, may_call=bool(plan.grammar.spec.tools)))


async def _in_seat(events: AsyncGenerator[Event], model: ChatModel, seat: Seat) -> AsyncGenerator[Event]:
    sessions, has_called, written = model.engine.sessions, False, 0
    try:
        await sessions.enter(seat)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, End):
                    has_called, written = event.reason == "tool_calls", event.usage.completion
                yield event
    finally:
        sessions.leave(seat, has_called, written)
