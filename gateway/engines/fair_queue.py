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
_SLACK_SECONDS = 0.02
"""How much longer than twice the shortest wait a job may wait, and still count as prompt."""


@dataclass(eq=False)
class Ticket:
    """One job's place in the queue, with the times at which it entered the engine and got its first token."""

    client: str
    entered: float | None = None
    started: float | None = None


class FairQueue:
    """A queue before an engine, which holds back a client's jobs while enough of them wait inside."""

    def __init__(self) -> None:
        self._window = float(_FIRST_WINDOW)
        self._queued: Counter[str] = Counter()
        """The number of each client's jobs that are in the engine and have no token yet."""
        self._held: dict[str, deque[tuple[Ticket, asyncio.Future[None]]]] = {}
        self._running = 0
        self._shortest_wait = math.inf
        self._duration = 0.0

    async def enter(self, ticket: Ticket) -> None:
        """Waits until the job may go to the engine. `leave` must follow, also if this is cancelled."""
        if ticket.client not in self._held and self._has_room(ticket.client):
            self._admit(ticket)
        else:
            admitted = asyncio.get_running_loop().create_future()
            self._held.setdefault(ticket.client, deque()).append((ticket, admitted))
            await admitted

    def start(self, ticket: Ticket) -> None:
        """Records that the job has its first token, and adapts the window to how long it waited."""
        assert ticket.entered
        ticket.started = time.monotonic()
        waited = ticket.started - ticket.entered
        self._shortest_wait = min(self._shortest_wait, waited)
        if waited > max(2 * self._shortest_wait + _SLACK_SECONDS, self._duration / 2):
            self._window = max(self._window / 2, 1)
        elif self._held:
            self._window += 0.5
        self._running += 1
        self._dequeue(ticket.client)

    def leave(self, ticket: Ticket) -> None:
        """Records that the job has ended, at whatever stage, and admits its client's next jobs."""
        if ticket.started:
            self._running -= 1
            self._duration += (time.monotonic() - ticket.started - self._duration) / 4
            self._release(ticket.client)
        elif ticket.entered:
            self._dequeue(ticket.client)

    def _has_room(self, client: str) -> bool:
        """Returns whether `client` may queue a job. An engine whose jobs end on their first token needs two."""
        return self._queued[client] < max(int(self._window), 1 if self._running else 2)

    def _admit(self, ticket: Ticket) -> None:
        ticket.entered = time.monotonic()
        self._queued[ticket.client] += 1

    def _dequeue(self, client: str) -> None:
        self._queued[client] -= 1
        if not self._queued[client]:
            del self._queued[client]
        self._release(client)

    def _release(self, client: str) -> None:
        held = self._held.get(client)
        while held and self._has_room(client):
            ticket, admitted = held.popleft()
            if not admitted.cancelled():
                self._admit(ticket)
                admitted.set_result(None)
        if not held:
            self._held.pop(client, None)
