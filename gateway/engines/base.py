"""What the gateway asks of an engine."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from gateway.types import DecodedImage, Sampling, TokenLogprobs
from grammars.drafting.hints import Hints
from grammars.vocabulary import Vocabulary

Finish = Literal["stop", "length"]


J_contra = TypeVar("J_contra", contravariant=True)
S_co = TypeVar("S_co", covariant=True)


@dataclass(frozen=True)
class ModelSource:
    """The place of a model's files: a hub id or a folder."""

    name: str
    revision: str | None = None
    trust_remote_code: bool = False

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for `from_pretrained`."""
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}


@dataclass(frozen=True)
class VisionSpec:
    """A model's processor, and the markup that stands for an image in a prompt until the processor expands it."""

    processor: Any
    markup: str


@dataclass(frozen=True)
class ModelSpec:
    """All that an engine knows of the language model that it runs."""

    source: ModelSource
    vocabulary: Vocabulary
    context_length: int | None = None
    """The context length that the operator asks for. None leaves it to the engine."""
    vision: VisionSpec | None = None
    adapters: Sequence[str] = ()
    speculate: bool = True


@dataclass(frozen=True)
class Job:
    """One sequence for an engine to generate, under a Lark grammar if it has one."""

    prompt: list[int]
    grammar: str | None
    max_tokens: int
    sampling: Sampling
    stop_tokens: frozenset[int] = frozenset()
    """The tokens that end the job as the model's end tokens do."""
    client: str = ""
    """The client's secret. Jobs share cached prefixes only if it is the same."""
    hints: Hints | None = None
    """The hints that an engine may draft the job's tokens from."""
    images: Sequence[DecodedImage] = ()
    """The images, one for each time that the prompt holds `VisionSpec.markup`."""
    adapter: str | None = None
    logprobs: int | None = None
    """How many alternatives to give in each token's logprobs. None asks for no logprobs."""
    wants_prompt_logprobs: bool = False
    """Whether to give the logprobs of the prompt's own tokens too."""


@dataclass(frozen=True)
class Step:
    """The tokens that a job has gained since its previous step."""

    tokens: Sequence[int]
    finish: Finish | None = None
    cached: int | None = None
    """The number of prompt tokens that came from the prefix cache, once the engine has said so."""
    logprobs: Sequence[TokenLogprobs] = ()
    prompt_logprobs: Sequence[TokenLogprobs] = ()
    """The logprobs of the prompt from its second token on. Only the first step has them."""
    drafted: int = 0
    """How many of the job's tokens were drafts that the model accepted. Only the last step says."""


@dataclass(frozen=True)
class Batch:
    """Texts to embed or, with a `query`, to score against it. An input that is too long is truncated.

    Token ids are the model's whole input, so those to score already hold the query.
    """

    inputs: Sequence[str] | Sequence[list[int]]
    query: str | None = None
    client: str = ""
    prompt: str = ""
    """The text that goes before each text to embed. Some models leave its tokens out of their mean."""


Pooled = NDArray[np.float32]
"""A vector or a score for each input of a batch."""


class Engine(Protocol[J_contra, S_co]):
    """A running model. A language model turns a `Job` into `Step`s, and a pooling model a `Batch` into `Pooled`."""

    context_length: int
    supports_images: bool

    def generate(self, job: J_contra) -> AsyncGenerator[S_co]:
        """Yields the job's results as they come, batched with other jobs. The last `Step` has `finish`.

        Any failure raises a `GatewayError`. Closing the generator cancels the job.
        """

    async def healthy(self) -> bool: ...
