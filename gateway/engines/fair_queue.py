"""Shares an engine between clients, without knowing how many jobs it runs at once.

An engine takes jobs in the order of their arrival. So each client may have only a few in the engine's queue, and its
others wait here. With 1,000 jobs of one client and 2 in that queue, another client's first job is third in line.
The number grows while jobs start promptly, so that an engine with room is filled, and shrinks when they wait.
"""

import asyncio
import math
import time
from collections import Counter, deque
from dataclasses import dataclass

_FIRST_WINDOW = 8
_SLACK = 0.02
"""Seconds."""


@dataclass(eq=False)
class Ticket:
    """One job's way through the queue."""

    client: str
    entered: float | None = None
    started: float | None = None


class FairQueue:
    def __init__(self) -> None:
        self._window = float(_FIRST_WINDOW)
        self._queued: Counter[str] = Counter()
        """In the engine, with no token yet."""
        self._held: dict[str, deque[tuple[Ticket, asyncio.Future[None]]]] = {}
        self._running = 0
        self._shortest_wait = math.inf
        self._duration = 0.0

    async def enter(self, place: Ticket) -> None:
        """`leave` must follow, also if this is cancelled."""
        if place.client not in self._held and self._has_room(place.client):
            self._admit(place)
        else:
            turn = asyncio.get_running_loop().create_future()
            self._held.setdefault(place.client, deque()).append((place, turn))
            await turn

    def start(self, place: Ticket) -> None:
        """The job has its first token."""
        assert place.entered
        place.started = time.monotonic()
        waited = place.started - place.entered
        self._shortest_wait = min(self._shortest_wait, waited)
        if waited > max(2 * self._shortest_wait + _SLACK, self._duration / 2):
            self._window = max(self._window / 2, 1)
        elif self._held:
            self._window += 0.5
        self._running += 1
        self._dequeue(place.client)

    def leave(self, place: Ticket) -> None:
        if place.started:
            self._running -= 1
            self._duration += (time.monotonic() - place.started - self._duration) / 4
            self._release(place.client)
        elif place.entered:
            self._dequeue(place.client)

    def _has_room(self, client: str) -> bool:
        """An engine whose jobs end on their first token needs the next one at hand."""
        return self._queued[client] < max(int(self._window), 1 if self._running else 2)

    def _admit(self, place: Ticket) -> None:
        place.entered = time.monotonic()
        self._queued[place.client] += 1

    def _dequeue(self, client: str) -> None:
        self._queued[client] -= 1
        if not self._queued[client]:
            del self._queued[client]
        self._release(client)

    def _release(self, client: str) -> None:
        held = self._held.get(client)
        while held and self._has_room(client):
            place, turn = held.popleft()
            if not turn.cancelled():
                self._admit(place)
                turn.set_result(None)
        if not held:
            self._held.pop(client, None)
