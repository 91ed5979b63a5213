"""Embeddings and reranking on vLLM's pooling models."""

from base64 import b64decode
from collections.abc import AsyncGenerator
from typing import Any

import numpy as np
from pydantic_core import from_json

from gateway.engines.base import Batch, Pooled
from gateway.engines.vllm.connection import Connection
from gateway.offload import Work, offload


class VllmPooler:
    """An `Engine` that embeds or reranks on a vLLM."""

    supports_images = False

    def __init__(self, connection: Connection, reranks: bool, context_length: int | None) -> None:
        self.context_length = min(connection.context_length, context_length or connection.context_length)
        self._connection = connection
        self._reranks = reranks

    async def generate(self, job: Batch) -> AsyncGenerator[Pooled]:
        path, body = _request(job)
        async with self._connection.post(path, body | {"truncate_prompt_tokens": self.context_length}) as response:
            reply = await response.read()
        yield await offload(Work.READ_VECTOR_BYTES, len(reply), lambda: _read(reply))

    async def healthy(self) -> bool:
        return await self._connection.healthy(*_request(Batch(["a"], "a" if self._reranks else None)))


def _request(job: Batch) -> tuple[str, dict[str, Any]]:
    private = {"cache_salt": job.client or None}
    if job.query is None:
        inputs = [f"{job.prompt}{text}" for text in job.inputs] if job.prompt else job.inputs
        return "v1/embeddings", {"input": inputs, "encoding_format": "base64"} | private
    if isinstance(job.inputs[0], list):  # the same head as for reranking, on the route that takes token ids
        return "classify", {"input": job.inputs} | private
    return "v1/rerank", {"query": job.query, "documents": job.inputs} | private


def _read(reply: bytes) -> Pooled:
    data = from_json(reply)
    entries = sorted(data.get("results") or data["data"], key=lambda entry: entry["index"])
    if "results" in data:
        return np.array([entry["relevance_score"] for entry in entries], np.float32)
    if "probs" in entries[0]:
        scores = np.array([entry["probs"] for entry in entries], np.float32)
        return scores[:, 0] if scores.shape[1] == 1 else scores
    return np.stack([np.frombuffer(b64decode(entry["embedding"]), "<f4") for entry in entries])
