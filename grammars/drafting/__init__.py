"""Predicts the rest of a turn for speculative decoding, so that an engine can check many tokens in one model step.

A draft never changes what the model writes: a wrong one only costs the time to check it. The gateway describes
a turn in `hints`. In the engine, `batch` keeps a `Drafter` for each turn. That follows the turn through the states
of `graph` and `values`, which ask `guesser` what comes next. `states` has an example, and is the place to start.

This package runs in vLLM's environment, which has none of the schema compiler's dependencies.
"""
