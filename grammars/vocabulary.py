"""What grammars and readers need to know of a tokenizer."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from llguidance import LLTokenizer

from grammars import lark

CONTROL = b"\xff"
"""The byte that starts a control token in decoded output. UTF-8 never holds it, so no text can pass for one."""
ANY_CONTROL = re.compile(re.escape(CONTROL) + rb"\[(\d+)\]")


class Vocabulary:
    """A tokenizer with its control tokens, which converts between a template's markup, token ids and Lark."""

    def __init__(self, tokenizer: LLTokenizer, added: Mapping[str, int], ends: Iterable[int]) -> None:
        self.tokenizer = tokenizer
        self.controls = {text: id_ for text, id_ in added.items() if tokenizer.is_special_token(id_)}
        """The id of each token that free text cannot produce, by its spelling."""
        self.ends = frozenset(ends)
        """The ids of the tokens that end a turn."""
        self._control_spellings = {id_: text.encode() for text, id_ in self.controls.items()}
        self._split = re.compile(f"({any_of(self.controls)})").split
        self.spell = lru_cache(maxsize=256)(self._spell)
        self.ending_in = lru_cache(maxsize=8)(self._ending_in)

    def pieces(self, markup: str) -> list[str | int]:
        """Cuts a template's markup into plain text and control token ids."""
        return [self.controls.get(piece, piece) for piece in self._split(markup) if piece]

    def split_text(self, markup: str) -> tuple[str, str]:
        """Returns `markup` up to its first control token, and from there on."""
        text: str = self._split(markup, 1)[0]
        return text, markup[len(text) :]

    def encode(self, markup: str) -> list[int]:
        """Returns the token ids of `markup`, in which each control token's spelling becomes that token."""
        pieces = self.pieces(markup)
        return [id_ for p in pieces for id_ in (self.tokenizer.tokenize_str(p) if isinstance(p, str) else [p])]

    def lark(self, markup: str) -> str:
        """Returns the Lark expression that matches just `markup`."""
        return " ".join(lark.literal(p) if isinstance(p, str) else lark.tokens([p]) for p in self.pieces(markup))

    def _spell(self, markup: str) -> bytes:
        """Returns what `decode` gives when the model writes `markup`."""
        return b"".join(p.encode() if isinstance(p, str) else self.decode([p]) for p in self.pieces(markup))

    def _ending_in(self, text: str) -> list[int]:
        """Returns the ids of all tokens that end in `text`."""
        end = text.encode()
        return [id_ for id_ in range(self.tokenizer.vocab_size) if self.decode([id_]).endswith(end)]

    def decode(self, ids: Iterable[int]) -> bytes:
        """Returns the bytes of `ids`, with each control token as `CONTROL` and its id in brackets."""
        decode = self.tokenizer.decode_bytes
        return b"".join(b"%b[%d]" % (CONTROL, id_) if id_ in self._control_spellings else decode([id_]) for id_ in ids)

    def visible(self, decoded: bytes | bytearray) -> bytes:
        """Returns `decoded` with each control token as a template writes it."""
        return ANY_CONTROL.sub(lambda found: self._control_spellings[int(found[1])], decoded)


def any_of(texts: Iterable[str]) -> str:
    """Returns a Python regular expression for the longest of `texts`."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
