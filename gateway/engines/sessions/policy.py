"""Decides which turns may go to an engine whose cache cannot hold every session.

A session is a run of turns, each of whose histories goes on from the last. With room for two, A and B are let in
and C waits. A ends its turn with a call, and keeps its room while its tool runs. C gets that room when A gives its
final answer, or when A is away for longer than the room is worth. Nothing here touches the cache itself: the
engine evicts what it has not used for longest, and this only decides what it is given to use.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from statistics import median_low

from cachetools import LRUCache

from gateway.engines.sessions.prefix import BLOCK

SHORT = 1024
"""The tokens below which a prompt is too cheap to wait."""
_CHEAP = 512
"""The new tokens below which a first turn does not wait either, and whose time says little of the engine's speed."""
_PATIENCE = 2
"""How long a paused session keeps its room, in times that the engine would need to compute that room again.

A session that has the cache to itself gets half of that, since the engine idles all through its pause.
"""
_PAUSES = 5
_REMEMBERED = 10_000


class Stage(Enum):
    """Where a turn is. Only one that is running or paused takes room."""

    WAITING = auto()
    RUNNING = auto()
    PAUSED = auto()
    """It has ended with a call, and the session's next turn is expected."""
    UNCOUNTED = auto()
    """It runs, or has run, as it would without this policy."""


@dataclass(eq=False)
class Seat:
    """One turn's claim on the cache."""

    client: str
    blocks: list[int]
    tokens: int
    history: list[int]
    """A hash of each start of its conversation, up to the whole. The session's next turn has the last of them too."""
    may_call: bool
    is_first: bool = True
    """Whether no earlier turn of its session is known."""
    stage: Stage = Stage.UNCOUNTED
    since: float = 0
    """When it began to wait or to pause."""
    pauses: tuple[float, ...] = ()
    """The seconds of its session's last few pauses."""

    def expected_pause(self, now: float) -> float:
        """Returns how long a paused session is likely to be away: as long as it usually is, or has been by now."""
        return max(now - self.since, median_low(self.pauses or [0]))


class _Room:
    """The tokens that some seats take together. A block that several share counts once."""

    def __init__(self) -> None:
        self.seats = 0
        self.by_client: Counter[str] = Counter()
        self._holders: Counter[int] = Counter()

    def needed(self, seat: Seat) -> int:
        """Returns the tokens that `seat` would add."""
        return seat.tokens - BLOCK * sum(map(self._holders.__contains__, seat.blocks))

    def add(self, seat: Seat) -> None:
        self.by_client[seat.client] += self.needed(seat)
        self._holders.update(seat.blocks)
        self.seats += 1

    def remove(self, seat: Seat) -> None:
        self.seats -= 1
        holders = self._holders
        for block in seat.blocks:
            if others := holders.pop(block) - 1:
                holders[block] = others
        self.by_client[seat.client] -= self.needed(seat)
        if not self.by_client[seat.client]:
            del self.by_client[seat.client]


class Policy:
    """The sessions of one engine. A turn calls `arrive`, waits until `admit` returns it if need be, and `leave`s."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.capacity = 0
        """The tokens that the cache holds, or 0 if that is unknown."""
        self.longest_wait = 0.0
        self._clock = clock
        self._room = _Room()
        self._waiting: dict[Seat, None] = {}
        self._paused: dict[Seat, None] = {}
        self._expected: LRUCache[int, Seat] = LRUCache(_REMEMBERED)
        """The turns that ended with a call, by their history, whether or not they still have their room."""
        self._one_shot: LRUCache[str, None] = LRUCache(_REMEMBERED)
        """The clients whose last new session did not come back. Their first turns neither wait nor take room."""
        self._seconds_a_token: deque[float] = deque(maxlen=32)

    @property
    def is_on(self) -> bool:
        return bool(self.capacity and self.longest_wait)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def arrive(self, seat: Seat) -> None:
        """Gives a turn its stage. It takes over the room of its session's previous turn."""
        keeps_room = False
        if previous := self._previous(seat):
            seat.is_first, keeps_room = False, previous.stage is Stage.PAUSED
            seat.pauses = (*previous.pauses, self._clock() - previous.since)[-_PAUSES:]
            self._unseat(previous)
            if previous.is_first:
                self._one_shot.pop(seat.client, None)
        if not seat.may_call or (seat.is_first and seat.client in self._one_shot):
            return
        needed = self._room.needed(seat)
        if (keeps_room or not self._waiting) and self._excess(needed) <= 0:
            self._seat(seat)
        elif needed >= _CHEAP or not seat.is_first:
            seat.stage, seat.since, self._waiting[seat] = Stage.WAITING, self._clock(), None

    def leave(self, seat: Seat, has_called: bool, written: int = 0) -> None:
        """Ends a turn, at whatever stage. One that `has_called` a tool keeps its room, with the tokens `written`."""
        was_running = seat.stage is Stage.RUNNING
        self._waiting.pop(seat, None)
        if not has_called:
            self._unseat(seat)
            return
        if twin := self._expected.get(key := seat.history[-1]):
            self._unseat(twin)
        self._expected[key], seat.since, seat.history = seat, self._clock(), []
        if was_running:
            seat.tokens += written
            self._room.by_client[seat.client] += written
            seat.stage, self._paused[seat] = Stage.PAUSED, None
        else:
            seat.blocks = []

    def observe(self, computed: int, seconds: float) -> None:
        """Notes that the engine took `seconds` to its first token, for a prompt of which it `computed` so much."""
        if computed >= _CHEAP:
            self._seconds_a_token.append(seconds / computed)

    def admit(self) -> list[Seat]:
        """Returns the waiting turns that may now go. The client that has least room is served first."""
        now, admitted = self._clock(), []
        for seat in [*self._waiting]:
            is_overdue = now - seat.since >= self.longest_wait
            if not self.is_on or (seat.is_first and (is_overdue or seat.client in self._one_shot)):
                del self._waiting[seat]
                seat.stage = Stage.UNCOUNTED
                admitted.append(seat)
            elif is_overdue:  # the next session to come back finds no room, so all take turns
                admitted.append(self._seat(seat))
        while self._waiting:
            seat = min(self._waiting, key=lambda seat: self._room.by_client[seat.client])
            if not (self._make_room(seat, now) or self._is_within_share(seat)):
                break
            admitted.append(self._seat(seat))
        return admitted

    def _previous(self, seat: Seat) -> Seat | None:
        key = next(filter(self._expected.__contains__, reversed(seat.history[:-1])), None)
        return None if key is None else self._expected.pop(key)

    def _excess(self, needed: int) -> int:
        """Returns how many tokens too many the cache would hold. A lone turn always fits."""
        return self._room.by_client.total() + needed - self.capacity if self._room.seats else 0

    def _make_room(self, seat: Seat, now: float) -> bool:
        """Takes the room of sessions that pause for too long, and returns whether `seat` then fits."""
        while (excess := self._excess(needed := self._room.needed(seat))) > 0:
            # A cache that is a little too small loses only that little, unless more turns are waiting to fill it.
            lost = min(excess, needed) if len(self._waiting) == 1 else needed
            # The shortest time is the one with least queueing in it.
            patience = min(_PATIENCE, self._room.seats) * lost * min(self._seconds_a_token, default=0)
            away = next((paused for paused in self._paused if paused.expected_pause(now) >= patience), None)
            if away is None:
                return False
            self._unseat(away)
            if away.is_first:
                self._one_shot[away.client] = None
        return True

    def _is_within_share(self, seat: Seat) -> bool:
        """Returns whether `seat` fits in its client's equal share. Those that have more then wait as they come back."""
        held = self._room.by_client
        clients = {*held, *(waiting.client for waiting in self._waiting)}
        return held[seat.client] + self._room.needed(seat) <= self.capacity / len(clients)

    def _seat(self, seat: Seat) -> Seat:
        self._waiting.pop(seat, None)
        seat.stage = Stage.RUNNING
        self._room.add(seat)
        return seat

    def _unseat(self, seat: Seat) -> None:
        if seat.stage in (Stage.RUNNING, Stage.PAUSED):
            self._room.remove(seat)
            self._paused.pop(seat, None)
        seat.stage, seat.blocks = Stage.UNCOUNTED, []
