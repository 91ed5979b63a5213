"""Asks llguidance whether it can run a terminal, and whether anything matches it."""

import random
import re
from functools import cache, lru_cache
from typing import Literal

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from grammars import lark

# An engine gives each step 200,000 units of fuel, and a real vocabulary explores many more states
# in a step than single bytes do. So a terminal must pass here on a small part of that, and on less
# still if it intersects several languages with a long count, whose cost varies widely from state to state.
_FUEL = 15_000
_FUEL_FOR_INTERSECTIONS = 3_000
_FUEL_FOR_A_PROPERTY = 30_000
"""Extra fuel for a class such as `\\p{L}`, which is costly to enter, but no more so with a real vocabulary."""
_MAX_PROPERTIES = 2
_PROPERTY = re.compile(r"\\[pP](?:\{[^}]*\}|[A-Z])")
_LONG_COUNT = re.compile(r"\)\{\d+,\d\d+\}")
_STEPS = 12


@cache
def byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")


@lru_cache(maxsize=4096)
def probe(terminal: str) -> Literal["fine", "empty", "costly"]:
    """Returns whether `terminal` runs, matches nothing or is too costly, in a few random steps of llguidance."""
    grammar = lark.program("T", {"T": terminal})
    fuel = _FUEL_FOR_INTERSECTIONS if terminal.count(") & (") > 1 and _LONG_COUNT.search(terminal) else _FUEL
    fuel += _FUEL_FOR_A_PROPERTY * min(len(set(_PROPERTY.findall(terminal))), _MAX_PROPERTIES)
    limits = LLParserLimits(initial_lexer_fuel=100_000, step_lexer_fuel=fuel, verbose_errors=False)
    matcher = LLMatcher(byte_tokenizer(), grammar, log_level=0, limits=limits)
    choose = random.Random(0).choice
    for _ in range(_STEPS):
        if matcher.is_stopped() and not matcher.is_error():
            break
        allowed = matcher.compute_logit_bias()
        if matcher.is_error():
            return "empty" if matcher.get_error().startswith("NoExtension") else "costly"
        options = [byte for byte in range(32, 127) if allowed[byte]]
        if not options:
            break
        matcher.consume_token(choose([byte for byte in options if byte not in b'"\\'] or options))
    return "fine"
