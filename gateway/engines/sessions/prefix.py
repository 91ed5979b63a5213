"""Tells which prompts start alike, without reading all their tokens."""

from collections.abc import Sequence
from itertools import accumulate

BLOCK = 256
"""The tokens in a block, which is the unit in which prompts are compared."""
_STRIDE = 16


def blocks_of(prompt: Sequence[int], scope: object) -> list[int]:
    """Returns an id for each whole block of `prompt`, which stands for all up to the block's end, within `scope`.

    Only every 16th token is read. Prompts that differ only between those pass for one, and so take too little room,
    which never makes a turn wait.
    """
    sample = iter(prompt[_STRIDE - 1 :: _STRIDE])
    blocks = map(hash, zip(*[sample] * (BLOCK // _STRIDE), strict=False))
    return [*accumulate(blocks, lambda before, block: hash((before, block)), initial=hash(scope))][1:]
