"""Counts the turns that run or wait in this process, and divides the room for them between the keys.

One key may fill a limit while nobody else asks. Above the limit lies a reserve for the keys that hold little: a key
gets in there if it then holds at most half of the room that was left. With a limit of 1,024 and a reserve of as many,
a key that holds 1,024 is refused, and another can still start 512.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from gateway.errors import InvalidRequest, Overloaded

InFlight = Counter[tuple[str, ...]]
"""The turns that count against each limit, by its kind and name. With a key's name added, those of that key."""


class Limit(NamedTuple):
    """The most turns that a key, a model or the server takes at once."""

    kind: Literal["key", "model", "server"]
    name: str
    most: float
    reserve: float = 0

    def check_size(self, turns: int) -> None:
        """Raises if a request has more turns than fit even when nothing else runs."""
        if turns > self.most:
            raise InvalidRequest(
                f"This request asks for {turns:,} choices, and the {self.kind} {self.name!r} takes at most "
                f"{self.most:,.0f} at once. Ask for fewer choices, or send fewer prompts in one request."
            )

    def reached(self) -> Overloaded:
        """Returns the error for a request that has no room now."""
        reason = f"The {self.kind} {self.name!r} is at its limit of {self.most:.0f} concurrent requests"
        return Overloaded(f"{reason}, where each choice counts as one. Try again shortly.")


@contextmanager
def hold(in_flight: InFlight, limit: Limit, key: str, turns: int) -> Iterator[None]:
    """Counts more turns of `key` against `limit` until the block is left. Raises `Overloaded` if they have no room."""
    total, own = (limit.kind, limit.name), (limit.kind, limit.name, key)
    if in_flight[total] + turns > limit.most:
        room = limit.most + limit.reserve - in_flight[total]
        if in_flight[own] + turns > math.ceil(room / 2):
            raise limit.reached()
    in_flight[total] += turns
    in_flight[own] += turns
    try:
        yield
    finally:
        in_flight[total] -= turns
        in_flight[own] -= turns
