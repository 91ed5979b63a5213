"""Which turns wait for room in the cache: case by case, and on a simulated engine beside no admission."""

from dataclasses import replace

import pytest

from gateway.engines.sessions.policy import Policy, Seat, Stage
from gateway.engines.sessions.prefix import blocks_of
from tests.support.simulated_cache import Load, simulate

WAIT = 120
CPU = Load(capacity=9000, prefill_rate=400, decode_seconds=1, history=1500, result=120, pause=1, turns=8, tick=0.1)
GPU = Load(capacity=200_000, prefill_rate=8000, decode_seconds=4, history=40_000, result=700, pause=1, tick=0.25)


class Sessions:
    """A cache of 10,000 tokens, on an engine that computes 1,000 a second."""

    def __init__(self):
        self.now = 0
        self.policy = Policy(lambda: self.now)
        self.policy.capacity, self.policy.longest_wait = 10_000, WAIT
        self.policy.observe(1000, 1)

    def ask(self, name, tokens=4000, turn=1, client="key", system=0, may_call=True):
        prompt = [*range(system), *range(ord(name) * 10**6, ord(name) * 10**6 + tokens)]
        history = [hash((client, name, number)) for number in range(turn)]
        seat = Seat(client, blocks_of(prompt, client), len(prompt), history, may_call)
        self.policy.arrive(seat)
        self.policy.admit()
        return seat

    def end(self, *seats, has_called=True):
        for seat in seats:
            self.policy.leave(seat, has_called)
        return self.after(0)

    def after(self, seconds):
        self.now += seconds
        return self.policy.admit()


@pytest.fixture
def sessions():
    return Sessions()


def test_a_session_keeps_its_room_between_calls_and_frees_it_with_its_answer(sessions):
    a, _, c, d = map(sessions.ask, "abcd")
    assert (sessions.end(a), sessions.after(1)) == ([], [])
    a = sessions.ask("a", 4500, turn=2)
    assert a.stage is Stage.RUNNING
    assert (sessions.end(a, has_called=False), d.stage) == ([c], Stage.WAITING)


def test_a_last_turn_without_tools_frees_the_room_too(sessions):
    a, _, c = map(sessions.ask, "abc")
    sessions.end(a)
    assert sessions.ask("a", 4500, turn=2, may_call=False).stage is Stage.UNCOUNTED
    assert c.stage is Stage.RUNNING


def test_a_session_that_stays_away_loses_its_room_and_later_waits_its_turn(sessions):
    a, _, c = map(sessions.ask, "abc")
    assert (sessions.end(a), sessions.after(3.9), sessions.after(0.2)) == ([], [], [c])  # twice the 2,000 too many
    assert sessions.ask("a", 4500, turn=2).stage is Stage.WAITING


def test_a_session_whose_pauses_are_long_keeps_no_room(sessions):
    sessions.end(sessions.ask("a"))
    sessions.after(60)
    a, _, c = sessions.ask("a", turn=2), sessions.ask("b"), sessions.ask("c")
    assert sessions.end(a) == [c]


def test_a_system_prompt_counts_once_for_each_key(sessions):
    seats = [sessions.ask(name, 1200, system=5120) for name in "abcde"]
    assert [seat.stage for seat in seats] == [Stage.RUNNING] * 4 + [Stage.WAITING]
    assert sessions.ask("a", 1200, system=5120, client="other").stage is Stage.WAITING
    assert sessions.ask("f", 100, system=5120).stage is not Stage.WAITING


def test_another_key_cannot_take_a_session_over(sessions):
    sessions.end(sessions.ask("a", 8000))
    assert sessions.ask("a", 8100, turn=2, client="other").stage is Stage.WAITING
    assert sessions.ask("a", 8100, turn=2).stage is Stage.RUNNING


def test_a_batch_that_never_comes_back_waits_only_once(sessions):
    a, b, *rest = map(sessions.ask, "abcdef")
    sessions.end(a, b)
    assert {*sessions.after(8), *sessions.after(0)} == {*rest}
    assert Stage.WAITING not in {sessions.ask(name).stage for name in "ghijk"}


def test_no_turn_waits_beyond_the_limit(sessions):
    *_, c = map(sessions.ask, "abc")
    assert (sessions.after(WAIT - 1), sessions.after(1)) == ([], [c])


def test_a_prompt_larger_than_the_cache_runs_alone(sessions):
    assert sessions.ask("a", 20_000).stage is Stage.RUNNING


@pytest.mark.parametrize("load", [CPU, GPU, replace(GPU, capacity=220_000, shared=20_000)])
def test_half_a_cache_finishes_twice_as_fast(load):
    admitted = simulate(load, WAIT)
    assert simulate(load, 0).seconds > 2 * admitted.seconds
    assert admitted.longest_wait <= WAIT + load.tick


@pytest.mark.parametrize("load", [CPU, GPU])
def test_with_room_for_all_nothing_changes(load):
    roomy = replace(load, capacity=3 * load.capacity)
    assert simulate(roomy, WAIT) == simulate(roomy, 0)


@pytest.mark.parametrize(
    "changes",
    [
        {"pause": 10, "sessions": 5},
        {"pause": 30},
        {"pause": 100, "sessions": 24, "tick": 1},
        {"pause": 15, "prefill_rate": 30_000, "decode_seconds": 1},
        {"pause": 8, "decode_seconds": 20, "tick": 1},
        {"pause": 15, "capacity": 75_000, "sessions": 3},
        {"sessions": 24, "tick": 1},
        {"pause": 5, "gateways": 2, "sessions": 12, "tick": 0.5},
        {"turns": 1, "sessions": 40},
    ],
    ids=str,
)
def test_it_is_never_much_slower_than_no_admission(changes):
    load = replace(GPU, **changes)
    without, admitted = (sum(simulate(load, wait, seed).seconds for seed in range(3)) for wait in (0, WAIT))
    assert admitted < 1.1 * without


def test_a_key_with_one_session_does_not_wait_behind_a_key_with_many():
    clients = ["many"] * 15 + ["one"]
    ends = simulate(GPU, WAIT, clients=clients).ends
    assert ends["one"] < ends["many"] / 3
