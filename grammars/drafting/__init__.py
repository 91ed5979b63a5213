"""Predicts the rest of a turn, so that an engine can check many tokens in one model step.

A draft never changes what the model writes: a wrong one only costs the time to check it. The gateway describes
a turn in `hints`. In the engine, a `Drafter` follows the turn with `walk`, which asks `guesser` what comes next.

All but `sketching` runs in vLLM's environment, which has none of the schema compiler's dependencies.
"""
