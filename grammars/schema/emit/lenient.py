"""What a lenient grammar allows in place of a bound: whatever the model wants to write there.

A mask that enforces `maximum: 1000` turns 2500 into 250. So here a number is any number, a string
any string, and an array as long as the model likes. The validator then finds the value at fault.
Room is limited only well past the bound, to end a model that runs on.
"""

import json
import re
from collections.abc import Collection, Iterable, Set
from typing import Literal

from grammars import lark
from grammars.schema import limits
from grammars.schema.algebra.shapes import Array, Keyword, Object, Shape, String
from grammars.schema.emit.scalars import strings
from grammars.schema.normalize import regex
from grammars.schema.notation import Alphabet

Mode = Literal["exact", "lenient"]
"""How much a grammar enforces. `exact` enforces all that it can, and `lenient` only markup and constants."""

_LONG = limits.MAX_NUMBER + 1
_DECIMALS = limits.MAX_LENIENT_DECIMALS
_SMALL = rf"0?\.0{{0,{_LONG}}}(0|[1-9][0-9]{{0,{_DECIMALS - 1}}})"
_PLAIN = rf"[0-9]{{1,{_LONG}}}(\.[0-9]{{0,{_DECIMALS}}})?"
NUMBER_TAIL = r"A-Za-z_:%.*^+\x2F-"
"""The characters with which a model may go on after a number, as in `1/2`, `10k` or `12:30`."""
NUMBER = f"/[+-]?({_PLAIN}|{_SMALL})([{NUMBER_TAIL}][0-9{NUMBER_TAIL}]{{0,30}})?/"
DIGIT_GROUP = r"/[0-9]{1,3}(\.[0-9]{1,20})?/"
"""What follows the comma in `2,500`. Only in an object: in an array that is the next item."""

_OFTEN_ESCAPED = re.compile(r"([^\x00-\x7f]|[/'&>])")
_MAX_RESPELLED = 10_000
_SHORT_FORMATS = dict.fromkeys(("date", "time", "date-time", "duration", "uuid", "ipv4", "ipv6"), 128)
_FORMAT_LENGTHS = _SHORT_FORMATS | {"email": 320, "hostname": 255}


def is_bracketed(kinds: Set[type[Shape]]) -> bool:
    """Whether a value of these kinds is a list or an object, so that a string in its place is led to the bracket."""
    return bool(kinds & {Array, Object}) and kinds <= {Array, Object, Keyword}


def text(alphabet: Alphabet, most: int | None = None) -> str:
    """Returns an expression for any text of up to `most` characters."""
    return lark.repeat(f"/{alphabet.free}/", 0, most)


def room(most: int | None) -> int | None:
    """Returns how many items or keys to allow, where `most` are valid."""
    return None if most is None or most > limits.MAX_COUNT // 4 else 2 * most + 32


def string_room(shapes: Iterable[Shape]) -> int | None:
    """Returns how many characters to allow in a string, where a value of one of `shapes` is valid."""
    rooms = [_string_room(shape) for shape in shapes if isinstance(shape, String)]
    return None if None in rooms else max(filter(None, rooms), default=None)


def _string_room(shape: String) -> int | None:
    bounds = [shape.most, max(map(len, shape.values)) if shape.values else None]
    bounds += (_FORMAT_LENGTHS.get(name) for name, holds in shape.formats if holds)
    bounds += (regex.longest(pattern) for pattern, holds in shape.patterns if holds)
    if (most := min((bound for bound in bounds if bound is not None), default=None)) is None:
        return None
    # Powers of two let many strings share a terminal.
    enough = max(256, 1 << (2 * most).bit_length())
    return enough if enough <= limits.MAX_COUNTED_STRING else None


def any_spelling(values: Collection[str], alphabet: Alphabet) -> str:
    """Returns an expression for `values`, with or without the escapes that models often use."""
    if not alphabet.escapes or sum(map(len, values)) > _MAX_RESPELLED:
        listed, _ = strings.content(String(values=frozenset(values)), alphabet)
        assert listed
        return listed
    return lark.either(" ".join(_spellings(value, alphabet)) or '""' for value in sorted(values))


def _spellings(value: str, alphabet: Alphabet) -> Iterable[str]:
    for index, piece in enumerate(_OFTEN_ESCAPED.split(value)):
        if index % 2:
            code = f"\\u{ord(piece):04x}" if piece.isascii() else json.dumps(piece)[1:-1]
            escape = "\\/" if piece == "/" else code
            yield f"({alphabet.spell(piece)} | {lark.literal(escape)}i)"
        elif piece:
            yield alphabet.spell(piece)
