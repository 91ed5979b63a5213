"""Reaches into transformers' continuous batching, which has no public way to do these things."""

import hashlib
from collections.abc import Callable
from typing import Any

from gateway.engines.embedded.sampler import BatchSampler


def install(manager: Any, sampler: BatchSampler) -> None:
    """Makes `sampler` the only logits processor, and builds the cache, with each client's prefixes kept apart."""
    processors = manager.logit_processor
    processors.clear()
    processors.logits_processor.append(sampler)
    processors.tensors_required = 1
    processors.do_processing = True
    manager.warmup()
    cache = manager.batch_processor.cache

    def salted(original: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a cache method to salt the first two tokens by client. Every block's hash is chained from them."""

        def call(request_id: str, tokens: list[int], *rest: Any) -> Any:
            row = sampler.rows.get(request_id)
            salt = hashlib.sha256(f"{row.job.client if row else request_id}{tokens[:2]}".encode()).digest()
            return original(request_id, [*memoryview(salt[:8]).cast("i"), *tokens[2:]], *rest)

        return call

    find = salted(cache.search_prefix_match)

    def search(request_id: str, tokens: list[int]) -> int:
        found: int = find(request_id, tokens)
        if (row := sampler.rows.get(request_id)) and row.cached is None:
            row.cached = found
        return found

    cache.search_prefix_match = search
    for allocator in cache.cache_allocators.values():
        allocator.mark_complete_blocks = salted(allocator.mark_complete_blocks)


def cancel(manager: Any, request_id: str) -> None:
    """Cancels a request, and drops its handler and its late steps, which transformers would keep for ever."""
    manager.cancel_request(request_id)
    manager.output_router.result_handlers.pop(request_id, None)
    while manager.get_result(timeout=0):
        pass
