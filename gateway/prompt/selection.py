"""Chooses which of many tools a model is shown, by their meaning and by their words."""

import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from rank_bm25 import BM25Plus

from gateway.config import SelectionConfig
from gateway.engines.base import ModelSource
from gateway.errors import StartupError
from gateway.types import Request, Tool

_LEXICAL_WEIGHT = 0.6
_EARLIER_WEIGHT = 0.8
"""How much the user's message before the latest counts. It gives a follow-up its subject."""
_MAX_SENTENCES = 6
_MAX_CHARACTERS = 2000
_SENTENCE_END = re.compile(r"(?<=[.?!;])\s+|(?<=[。？！；])|\n+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]")


Encode = Callable[[list[str]], NDArray[np.float32]]
"""A function that gives a vector for each text."""


def load_encoder(source: ModelSource) -> Encode:
    """Loads a sentence-transformers model, and returns the function that embeds texts with it."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise StartupError("`select_tools` needs Surecall's `selection` extra") from None
    try:
        # On the CPU, since vLLM takes the GPU's memory.
        encoder = SentenceTransformer(source.name, device="cpu", **source.options)
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot load the embedding model {source.name}: {error}") from None
    return lambda texts: np.asarray(encoder.encode(texts, show_progress_bar=False))


class Selector:
    """A ranker of tools against the user's messages, by embeddings and by BM25."""

    def __init__(self, config: SelectionConfig, encode: Encode) -> None:
        self._encode = encode
        self._config = config
        self._vectors: LRUCache[str, NDArray[np.float32]] = LRUCache(20_000)
        self._lock = threading.Lock()

    def select(self, request: Request, tools: Sequence[Tool]) -> list[Tool]:
        """Returns the best `keep` of `tools`, with any that is forced or was called, in the client's order.

        Only users' messages decide, so the choice holds through all the rounds of a turn.
        """
        if len(tools) <= max(self._config.keep, self._config.above or 0):
            return list(tools)
        user_texts = [message.text for message in request.messages if message.role == "user" and message.text.strip()]
        documents = [_describe(tool) for tool in tools]
        scores = np.zeros(len(tools))
        for weight, text in zip((1, _EARLIER_WEIGHT), reversed(user_texts), strict=False):
            scores = np.maximum(scores, weight * self._scores(text, documents))
        kept = {tools[index].name for index in np.argsort(-scores, kind="stable")[: self._config.keep]}
        kept |= {call.name for message in request.messages for call in message.calls}
        kept |= set(request.choice.names or ()) if request.choice.mode == "named" else set()
        return [tool for tool in tools if tool.name in kept]

    def _scores(self, text: str, documents: list[str]) -> NDArray[Any]:
        """Returns each document's relevance to `text`, which may ask for several things: each sentence counts too."""
        half = _MAX_CHARACTERS // 2
        text = text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}\n{text[-half:]}"
        sentences = [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
        del sentences[_MAX_SENTENCES // 2 : -(_MAX_SENTENCES // 2)]
        meaning = (self._embed(documents) @ self._embed([text, *sentences]).T).max(axis=1)
        words = BM25Plus([_words(document) or [""] for document in documents], delta=0).get_scores(_words(text))
        scores: NDArray[Any] = 1 + meaning + _LEXICAL_WEIGHT * words / max(words.max(), 10)
        return scores

    def _embed(self, texts: list[str]) -> NDArray[np.float32]:
        with self._lock:
            found = {text: self._vectors[text] for text in texts if text in self._vectors}
            if missing := [text for text in dict.fromkeys(texts) if text not in found]:
                vectors = self._encode(missing)
                found |= zip(missing, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True)
                self._vectors.update(found)
        return np.stack([found[text] for text in texts])


def _describe(tool: Tool) -> str:
    properties = tool.parameters.get("properties") if isinstance(tool.parameters, dict) else None
    arguments = " ".join(_words(" ".join(properties))) if isinstance(properties, dict) else ""
    return f"{' '.join(_words(tool.name))}: {tool.description or ''} ({arguments})"[:_MAX_CHARACTERS]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]
