"""Turns a rendered prompt into token ids, so that only the template's own markers become control tokens."""

import hashlib
import json
import marshal
import re
import secrets
import threading
from collections.abc import Iterator
from typing import Any

from cachetools import LRUCache, cached
from tokenizers import Tokenizer

from grammars.vocabulary import any_of

_CACHE_TOKENS = 8 * 2**20
_ENTRY_TOKENS = 128
"""The tokens that a cache entry's fixed memory counts for."""
_SHORTEST_PART = 256
_PIECE_CHARACTERS, _OVERLAP_CHARACTERS = 50_000, 1000
_NO_NORMALIZER = (None, {"type": "Sequence", "normalizers": []})


class PromptTokenizer:
    """A tokenizer for which no client's text can spell a control token.

    Client text goes through `protect` before the template, and the rendered prompt through `encode`.
    transformers' own sanitizing misses dict keys and the tokens that a template never writes. Here a
    copy of the tokenizer knows the control tokens only under secret names, so no text can spell one,
    and the text between two of them is still tokenized in one piece, as it was in training.
    """

    def __init__(self, tokenizer: Tokenizer, controls: dict[str, int]) -> None:
        secret = secrets.token_hex(8)
        self._guard = f"q{secret}q"
        self._control = re.compile(any_of(controls))
        self._control_bytes = re.compile(self._control.pattern.encode())
        self._names = {text: f"<{secret}:{id_}>" for text, id_ in controls.items()}
        state = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None, "post_processor": None}
        ids = {}
        for token in state["added_tokens"]:
            token["content"] = self._names.get(token["content"], token["content"])
            ids[token["content"]] = token["id"]
        self._tokenizer = Tokenizer.from_str(json.dumps(state))
        renamed = {self._tokenizer.token_to_id(name): id_ for name, id_ in ids.items()}
        # All prompts share these `int` objects. To make and free one for each token is a fifth of a long turn's time.
        last = max(self._tokenizer.get_vocab().values())
        self._original_ids = [renamed.get(id_, id_) for id_ in range(last + 1)]
        # These flags make a token reach into the text before it, or depend on that text.
        flags = ["lstrip", "single_word"]
        if state["normalizer"] not in _NO_NORMALIZER:
            flags.append("normalized")
        firm = {token["content"] for token in state["added_tokens"] if not any(map(token.get, flags))}
        self._firm = {text for text, name in self._names.items() if name in firm}
        cache: LRUCache[bytes, tuple[int, ...]] = LRUCache(_CACHE_TOKENS, lambda ids: len(ids) + _ENTRY_TOKENS)
        self._cached = cached(cache, _digest, threading.Lock())(lambda part, client: self._tokenize(part))

    def protect(self, value: Any) -> Any:
        """Returns a JSON value with each control token in its strings and keys broken up, so that it stays text."""
        # marshal writes strings as plain UTF-8. Searching that is many times faster than walking a schema.
        return self._protect(value) if self._control_bytes.search(marshal.dumps(value)) else value

    def _protect(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._control.sub(lambda found: self._guard.join(found[0]), value)
        if isinstance(value, dict):
            return {self._protect(key): self._protect(item) for key, item in value.items()}
        return [self._protect(item) for item in value] if isinstance(value, list) else value

    def plain(self, rendered: str) -> str:
        """Returns `rendered` without the breaks that `protect` put in."""
        return rendered.replace(self._guard, "")

    def encode(self, rendered: str, client: str = "") -> list[int]:
        """Returns the token ids of a rendered prompt.

        Parts that `client` has sent before come from a cache. A shared one would tell what others sent.
        """
        ids: list[int] = []
        for part in self._parts(rendered):
            ids += self._cached(part, client)
        return ids

    def counts(self, rendered: str) -> Iterator[int]:
        """Yields numbers that add up to the tokens of a rendered prompt, with memory for only a piece of it.

        The tokenizer takes over 100 bytes for each character. So each piece is counted by what it adds to the end of
        the one before, and a token that a cut divides still counts once.
        """
        for start in range(0, len(rendered), _PIECE_CHARACTERS):
            before = rendered[max(start - _OVERLAP_CHARACTERS, 0) : start]
            piece = rendered[start : start + _PIECE_CHARACTERS]
            yield len(self._tokenize(before + piece)) - len(self._tokenize(before))

    def _parts(self, rendered: str) -> Iterator[str]:
        """Cuts where the tokenizer itself does, so that a longer conversation starts with the same parts."""
        start = 0
        for found in self._control.finditer(rendered):
            if found.start() - start >= _SHORTEST_PART and found[0] in self._firm:
                yield rendered[start : found.start()]
                start = found.start()
        yield rendered[start:]

    def _tokenize(self, rendered: str) -> tuple[int, ...]:
        text = self.plain(self._control.sub(lambda found: self._names[found[0]], rendered))
        # Unlike `encode`, the batch method releases the GIL.
        (encoding,) = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return tuple(map(self._original_ids.__getitem__, encoding.ids))


def _digest(part: str, client: str) -> bytes:
    return hashlib.sha256(f"{client}:{part}".encode()).digest()
