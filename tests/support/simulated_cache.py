"""Sessions on a simulated engine, whose prefix cache evicts as vLLM's does: the end of what was used longest ago."""

import random
from dataclasses import dataclass, field

from gateway.engines.sessions.policy import SHORT, Policy, Seat, Stage
from gateway.engines.sessions.prefix import BLOCK, blocks_of


@dataclass(frozen=True)
class Load:
    """The engine's speeds, and the sessions. Sizes are in tokens and times in seconds, and all but speeds are means."""

    capacity: int
    prefill_rate: float
    decode_seconds: float
    history: int
    result: int
    pause: float
    sessions: int = 8
    turns: int = 12
    shared: int = 0
    """The system prompt that all sessions have."""
    gateways: int = 1
    tick: float = 0.05


@dataclass(eq=False)
class _Session:
    number: int
    client: str
    length: int
    policy: Policy
    random: random.Random
    turns: int
    due: float
    turn: int = 0
    seat: Seat | None = None
    asked: float = 0
    sent: float = 0
    computed: int = 0
    prefill: float = 0
    decode: float = 0


@dataclass
class Outcome:
    seconds: float = 0
    computed: int = 0
    longest_wait: float = 0
    ends: dict[str, float] = field(default_factory=dict)
    """When each client's last session ended."""


def simulate(load, longest_wait, seed=0, clients=None):
    """Runs the sessions to their ends. A `longest_wait` of 0 is no admission."""
    outcome = Outcome()
    policies = [Policy(lambda: outcome.seconds) for _ in range(load.gateways)]
    for policy in policies:
        policy.capacity, policy.longest_wait = load.capacity, longest_wait
    away = []
    for number, client in enumerate(clients or ["key"] * load.sessions):
        own = random.Random(f"{seed} {number}")
        length, turns = int(load.history * own.uniform(0.8, 1.2)), round(load.turns * own.uniform(0.75, 1.25))
        away.append(_Session(number, client, length, policies[number % load.gateways], own, turns, number * load.tick))
    system, held, queued, running, cached = load.shared // BLOCK, [], [], [], {}
    while away or held or queued or running:
        now = outcome.seconds = outcome.seconds + load.tick
        for it in [it for it in away if it.due <= now]:
            prompt = range(start := (it.number + 1) * 10**7, start + it.length)
            blocks = blocks_of(range(system * BLOCK), it.client) + blocks_of(prompt, it.client)
            history = [hash((it.number, turn)) for turn in range(it.turn + 1)]
            it.seat, it.asked = Seat(it.client, blocks, load.shared + it.length, history, may_call=True), now
            if it.policy.is_on and it.seat.tokens >= SHORT:
                it.policy.arrive(it.seat)
            away.remove(it), held.append(it)
        for policy in policies:
            policy.admit()
        for it in [it for it in held if it.seat.stage is not Stage.WAITING]:
            outcome.longest_wait, it.sent = max(outcome.longest_wait, now - it.asked), now
            held.remove(it), queued.append(it)
        free = load.capacity - load.shared - sum(it.length for it in running)
        while queued and (queued[0].length <= free or not running):
            running.append(it := queued.pop(0))
            it.prefill = it.computed = it.length - cached.pop(it, 0)
            it.decode, free = load.decode_seconds * it.random.uniform(0.5, 1.5), free - it.length
            outcome.computed += it.computed
        while cached and (excess := sum(cached.values()) - free) > 0:
            oldest = next(iter(cached))
            cached[oldest] -= excess
            if cached[oldest] <= 0:
                del cached[oldest]
        budget = load.prefill_rate * load.tick
        for it in running:
            if it.prefill:
                done = min(it.prefill, budget)
                it.prefill, budget = it.prefill - done, budget - done
                if not it.prefill:
                    it.policy.observe(it.computed, now + load.tick - it.sent)
        for it in [it for it in running if not it.prefill]:
            it.decode -= load.tick * max(budget / (load.prefill_rate * load.tick), 0.1)  # a prefill slows every step
            if it.decode <= 0:
                running.remove(it)
                it.turn, cached[it] = it.turn + 1, it.length
                it.policy.leave(it.seat, has_called=load.turns == 1 or it.turn < it.turns)
                it.length += int(load.result * it.random.uniform(0.5, 1.5))
                it.due, outcome.ends[it.client] = now + it.random.expovariate(1 / load.pause), now
                if it.turn < it.turns:
                    away.append(it)
    return outcome
