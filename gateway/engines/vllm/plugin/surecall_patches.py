"""Mends the faults by which vLLM would change what a model writes, die of a request, or repeat its work."""

import json
from collections.abc import Callable
from typing import Any

from llguidance import LLTokenizer

CPU_BLOCK_SIZE = 32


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


def keep_seeds(runner: Any) -> None:
    """When a prompt takes several steps, vLLM 0.32 throws their samples away and winds the request's generator back.

    A CPU's generator cannot do that, and the error ends the engine. So it is started again from its seed.
    """
    keep_books = runner._bookkeeping_sync

    def keep_books_without_seeds(*args: Any, **kwargs: Any) -> Any:
        generators = runner.input_batch.generators
        unfinished = {index: generators.pop(index) for index in [*generators] if runner.discard_request_mask.np[index]}
        books = keep_books(*args, **kwargs)
        generators.update({index: it.manual_seed(it.initial_seed()) for index, it in unfinished.items()})
        return books

    runner._bookkeeping_sync = keep_books_without_seeds


def with_small_blocks(configure: Callable[[Any], None]) -> Callable[[Any], None]:
    """Only whole blocks of a prompt are cached, and on a CPU they hold 128 tokens. The rest is computed again."""

    def configure_with_small_blocks(config: Any) -> None:
        configure(config)
        cache = config.cache_config
        if cache.block_size == 128 and not cache.user_specified_block_size:
            cache.block_size = CPU_BLOCK_SIZE

    return configure_with_small_blocks


def within_vocabulary(tokenizer: Any, size: int) -> Any:
    """llguidance's view of `tokenizer`, without the added tokens that the model lacks. vLLM 0.36 fails on those."""
    state = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    state["added_tokens"] = [token for token in state["added_tokens"] if token["id"] < size]
    if isinstance(words := state["model"]["vocab"], dict):
        state["model"]["vocab"] = {word: id_ for word, id_ in words.items() if id_ < size}
    return LLTokenizer(json.dumps(state), n_vocab=size, eos_token=tokenizer.eos_token_id)
