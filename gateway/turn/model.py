"""A model that is ready to take turns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.engines.base import Job, Step
from gateway.engines.supervisor import Supervisor
from gateway.turn.plan import Planner
from gateway.turn.repair.judge import Judge
from gateway.types import OutOfBounds, RepairPolicy, Request, Sampling


@dataclass(frozen=True)
class ChatModel:
    """A chat model's planner and engine, with the settings that its turns follow."""

    name: str
    planner: Planner
    engine: Supervisor[Job, Step]
    sampling: Sampling
    repairs: int
    out_of_bounds: OutOfBounds
    max_calls: int
    """The most calls that a turn sends. Its grammar allows one more, to tell a turn that was cut."""
    stream_arguments: bool = False
    adapter: str | None = None
    judge: Judge | None = None
    repair_policies: Mapping[str, RepairPolicy] = field(default_factory=dict)

    def coerces(self, request: Request) -> bool:
        """Returns whether `request` prefers any valid value to an error."""
        return (request.out_of_bounds or self.out_of_bounds) == "coerce"
