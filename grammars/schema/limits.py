"""Every limit of the compiler. docs/schemas.md says what happens past each."""

from typing import Any

from grammars.schema.errors import SchemaError

# A schema past one of these is refused.
MAX_VALUES = 200_000
"""JSON values in one schema."""
MAX_DEPTH = 200
"""Nested JSON arrays and objects in one schema."""
MAX_COMBINATOR_DEPTH = 64
"""References and combinators in a row, with no property or item between them."""
MAX_PATTERN = 10_000
"""Characters in one pattern."""

# Past one of these, the grammar is wider than the schema and the difference is deferred.
MAX_CASES = 32
"""Cases of one type that intersecting two unions may give."""
MAX_TRACKED = 64
"""Keys or unique items whose presence a rule can remember: the bits of an llguidance parameter."""
MAX_OPEN_KEYS = 600
"""Keys that may come next at one point. llguidance fails at 2,000 items in a row."""
MAX_KEY_PATTERNS = 3
"""`patternProperties` whose overlaps are spelled out."""
MAX_TUPLE = 200
"""Leading items of a tuple that keep their own schemas."""
MAX_RULE_DEPTH = 600
"""Rules on one path of references. llguidance follows them on the stack, at about 3 KB each."""
MAX_COUNT = 10_000
"""Items or keys that a grammar counts."""
MAX_LITERAL_CHARACTERS = 300_000
"""Characters in the strings of one enum."""

# These bound how a value is spelled, so that a model cannot run on.
MAX_INDENT = 64
MAX_INTEGER_DIGITS = 80
MAX_FRACTION_DIGITS = 20
MAX_EXPONENT = 307

# These end a model that runs on under the lenient grammar. A value that reaches one is invalid, except for decimals.
MAX_NUMBER = 400
"""Characters in a number. The largest double has 309 digits."""
MAX_LENIENT_DECIMALS = 40
"""Decimals after any leading zeros."""
MAX_RAW_SCALAR = 512
"""Characters of raw text in the place of a number or a boolean."""
MAX_COUNTED_STRING = 4096
"""Characters that the grammar counts. A longer string ends with the turn's tokens, as one with no bound does."""


def measure(schema: Any) -> int:
    """Returns the number of JSON values in `schema`. Raises `SchemaError` if it is too large or too deep."""
    level, size = [schema], 0
    for _ in range(MAX_DEPTH + 1):
        size += len(level)
        if size > MAX_VALUES:
            raise SchemaError(f"the schema holds more than {MAX_VALUES:,} JSON values")
        level = [
            item
            for value in level
            if isinstance(value, dict | list)
            for item in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            return size
    raise SchemaError(f"the schema is nested more than {MAX_DEPTH} levels deep")
