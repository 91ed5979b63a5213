"""A format's markup as regular expressions over decoded tokens."""

import re
from collections.abc import Collection
from functools import lru_cache

from grammars.formats import ANY_HOLE, HOLES, NAME
from grammars.formats.rendering import spell_name
from grammars.turn.syntax import ModelSyntax
from grammars.turn.write.base import NAME_TAIL

_TAIL = NAME_TAIL.encode()


@lru_cache(maxsize=512)
def heads(syntax: ModelSyntax, spellings: tuple[str, ...], odd_names: tuple[str, ...]) -> re.Pattern[bytes]:
    """Returns the pattern for any of `spellings`, up to the arguments. The name is the last group to take part."""
    format_, spell = syntax.format, syntax.vocabulary.spell
    keyed = format_.keyed
    starts = [keyed.open, keyed.empty + format_.close[0]] if keyed else ["{"]
    ahead = b"|".join(re.escape(spell(start)) for start in starts)
    longest_first, options = sorted(odd_names, key=len, reverse=True), []
    for head in spellings:
        odd = b"|".join(re.escape(spell_name(head, name).encode()) for name in longest_first) or b"(?!)"
        options.append(_pattern(syntax, head, b"(?:(?:%b)[%b]*|[%b]+)" % (odd, _TAIL, _TAIL)))
    return re.compile(b"(?:%b)(?=%b)" % (b"|".join(options) or b"(?!)", ahead))


@lru_cache(maxsize=64)
def closes(syntax: ModelSyntax) -> re.Pattern[bytes]:
    """Returns the pattern for any spelling of the markup that closes a call."""
    return re.compile(b"|".join(_pattern(syntax, close, b"[%b]+" % _TAIL) for close in syntax.format.close))


def tags(markers: Collection[str]) -> re.Pattern[str]:
    """Returns the pattern for any of `markers`. Its group is the name in one such as `<function=f>`."""
    whole = [re.escape(marker) for marker in markers if marker.endswith((">", "]"))]
    begun = [re.escape(marker) for marker in markers if not marker.endswith((">", "]"))]
    return re.compile(rf"{'|'.join(whole) or '(?!)'}|(?:{'|'.join(begun) or '(?!)'})([\w.-]*)(?:[^<>\n]*>)?")


def _pattern(syntax: ModelSyntax, markup: str, name: bytes) -> bytes:
    parts, captured = [], False
    for part in ANY_HOLE.split(markup):
        if part == NAME:
            parts.append(name if captured else b"(%b)" % name)
            captured = True
        else:
            parts.append(HOLES[part].encode() if part in HOLES else re.escape(syntax.vocabulary.spell(part)))
    return b"".join(parts)
