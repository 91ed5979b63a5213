"""Log probabilities with their tokens decoded, as replies give them."""

from dataclasses import dataclass

from gateway.types import DecodedLogprobs, TokenLogprobs
from grammars.vocabulary import Vocabulary


@dataclass(frozen=True)
class LogprobBatch:
    """Tokens that the model wrote as text. They come before the text that they spell."""

    logprobs: list[DecodedLogprobs]


def decode_logprobs(vocabulary: Vocabulary, token: int, logprobs: TokenLogprobs | None) -> DecodedLogprobs:
    """Returns `logprobs` with each token id replaced by its bytes."""

    def spelled(id_: int) -> bytes:
        return vocabulary.visible(vocabulary.decode([id_]))

    if logprobs is None:
        return DecodedLogprobs(spelled(token), None)
    return DecodedLogprobs(
        spelled(token), logprobs.logprob, tuple((spelled(id_), logprob) for id_, logprob in logprobs.top)
    )
