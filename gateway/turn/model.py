"""A model that is ready to take turns."""

from dataclasses import dataclass

from gateway.engines.base import Job, Step
from gateway.engines.supervisor import Supervisor
from gateway.turn.plan import Planner
from gateway.types import OutOfBounds, Sampling


@dataclass(frozen=True)
class Model:
    """A chat model's planner and engine, with the settings that its turns follow."""

    name: str
    planner: Planner
    engine: Supervisor[Job, Step]
    sampling: Sampling
    repairs: int
    out_of_bounds: OutOfBounds
    max_calls: int
    stream_arguments: bool = False
    adapter: str | None = None
