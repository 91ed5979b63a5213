"""Gives each piece of a reply's text the log probabilities of the tokens that spelled it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.types import DecodedLogprobs, TokenLogprobs
from grammars.vocabulary import Vocabulary


@dataclass(frozen=True)
class LogprobBatch:
    """Tokens that the model wrote as text. They come before the text that they spell."""

    logprobs: list[DecodedLogprobs]


def decode_logprobs(vocabulary: Vocabulary, token: int, logprobs: TokenLogprobs | None) -> DecodedLogprobs:
    def spelled(id_: int) -> bytes:
        return vocabulary.visible(vocabulary.decode([id_]))

    if logprobs is None:
        return DecodedLogprobs(spelled(token), None)
    return DecodedLogprobs(
        spelled(token), logprobs.logprob, tuple((spelled(id_), logprob) for id_, logprob in logprobs.top)
    )


class LogprobAligner:
    """Text is sent later than it is written, and its end may never be, as after a stop string."""

    def __init__(self) -> None:
        self._waiting: deque[DecodedLogprobs] = deque()
        self._sent_ahead = b""
        """The end of the latest token that was sent, which its text has yet to follow."""

    def add(self, logprobs: Iterable[DecodedLogprobs]) -> None:
        self._waiting += logprobs

    def take(self, text: str) -> tuple[DecodedLogprobs, ...]:
        """A value that was respelled is not found among the tokens, and gets all that wait."""
        data, wanted = self._sent_ahead + b"".join(entry.token for entry in self._waiting), text.encode()
        end = data.find(wanted) + len(wanted) if wanted in data else len(data)
        taken, covered = [], len(self._sent_ahead)
        while covered < end:
            taken.append(self._waiting.popleft())
            covered += len(taken[-1].token)
        self._sent_ahead = data[end:covered]
        return tuple(taken)
