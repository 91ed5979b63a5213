"""Embeddings and reranking on sentence-transformers, in the gateway's own process."""

import asyncio
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from gateway.engines.base import Batch, ModelSource, Pooled
from gateway.errors import EngineError, StartupError

_ROUND = 256
"""The most inputs that are sorted by length together. Between two rounds, other requests get their turn."""


class _Kind(NamedTuple):
    """What the inputs of one round have in common."""

    form: type
    prompt: str


class _Round(NamedTuple):
    """The inputs of several requests, which run together once the model is free."""

    inputs: list[Any]
    done: asyncio.Task[Pooled]


class EmbeddedPooler:
    """An `Engine` that embeds or reranks with sentence-transformers, and batches concurrent requests."""

    supports_images = False

    def __init__(self, source: ModelSource, reranks: bool, context_length: int | None) -> None:
        self._model: Any = (CrossEncoder if reranks else SentenceTransformer)(source.name, **source.options)
        self._reranks = reranks
        longest = int(self._model.max_seq_length or sys.maxsize)
        self.context_length = min(longest, context_length or longest)
        self._model.max_seq_length = self.context_length
        self._thread = ThreadPoolExecutor(1)
        self._busy = asyncio.Lock()
        self._open: dict[_Kind, _Round] = {}

    async def generate(self, job: Batch) -> AsyncGenerator[Pooled]:
        inputs: list[Any] = list(job.inputs)
        if job.query is not None and isinstance(inputs[0], str):
            inputs = [(job.query, text) for text in inputs]
        kind, starts = _Kind(type(inputs[0]), job.prompt), range(0, len(inputs), _ROUND)
        yield np.concatenate([await self._join(inputs[at : at + _ROUND], kind) for at in starts])

    async def _join(self, inputs: list[Any], kind: _Kind) -> Pooled:
        """Adds `inputs` to the open round of their kind, and returns their results once it has run."""
        round_ = self._open.get(kind)
        if round_ is None or len(round_.inputs) + len(inputs) > _ROUND:
            shared: list[Any] = []
            round_ = self._open[kind] = _Round(shared, asyncio.create_task(self._run(shared, kind)))
        start = len(round_.inputs)
        round_.inputs.extend(inputs)
        return (await asyncio.shield(round_.done))[start : start + len(inputs)]

    async def _run(self, inputs: list[Any], kind: _Kind) -> Pooled:
        async with self._busy:
            if kind in self._open and self._open[kind].inputs is inputs:
                del self._open[kind]
            try:
                return await asyncio.wrap_future(self._thread.submit(self._compute, inputs, kind))
            except Exception as error:
                raise EngineError(f"The embedded engine failed ({type(error).__name__}).") from None

    def _compute(self, inputs: list[Any], kind: _Kind) -> Pooled:
        if kind.form is list:
            return np.concatenate([self._from_ids(ids) for ids in inputs])
        run = self._model.predict if self._reranks else self._model.encode
        return np.asarray(run(inputs, prompt=kind.prompt, show_progress_bar=False), np.float32)

    @torch.inference_mode()
    def _from_ids(self, ids: list[int]) -> Pooled:
        tokens = torch.tensor([ids[: self.context_length]], device=self._model.device)
        features = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        if not self._reranks:
            return np.asarray(self._model(features)["sentence_embedding"].float().cpu())
        # A language model would otherwise compute its whole vocabulary's logits at every position.
        scores = self._model(features | {"logits_to_keep": 1})["scores"].float()
        return np.asarray(self._model.activation_fn(scores).squeeze(1).cpu())

    async def healthy(self) -> bool:
        return True

    def stop(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


@asynccontextmanager
async def load(source: ModelSource, reranks: bool, context_length: int | None) -> AsyncIterator[EmbeddedPooler]:
    """Runs an embedding or reranking model for the length of the context."""
    try:
        engine = await asyncio.to_thread(EmbeddedPooler, source, reranks, context_length)
    except Exception as error:
        raise StartupError(f"sentence-transformers cannot load it: {error}") from None
    try:
        yield engine
    finally:
        engine.stop()
