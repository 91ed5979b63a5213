"""Chooses which of many tools a model is shown, by their meaning and by their words."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from rank_bm25 import BM25Plus

from gateway.config import SelectionConfig
from gateway.engines.base import ModelSource
from gateway.errors import StartupError
from gateway.offload import FairThreads
from gateway.types import Request, Tool

_LEXICAL_WEIGHT = 0.6
_EARLIER_WEIGHT = 0.8
"""How much the user's message before the latest counts. It gives a follow-up its subject."""
_BATCH = 128
"""The most texts that are embedded at once. Between two batches, other requests get their turn."""
_MAX_SENTENCES = 6
_MAX_CHARACTERS = 2000
_SENTENCE_END = re.compile(r"(?<=[.?!;])\s+|(?<=[。？！；])|\n+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]")

Vectors = list[NDArray[np.float32]]
Embed = Callable[[list[str], list[str], str], Awaitable[tuple[Vectors, Vectors]]]
"""A function that gives the unit vectors of a client's documents and of its queries, all from one model."""


class Embedder:
    """One embedding model, with the vectors that it has given. Another model's vectors cannot be compared with them."""

    def __init__(self, embed: Callable[[list[str], str], Awaitable[NDArray[np.float32]]]) -> None:
        self._embed = embed
        self._vectors: LRUCache[tuple[str, str], NDArray[np.float32]] = LRUCache(20_000)
        self._embedding: WeakValueDictionary[tuple[str, ...], asyncio.Lock] = WeakValueDictionary()
        """A lock for each batch under way, so that requests which bring the same tools at once embed them once."""

    async def encode(self, documents: list[str], queries: list[str], client: str) -> tuple[Vectors, Vectors]:
        return await self._cached(documents, client), await self._cached(queries, client)

    async def _cached(self, texts: list[str], client: str) -> Vectors:
        async with self._embedding.setdefault((client, *texts), asyncio.Lock()):
            found = {text: self._vectors[client, text] for text in texts if (client, text) in self._vectors}
            missing = [text for text in dict.fromkeys(texts) if text not in found]
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                for text, vector in zip(batch, await self._embed(batch, client), strict=True):
                    found[text] = self._vectors[client, text] = vector / (np.linalg.norm(vector) or 1)
        return [found[text] for text in texts]


def load_embedder(source: ModelSource) -> Embed:
    """Loads a sentence-transformers model, and returns the function that embeds texts with it."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise StartupError("`select_tools` needs Surecall's `selection` extra") from None
    try:
        # On the CPU, since vLLM takes the GPU's memory.
        model = SentenceTransformer(source.name, device="cpu", **source.options)
    except (OSError, ValueError) as error:
        raise StartupError(f"cannot load the embedding model {source.name}: {error}") from None
    thread = FairThreads(1, "selection")

    async def embed(texts: list[str], client: str) -> NDArray[np.float32]:
        work = partial(model.encode, texts, show_progress_bar=False)
        return np.asarray(await asyncio.get_running_loop().run_in_executor(thread, work))

    return Embedder(embed).encode


class Selector:
    """A ranker of tools against the user's messages, by embeddings and by BM25."""

    def __init__(self, config: SelectionConfig, encode: Embed) -> None:
        self._encode = encode
        self._config = config
        self.keep = config.keep

    async def choose(self, request: Request, tools: Sequence[Tool]) -> list[Tool]:
        """Returns the best `keep` of `tools`, with any that is forced, found or called, in the client's order.

        Only users' messages decide, so the choice holds through all the rounds of a turn.
        """
        if len(tools) <= max(self._config.keep, self._config.above or 0):
            return list(tools)
        user_texts = [message.text for message in request.messages if message.role == "user" and message.text.strip()]
        documents = await asyncio.to_thread(lambda: [_describe(tool) for tool in tools])
        scores = np.zeros(len(tools))
        for weight, text in zip((1, _EARLIER_WEIGHT), reversed(user_texts), strict=False):
            scores = np.maximum(scores, weight * await self._scores(text, documents, request.client))
        kept = {tools[index].name for index in np.argsort(-scores, kind="stable")[: self._config.keep]}
        kept |= {call.name for message in request.messages for call in message.calls}
        kept |= {tool.name for tool in tools if tool.is_found}
        kept |= set(request.choice.names or ()) if request.choice.mode == "named" else set()
        return [tool for tool in tools if tool.name in kept]

    async def _scores(self, text: str, documents: list[str], client: str) -> NDArray[Any]:
        """Returns each document's relevance to `text`, which may ask for several things: each sentence counts too."""
        half = _MAX_CHARACTERS // 2
        text = text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}\n{text[-half:]}"
        sentences = [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]
        del sentences[_MAX_SENTENCES // 2 : -(_MAX_SENTENCES // 2)]
        of_documents, of_queries = await self._encode(documents, [text, *sentences], client)

        def score() -> NDArray[Any]:
            meaning = (np.stack(of_documents) @ np.stack(of_queries).T).max(axis=1)
            words = BM25Plus([_words(document) or [""] for document in documents], delta=0).get_scores(_words(text))
            return np.asarray(1 + meaning + _LEXICAL_WEIGHT * words / max(words.max(), 10))

        return await asyncio.to_thread(score)


def _describe(tool: Tool) -> str:
    properties = tool.parameters.get("properties") if isinstance(tool.parameters, dict) else None
    arguments = " ".join(_words(" ".join(properties))) if isinstance(properties, dict) else ""
    return f"{' '.join(_words(tool.name))}: {tool.description or ''} ({arguments})"[:_MAX_CHARACTERS]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]
