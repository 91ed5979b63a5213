"""What a turn may hold, apart from how any model spells it."""

from dataclasses import dataclass
from typing import Literal

from grammars.schema import CompiledSchema


@dataclass(frozen=True)
class TurnSpec:
    """The content of a turn: up to `max_calls` calls of `tools`, or else text, or `answer` in place of text."""

    tools: tuple[tuple[str, CompiledSchema], ...] = ()
    required: bool = False
    max_calls: int = 1
    answer: CompiledSchema | None = None
    thinking: Literal["optional", "open", "closed"] | None = None
    """The state in which the prompt leaves the thinking block. None says that there is none to come."""
    prefilled: bool = False
    """Whether the prompt ends inside the reply's text."""
    text: CompiledSchema | None = None
    """A client's own grammar, in place of free text."""
    resumed: bool = False
    """Whether the gateway has closed the model's thought, or asks again. The model may not start another thought."""

    @property
    def allows_prose(self) -> bool:
        """Whether the model may write free text.

        One that has tools and owes JSON may too: with prose masked, it often calls again, for ever.
        """
        return not (self.required or self.text or (self.answer and not self.tools))
