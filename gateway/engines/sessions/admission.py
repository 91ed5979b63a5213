"""Has turns wait on the event loop for as long as the `Policy` says."""

import asyncio
import time

from gateway import spans
from gateway.engines.sessions.policy import Policy, Seat, Stage

_TICK_SECONDS = 0.05


class Admission:
    """The turns that wait for room in one engine's cache. `waits` and `waited_seconds` count those that have."""

    def __init__(self) -> None:
        self.policy = Policy(time.monotonic)
        self.waits = 0
        self.waited_seconds = 0.0
        self._admitted: dict[Seat, asyncio.Event] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def enter(self, seat: Seat) -> None:
        """Waits until the turn may go to the engine. `leave` must follow, also if this is cancelled."""
        self.policy.arrive(seat)
        self._admit()
        if seat.stage is not Stage.WAITING:
            return
        began, self._admitted[seat] = time.monotonic(), asyncio.Event()
        try:
            with spans.cache_wait():
                await self._admitted[seat].wait()
        finally:
            del self._admitted[seat]
            self.waits += 1
            self.waited_seconds += time.monotonic() - began

    def leave(self, seat: Seat, has_called: bool, written: int) -> None:
        """Ends a turn, as `Policy.leave` does, and lets in those that then fit."""
        self.policy.leave(seat, has_called, written)
        self._admit()

    def resize(self, capacity: int) -> None:
        """Takes the tokens that the cache holds. With 0, which stands for an unknown size, all turns go."""
        self.policy.capacity = capacity
        self._admit()

    def _admit(self) -> None:
        for seat in self.policy.admit():
            if seat in self._admitted:
                self._admitted[seat].set()
        if self._timer:
            self._timer.cancel()
        if self.policy.waiting:  # time alone ends a wait, and a paused session's claim
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._admit)
