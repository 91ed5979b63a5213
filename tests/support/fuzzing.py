"""Damages JSON values at random."""

from copy import deepcopy

import pytest

EFFORT = pytest.mark.parametrize("effort", [1, pytest.param(15, marks=pytest.mark.slow)])
JUNK = [
    None,
    True,
    0,
    -1,
    1e308,
    10**30,
    "",
    "x",
    "\0",
    "#",
    "(",
    "\\",
    "<tool_call>",
    "$name",
    [],
    {},
    [[]],
    [None],
    {"type": 1},
]


def mutate(value, random):
    """`value` with one part replaced by junk, or by another of its parts."""
    root = [deepcopy(value)]
    places, pending = [], [root]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            pending += [parent[key]] if isinstance(parent[key], dict | list) else []
    (parent, key), (other, name) = random.choice(places), random.choice(places)
    parent[key] = deepcopy(random.choice(JUNK) if random.random() < 0.8 else other[name])
    return root[0]
