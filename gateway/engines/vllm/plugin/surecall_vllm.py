"""Runs in each of vLLM's processes, and mends two faults by which speculation changes what a model writes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any


def register() -> None:
    from vllm.platforms import current_platform
    from vllm.v1.structured_output import StructuredOutputManager

    StructuredOutputManager.grammar_bitmask = forgetting_drafts(StructuredOutputManager.grammar_bitmask)
    if current_platform.is_cpu():
        with suppress(ImportError):  # later releases have dropped this sampler, and its fault with it
            from vllm.v1.sample import rejection_sampler

            rejection_sampler.expand_batch_to_tokens = expand_to_tokens


def forgetting_drafts(fill_masks: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM walks a draft on the request's matcher and rolls it back, but llguidance keeps the draft's last mask.

    It may later give that mask for another place. So the request goes on with a copy from before the walk.
    """

    def fill(manager: Any, requests: dict[str, Any], request_ids: list[str], drafts: dict[str, list[int]]) -> Any:
        grammars = [requests[id_].structured_output_request.grammar for id_ in request_ids if drafts.get(id_)]
        before = [(grammar, grammar.ll_matcher.deep_copy()) for grammar in grammars if hasattr(grammar, "ll_matcher")]
        masks = fill_masks(manager, requests, request_ids, drafts)
        for grammar, matcher in before:
            grammar.ll_matcher = matcher
        return masks

    return fill


def expand_to_tokens(values: Any, ends: Any, num_tokens: int, replace_from: int = 0, replace_to: int = 0) -> Any:
    """Repeats each request's sampling setting for its draft tokens, which stop at `ends`.

    vLLM 0.32's CPU kernel for this never writes its result (vllm-project/vllm#55005). One request that
    samples then gives its whole batch temperatures from uninitialised memory.
    """
    counts = ends.diff(prepend=ends.new_zeros(1)).long()
    return values.masked_fill(values == replace_from, replace_to).repeat_interleave(counts, output_size=num_tokens)
