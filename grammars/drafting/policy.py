"""Decides in each model step whether drafts pay, by what the engine's own steps have cost.

Three things take time: a look at a turn, in which its drafter runs; a wait for the last step's tokens, on an engine
that would otherwise plan the next step meanwhile; and the check of the drafts. Each is done only if the tokens that it
is expected to gain are worth more. A small allowance pays for looks that promise nothing, to find those that do.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from grammars.drafting.costs import CostModel, Prices, Work

WIDTHS = (4, 8, 16, 32)
"""The lengths that a request may be padded to, in tokens: its last one and its draft. Each needs graphs of its own."""
STEP_TOKENS = 512
"""The most tokens in a drafted step. vLLM captures no larger graphs."""

_ALLOWANCE = 0.005
"""The share of the engine's time that may go into looks which are not expected to pay."""
_MOST_SAVED_LOOKS = 64
_LEAST_CHANCE = 0.02
_CAUTION = 0.9
"""The share of its estimate at which a gain is counted, so that a slight error does not make a loss look like one."""
_FADE, _TRUSTED_TOKENS = 0.998, 8
"""What is left after a step of the record of accepted tokens, and how many it takes to outweigh their chances."""
_TRIAL_STEPS = 48
"""The number of drafted steps after which one is run without drafts, to see what that costs now."""
_CLEAR_GAIN, _CLEAR_TRIALS = 1.5, 8
"""From so many tokens for each request on, drafts are given up for such a trial so many times less often."""
_MEMORY = 32
"""The number of looks over which their time and their outcomes fade."""
_NEW_TURN = -1, False
_NEW_TURN_PROSPECT = 4.0


class Draft(NamedTuple):
    """Tokens that may come next, and for each the chance that it and all before it are right."""

    tokens: Sequence[int] = ()
    chances: Sequence[float] = ()

    def cut(self, length: int) -> "Draft":
        return Draft(self.tokens[:length], self.chances[:length])

    def before(self, stops: Container[int]) -> "Draft":
        """Returns the part before a token that would end the turn. That one comes free, after the last one drafted."""
        return self.cut(next((at for at, token in enumerate(self.tokens) if token in stops), len(self.tokens)))


Look = Callable[[str, int, float], Draft]
"""Gives a turn's draft, from its id, the most tokens, and the least chance that a token must have."""


class Outcome(StrEnum):
    """Whether a step had drafts, or else why it had none."""

    DRAFTED = auto()
    NO_TURN = auto()
    """No request could be drafted for: each was in its prefill, had a seed, or came without hints."""
    LOAD = auto()
    NO_GUESS = auto()
    COST = auto()
    TRIAL = auto()


@dataclass
class Tally:
    """What drafting has done on an engine. The times are estimates, in seconds."""

    steps: Counter[str] = field(default_factory=Counter)
    saved: float = 0
    spent: float = 0


@dataclass(frozen=True)
class Limits:
    """What an engine can do with drafts."""

    longest: int = WIDTHS[-1] - 1
    head: int = 0
    """The length of the drafts that the model's own head makes wherever ours are not used."""
    graphs: Mapping[int, int] = field(default_factory=dict)
    """For each width, the most requests for which the engine has a whole graph."""
    overlaps: bool = False
    """Whether the engine plans a step while the last one runs, unless it is told to wait."""

    def most(self, load: int) -> int:
        """Returns the length of the longest draft that each of `load` requests may have."""
        return min(self.longest, max((width - 1 for width in WIDTHS if load * width <= STEP_TOKENS), default=0))


class _Turn(NamedTuple):
    """What the looks at a turn have shown."""

    looked_at: float = -math.inf
    recent: float = 0
    """The gain of the latest looks, in tokens."""
    situation: tuple[int, bool] = _NEW_TURN
    """The rough size of that gain, and whether the last look was made behind a running step."""


_UNSEEN = _Turn()


class _Terms(NamedTuple):
    """What drafts cost and gain under one load."""

    load: int
    most: int
    prices: Prices
    token_worth: float
    least_chance: float
    model: CostModel


class Policy:
    """The choice of drafts for one engine. For each step, call `should_wait` if it overlaps, `choose` and `record`."""

    def __init__(self, limits: Limits, look: Look, clock: Callable[[], float] = time.perf_counter) -> None:
        self.limits = limits
        self.tally = Tally()
        self._look, self._clock = look, clock
        self._models: dict[int, CostModel] = {}
        """A model for each power of two that the load has reached."""
        self._turns: dict[str, _Turn] = {}
        self._prospects = {_NEW_TURN: _NEW_TURN_PROSPECT}
        """The tokens that the next look has gained in each situation."""
        self._look_seconds = self._allowance = self._delay = 0.0
        self._outcome = Outcome.NO_TURN
        self._expected = self._accepted = 0.0
        """The faded sums of the draft tokens that their chances promised, and of those that were accepted."""

    def forget(self, id_: str) -> None:
        """Drops what is known of a turn that has ended."""
        self._turns.pop(id_, None)

    def should_wait(self, ready: Collection[str], load: int) -> bool:
        """Returns whether drafts for the `ready` turns are worth a wait for the step that is running."""
        if not (terms := self._terms(ready, load)):
            return False
        if self._promising(ready, terms, terms.prices.wait):
            return True
        if self._outcome is Outcome.TRIAL:
            return False
        self._spare_looks(ready, terms, is_behind=True)
        return bool(self._promising(ready, terms, terms.prices.wait))

    def choose(self, ready: Collection[str], load: int, may_pad: bool = False) -> dict[str, list[int]]:
        """Returns the drafts for a step of `load` requests. With `may_pad`, all of them are among the `ready` turns."""
        if not (terms := self._terms(ready, load)):
            return {}
        began = self._clock()
        drafts = {id_: self._looked_at(id_, terms, False) for id_ in self._promising(ready, terms, 0)}
        if self._outcome is not Outcome.TRIAL:
            drafts |= self._spare_looks([id_ for id_ in ready if id_ not in drafts], terms, is_behind=False)
        self._delay += self._clock() - began
        if not (drafts := {id_: draft for id_, draft in drafts.items() if self._gain(draft, terms) > 0}):
            return {}
        shapes = [{id_: list(draft.tokens) for id_, draft in drafts.items()}]
        if may_pad:
            widths = (width for width, most in self.limits.graphs.items() if load <= most and width <= terms.most + 1)
            shapes += [{id_: _padded(drafts.get(id_, Draft()), width - 1) for id_ in ready} for width in widths]
        profit, best = max(((self._profit(shape, drafts, terms), shape) for shape in shapes), key=lambda pair: pair[0])
        if profit <= 0:
            self._outcome = Outcome.COST
            return {}
        self._expected += self._expected_tokens(best, drafts)
        return best

    def work(self, load: int, prefill: int, lengths: Collection[int], has_waited: bool = False) -> Work:
        """Describes a step of `load` requests, in which our drafts have these `lengths`."""
        graphs, longest = self.limits.graphs, max(lengths, default=0)
        has_graph = min(lengths, default=0) == longest and len(lengths) == load <= graphs.get(longest + 1, 0)
        is_ragged = bool(graphs and lengths) and not prefill and not has_graph
        drafted = sum(max(length - self.limits.head, 0) for length in lengths)
        return Work(load, prefill, drafted, is_ragged, has_waited and self.limits.overlaps)

    def record(self, work: Work, seconds: float, tokens: int, accepted: int) -> None:
        """Learns from a step that gave so many `tokens`. Only our drafts could have given the `accepted` ones."""
        model = self._model(work.requests)
        model.record(work, max(seconds - self._delay, seconds / 100), tokens)
        self._expected, self._accepted = _FADE * self._expected, _FADE * (self._accepted + accepted)
        self._allowance = min(self._allowance + _ALLOWANCE * seconds, _MOST_SAVED_LOOKS * self._look_seconds)
        self.tally.steps[Outcome.DRAFTED if work.drafted else self._outcome] += 1
        self.tally.saved += accepted * model.prices.plain(work.requests) / work.requests / (1 + self.limits.head)
        self.tally.spent += self._delay + model.prices.surcharge(
            work._replace(has_waited=work.has_waited and not work.prefill)
        )
        self._delay = 0

    def _model(self, load: int) -> CostModel:
        if (level := load.bit_length()) not in self._models:
            nearest = min(self._models, key=lambda other: abs(other - level), default=None)
            self._models[level] = CostModel() if nearest is None else self._models[nearest].for_another_load()
        return self._models[level]

    def _terms(self, ready: Collection[str], load: int) -> _Terms | None:
        """Returns the terms for a step, or None if it can have no drafts."""
        if (most := self.limits.most(load)) <= self.limits.head:
            self._outcome = Outcome.LOAD
            return None
        if not ready:
            self._outcome = Outcome.NO_TURN
            return None
        model = self._model(load)
        # A drafter knows how often its text is right. The model may still spell that text in other tokens.
        kept_share = min((self._accepted + _TRUSTED_TOKENS) / (self._expected + _TRUSTED_TOKENS), 1)
        worth, prices = _CAUTION * kept_share * model.token_worth(load), model.prices
        return _Terms(load, most, prices, worth, max(prices.draft_token / worth, _LEAST_CHANCE), model)

    def _promising(self, ready: Collection[str], terms: _Terms, wait: float) -> list[str]:
        """Returns the turns that are worth a look, or none if all their drafts would not pay for a drafted step."""
        prospects = {id_: self._prospects[self._turns.get(id_, _UNSEEN).situation] for id_ in ready}
        chosen = [id_ for id_, tokens in prospects.items() if tokens * terms.token_worth > self._look_seconds]
        tokens, prices = sum(prospects[id_] for id_ in chosen), terms.prices
        padding = prices.draft_token * (WIDTHS[0] - 1) * (terms.load - len(chosen))
        cost = len(chosen) * self._look_seconds + wait + prices.any_draft
        cost += min(prices.ragged, padding) if self.limits.graphs else 0
        if not chosen or tokens * terms.token_worth <= cost:
            self._outcome = Outcome.COST if chosen else Outcome.NO_GUESS
            return []
        interval = min(terms.model.plain_steps**2, _TRIAL_STEPS)
        if terms.model.steps_since_plain >= interval * (_CLEAR_TRIALS if tokens > _CLEAR_GAIN * terms.load else 1):
            self._outcome = Outcome.TRIAL
            return []
        self._outcome = Outcome.NO_GUESS
        return chosen

    def _spare_looks(self, ready: Collection[str], terms: _Terms, is_behind: bool) -> dict[str, Draft]:
        """Looks at as many of the turns as the allowance pays for, those that have waited longest first."""
        drafts: dict[str, Draft] = {}
        if self._allowance < 0:
            return drafts
        for id_ in sorted(ready, key=lambda id_: self._turns.get(id_, _UNSEEN).looked_at):
            began = self._clock()
            drafts[id_] = self._looked_at(id_, terms, is_behind)
            self._allowance -= self._clock() - began
            if self._allowance < 0:
                break
        return drafts

    def _looked_at(self, id_: str, terms: _Terms, is_behind: bool) -> Draft:
        """Returns a turn's draft, and learns from it what the next look is likely to gain."""
        began, turn = self._clock(), self._turns.get(id_, _UNSEEN)
        draft = self._look(id_, terms.most, terms.least_chance)
        seconds = self._clock() - began
        # A first look also reads the hints and the prompt, which may take far longer than any later one.
        seconds = min(seconds, 4 * self._look_seconds) if self._look_seconds else seconds / 4
        self._look_seconds += (seconds - self._look_seconds) / (_MEMORY if self._look_seconds else 1)
        gain = max(self._gain(draft, terms), 0)
        self._prospects[turn.situation] += (gain - self._prospects[turn.situation]) / _MEMORY
        recent = (turn.recent + gain) / 2
        turn = self._turns[id_] = _Turn(began, recent, (round(math.log2(1 + 8 * recent)), is_behind))
        self._prospects.setdefault(turn.situation, recent)
        return draft

    def _gain(self, draft: Draft, terms: _Terms) -> float:
        """Returns the tokens that a draft should gain, less its price in tokens. A head is taken to be right."""
        beyond_head = max(len(draft.tokens) - self.limits.head, 0)
        return sum(draft.chances) - self.limits.head - beyond_head * terms.prices.draft_token / terms.token_worth

    def _profit(self, shape: Mapping[str, list[int]], drafts: Mapping[str, Draft], terms: _Terms) -> float:
        """Returns the seconds that a step is expected to save if its `drafts` are cut or padded to this shape."""
        work = self.work(terms.load, 0, [len(tokens) for tokens in shape.values()])
        return self._expected_tokens(shape, drafts) * terms.token_worth - terms.prices.surcharge(work)

    def _expected_tokens(self, shape: Mapping[str, list[int]], drafts: Mapping[str, Draft]) -> float:
        tokens = sum(sum(draft.chances[: len(shape[id_])]) for id_, draft in drafts.items())
        return tokens - self.limits.head * len(shape)


def _padded(draft: Draft, length: int) -> list[int]:
    """Returns a draft of exactly this length. The filling is a real token, which is checked like any other."""
    return [*draft.tokens, *[0] * length][:length]
