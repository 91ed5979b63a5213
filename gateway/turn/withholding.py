"""Runs a plan whose prompt shows tools that may not be called now, as it does to stay in the engine's cache.

To mask such a call would turn it into a call of another tool, or into markup as text. So the model may begin it. It is
then stopped, and asked again with a prompt that lacks those tools.
"""

from collections.abc import AsyncGenerator, Container
from contextlib import aclosing
from dataclasses import dataclass, replace

from gateway.turn.attempt import Output
from gateway.turn.generation import Generation, OutOfTokens
from gateway.turn.plan import Plan, Withholding
from gateway.types import Repair, Sampling
from grammars.turn.pieces import ArgumentText, Prose, RawJson, Thought


@dataclass(frozen=True)
class Disallowed:
    """A call that is left out, since its tool may not be called now. It followed a call that is sent."""

    tool: str


Items = AsyncGenerator[Output | Repair | OutOfTokens | Disallowed]


def generate(generation: Generation, plan: Plan, sampling: Sampling, streamed: Container[str | None] = ()) -> Items:
    """Yields what `Generation.run` does, with no call of a withheld tool."""
    if plan.withholding:
        return _watched(generation, plan, plan.withholding, sampling, streamed)
    return generation.run(plan, sampling, streamed)


async def _watched(
    generation: Generation, plan: Plan, withholding: Withholding, sampling: Sampling, streamed: Container[str | None]
) -> Items:
    def is_withheld(tool: str | None) -> bool:
        """A name that no tool has is left to a repair, unless there is no tool that it could mean."""
        return bool(tool) and tool not in plan.grammar.tools and (tool in shown.tools or not plan.grammar.tools)

    shown, before = withholding.grammar, replace(generation.usage)
    sent: set[type] = set()
    # An eager reader names a call's tool before the arguments are written.
    async with aclosing(generation.run(replace(plan, grammar=shown, eager=True), sampling, streamed)) as items:
        async for item in items:
            if isinstance(item, ArgumentText | RawJson | Repair) and is_withheld(item.tool):
                if RawJson not in sent:
                    break
                if isinstance(item, RawJson):
                    yield Disallowed(item.tool or "")
            elif plan.eager or not isinstance(item, ArgumentText):
                sent.add(RawJson if isinstance(item, RawJson) else type(item))
                yield item
        else:
            return

    begun = sent & {Prose, Thought}
    if not begun:  # the client does not pay for our guess
        vars(generation.usage).update(vars(before))
    generation.hidden_tools = {name for name in shown.tools if name not in plan.grammar.tools}
    thought = generation.usage.reasoning - before.reasoning
    again = await withholding.plan_without()
    again = replace(again, eager=plan.eager, thinking_budget=max(plan.thinking_budget - thought, 0))
    async with aclosing(generation.run(again, sampling, streamed)) as items:
        async for item in items:
            if isinstance(item, Prose | Thought) and type(item) in begun:
                begun.remove(type(item))
                yield replace(item, text=f"\n\n{item.text}")
            else:
                yield item
