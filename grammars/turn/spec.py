"""What a turn may hold, apart from how any model spells it."""

from dataclasses import dataclass
from typing import Literal

from grammars.schema import CompiledSchema


@dataclass(frozen=True)
class TurnSpec:
    """What the model may write: up to `max_calls` calls of `tools`, or else text, or `answer` in place of text."""

    tools: tuple[tuple[str, CompiledSchema], ...] = ()
    required: bool = False
    max_calls: int = 1
    answer: CompiledSchema | None = None
    thinking: Literal["optional", "open", "closed"] | None = None
    """Where the prompt leaves the thinking block. None says that there is none to come."""
    prefilled: bool = False
    """The prompt ends inside the reply's text."""
    text: CompiledSchema | None = None
    """A client's own grammar, in place of free text."""
    resumed: bool = False
    """The gateway has closed the model's thought, or asks again. The model may not start another thought."""
