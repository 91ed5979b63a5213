"""Embeddings and reranking. An input that is too long is refused, unless the client asks to have it truncated."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gateway import spans
from gateway.engines.base import Batch, Pooled
from gateway.engines.supervisor import Supervisor
from gateway.errors import ContextLengthExceeded, InvalidRequest
from gateway.offload import FairThreads, Work, offload
from gateway.prompt.checkpoint import Checkpoint
from gateway.tasks.prompts import Prompts
from gateway.tasks.score_template import ScoreTemplate
from gateway.turn.plan import check_ids

_LONGEST_TOKEN = 100
"""The most characters that a text keeps for each token of context. The rest is cut before it is tokenized."""


@dataclass(frozen=True)
class PoolingResult:
    """A batch's embeddings or relevance scores, and the tokens that it took."""

    values: Pooled
    tokens: int
    truncated: int
    """How many of the inputs were cut to fit the context."""


class Pooler:
    """The part of a served model that embeds or reranks."""

    def __init__(self, name: str, checkpoint: Checkpoint, engine: Supervisor[Batch, Pooled], prompts: Prompts) -> None:
        self.prompts = prompts
        self._name = name
        self._checkpoint = checkpoint
        self._engine = engine
        # A thread of its own, so that large batches do not take the threads that chats share.
        self._thread = FairThreads(1, "pooling")

    async def pool(self, batch: Batch, truncate: bool, param: str, prompt: str | None = None) -> PoolingResult:
        """Returns a vector or a score for each input. `param` is the request's field, for errors.

        `prompt` takes the place of the model's default one. A reranker's template shows it as the instruction.
        """
        if prompt and isinstance(batch.inputs[0], list):
            raise InvalidRequest(f"{param}: the model's prompt can go only before text, not before token ids.", param)
        prompt = self.prompts.default if prompt is None else prompt
        limit = self._engine.context_length
        size = sum(len(prompt) + len(batch.query or "") + len(entry) for entry in batch.inputs)
        if template := self.prompts.template:
            measure = partial(_lay_out, template, batch, prompt, limit, truncate)
        else:
            measure = partial(self._measure, batch, prompt, limit, param)
        batch, lengths = await offload(Work.TOKENIZE_BATCH_CHARACTERS, size, measure, self._thread)
        too_long = [index for index, length in enumerate(lengths) if length > limit]
        if too_long and not truncate:
            where, length = f"{param}[{too_long[0]}]", lengths[too_long[0]]
            with_query = "" if batch.query is None else " with the query"
            message = f"This model's maximum context length is {limit} tokens. However, {where} takes at least {length}"
            message += f"{with_query}. Shorten it, or send `truncate: true`."
            raise ContextLengthExceeded(message, length, limit, where)
        tokens = sum(min(length, limit) for length in lengths)
        with spans.inference("embeddings" if batch.query is None else "rerank", self._name) as span:
            spans.record_usage(span, tokens, 0)
            async with aclosing(self._engine.generate(batch)) as results:
                return PoolingResult(await anext(results), tokens, len(too_long))

    def _measure(self, batch: Batch, prompt: str, limit: int, param: str) -> tuple[Batch, list[int]]:
        """Returns the batch with its prompt and with very long texts cut, and each input's tokens.

        A cut one counts as over `limit`.
        """
        if ids := [entry for entry in batch.inputs if isinstance(entry, list)]:
            check_ids(map(max, ids), self._checkpoint.vocabulary_size, param)
            return batch, list(map(len, ids))
        most = limit * _LONGEST_TOKEN
        texts, query = [str(text)[:most] for text in batch.inputs], batch.query and batch.query[:most]
        pairs: Sequence[object] = [prompt + text if query is None else (prompt + query, text) for text in texts]
        encodings = self._checkpoint.tokenizer.backend_tokenizer.encode_batch_fast(pairs)
        was_cut = (max(len(text), len(batch.query or "")) > most for text in batch.inputs)
        lengths = [max(len(found), limit + 1 if cut else 0) for found, cut in zip(encodings, was_cut, strict=True)]
        if query is None:
            return replace(batch, inputs=texts, prompt=prompt), lengths
        return replace(batch, inputs=texts, query=prompt + query), lengths


def _lay_out(
    template: ScoreTemplate, batch: Batch, instruction: str, limit: int, truncate: bool
) -> tuple[Batch, list[int]]:
    """Returns the batch as token ids, and each pair's tokens before any cut.

    Without `truncate` it stops at the first pair that is too long, since the request is then refused.
    """
    most, whole_query = limit * _LONGEST_TOKEN, batch.query or ""
    query, instruction = template.shortened(whole_query[:most], limit), instruction[:most]
    inputs, lengths = [], []
    for text in map(str, batch.inputs):
        ids = template.encode(query, text[:most], instruction, batch.client)
        was_cut = len(query) < len(whole_query) or max(len(text), len(instruction) + 1) > most
        lengths.append(max(len(ids), limit + 1 if was_cut else 0))
        if lengths[-1] > limit and not truncate:
            break
        inputs.append(ids if len(ids) <= limit else template.fit(query, text[:most], instruction, batch.client, limit))
    return replace(batch, inputs=inputs), lengths


def truncate_dimensions(vectors: Pooled, dimensions: int) -> Pooled:
    """Returns the first `dimensions` of each vector, scaled to the length that the whole had."""
    if dimensions > vectors.shape[1]:
        raise InvalidRequest(f"dimensions: this model's vectors have {vectors.shape[1]}.", "dimensions")
    whole, part = (np.linalg.norm(v, axis=1, keepdims=True) for v in (vectors, vectors[:, :dimensions]))
    return np.asarray(vectors[:, :dimensions] * whole / np.maximum(part, 1e-12), np.float32)
