"""The stages that a turn's output passes on its way to the client. `gateway.turn.loop` chains them.

A stage reads a `Stream` and is one itself. It turns the model's raw pieces into events, or into an item for a later
stage, such as an invalid call. It closes the stream that it reads, so that closing the last cancels the generation.
"""

from collections.abc import AsyncGenerator

from gateway.turn.generation import OutOfTokens
from gateway.turn.logprobs import LogprobBatch
from gateway.turn.stages.stops import StoppedAt, TooManyCalls, Withheld
from gateway.turn.validation import CheckedJson, Written
from gateway.turn.withholding import Disallowed
from gateway.types import Event
from grammars.turn.pieces import Piece

Stop = OutOfTokens | StoppedAt | TooManyCalls | Withheld | Disallowed
Item = Event | Piece | LogprobBatch | CheckedJson | Written | Stop
Stream = AsyncGenerator[Item]
