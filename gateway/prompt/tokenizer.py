"""Turns a rendered prompt into token ids, so that only the template's own markers become control tokens."""

import json
import re
import secrets
from typing import Any

from tokenizers import Tokenizer

from grammars.vocabulary import any_of


class PromptTokenizer:
    """Client text goes through `protect` before the template, and the rendered prompt through `encode`.

    transformers' own sanitizing misses dict keys and the tokens that a template never writes. Here a
    copy of the tokenizer knows the control tokens only under secret names, so no text can spell one,
    and the prompt is still tokenized in one piece, as it was in training.
    """

    def __init__(self, tokenizer: Tokenizer, controls: dict[str, int]) -> None:
        secret = secrets.token_hex(8)
        self._guard = f"q{secret}q"
        self._control = re.compile(any_of(controls))
        self._names = {text: f"<{secret}:{id_}>" for text, id_ in controls.items()}
        state = json.loads(tokenizer.to_str()) | {"truncation": None, "padding": None, "post_processor": None}
        ids = {}
        for token in state["added_tokens"]:
            token["content"] = self._names.get(token["content"], token["content"])
            ids[token["content"]] = token["id"]
        self._tokenizer = Tokenizer.from_str(json.dumps(state))
        self._original_id = {self._tokenizer.token_to_id(name): id_ for name, id_ in ids.items()}

    def protect(self, value: Any) -> Any:
        """Breaks up each control token in the strings and keys of a JSON value, until `encode` mends it as text."""
        if isinstance(value, str):
            return self._control.sub(lambda found: self._guard.join(found[0]), value)
        if isinstance(value, dict):
            return {self.protect(key): self.protect(item) for key, item in value.items()}
        return [self.protect(item) for item in value] if isinstance(value, list) else value

    def plain(self, rendered: str) -> str:
        return rendered.replace(self._guard, "")

    def encode(self, rendered: str) -> list[int]:
        text = self.plain(self._control.sub(lambda found: self._names[found[0]], rendered))
        # Unlike `encode`, the batch method releases the GIL.
        (encoding,) = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return [self._original_id.get(id_, id_) for id_ in encoding.ids]
