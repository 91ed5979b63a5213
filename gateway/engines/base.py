"""What the gateway asks of an engine."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from gateway.types import Sampling
from grammars.drafting.hints import Hints
from grammars.vocabulary import Vocabulary

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class ModelSpec:
    """All that an engine knows of the model that it runs."""

    name: str
    vocabulary: Vocabulary
    context_length: int | None = None
    """None leaves it to the engine."""
    trust_remote_code: bool = False


@dataclass(frozen=True)
class Job:
    prompt: list[int]
    grammar: str
    max_tokens: int
    sampling: Sampling
    stop_tokens: frozenset[int] = frozenset()
    """These end the job as the model's end tokens do."""
    client: str = ""
    """A secret: jobs share cached prefixes only if it is the same."""
    hints: Hints | None = None
    """What an engine may draft the job's tokens from."""


@dataclass(frozen=True)
class Step:
    tokens: Sequence[int]
    finish: Finish | None = None
    cached: int | None = None
    """Prompt tokens that came from the prefix cache, once the engine has said so."""


class Engine(Protocol):
    context_length: int

    def generate(self, job: Job) -> AsyncGenerator[Step]:
        """New tokens as they come, batched with other jobs; the last step has `finish`.

        Any failure raises a `GatewayError`. Closing the generator cancels the job.
        """

    async def healthy(self) -> bool: ...
