"""Patches the faults by which vLLM would change what a model writes, die of a request, or repeat its work."""

import json
from collections.abc import Callable
from typing import Any

from llguidance import LLTokenizer

CPU_BLOCK_SIZE = 32
_LEAST_CHUNK = 512
"""The fewest tokens to which a step of a long prompt is cut. Fewer would leave a GPU waiting for its weights."""


def restore_matcher_after_drafts(fill_masks: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps vLLM's `grammar_bitmask`, so that a request goes on with a copy of its matcher from before its draft.

    vLLM walks a draft on the request's matcher and rolls it back. But llguidance keeps the draft's last mask, and may
    later give that mask for another position.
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
    """Patches a CPU model runner to seed a request's generator anew, where it would wind the generator back.

    vLLM 0.32 does that when a prompt takes several steps, whose samples it throws away. A CPU's generator cannot be
    wound back, and the error ends the engine.
    """
    bookkeeping = runner._bookkeeping_sync

    def bookkeeping_without_seeds(*args: Any, **kwargs: Any) -> Any:
        generators = runner.input_batch.generators
        unfinished = {index: generators.pop(index) for index in [*generators] if runner.discard_request_mask.np[index]}
        result = bookkeeping(*args, **kwargs)
        generators.update({index: it.manual_seed(it.initial_seed()) for index, it in unfinished.items()})
        return result

    runner._bookkeeping_sync = bookkeeping_without_seeds


def with_small_blocks(configure: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wraps the CPU platform's configuration step, so that cache blocks hold `CPU_BLOCK_SIZE` tokens and not 128.

    Only whole blocks of a prompt are cached. The rest is computed again.
    """

    def configure_with_small_blocks(config: Any) -> None:
        configure(config)
        cache = config.cache_config
        if cache.block_size == 128 and not cache.user_specified_block_size:
            cache.block_size = CPU_BLOCK_SIZE

    return configure_with_small_blocks


def with_shared_steps(create: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `EngineArgs.create_engine_config`, so that a long prompt leaves half of each step to other requests.

    A flag cannot say that, since vLLM chooses a step's size by the GPU. A lone request still gets whole steps. A
    smaller part would serve more requests at once, but those that share an uncached prefix would each compute it.
    """

    def create_with_shared_steps(*args: Any, **kwargs: Any) -> Any:
        config = create(*args, **kwargs)
        scheduler = config.scheduler_config
        half = scheduler.max_num_batched_tokens // 2
        if scheduler.enable_chunked_prefill and _LEAST_CHUNK <= half < config.model_config.max_model_len:
            scheduler.long_prefill_token_threshold = half
        return config

    return create_with_shared_steps


def within_vocabulary(tokenizer: Any, size: int) -> Any:
    """Returns llguidance's view of `tokenizer`, without the added tokens that the model lacks.

    vLLM 0.36 fails on those.
    """
    state = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    state["added_tokens"] = [token for token in state["added_tokens"] if token["id"] < size]
    if isinstance(words := state["model"]["vocab"], dict):
        state["model"]["vocab"] = {word: id_ for word, id_ in words.items() if id_ < size}
    return LLTokenizer(json.dumps(state), n_vocab=size, eos_token=tokenizer.eos_token_id)
