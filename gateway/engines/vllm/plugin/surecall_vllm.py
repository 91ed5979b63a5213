"""The plug-in's entry point, which runs in each of vLLM's processes."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

DRAFT_VARIABLE = "SURECALL_DRAFTS"
"""The environment variable that, set to 1, asks the plug-in to draft wherever that is safe."""
PREFILL_VARIABLE = "SURECALL_SHARES_STEPS"
"""The environment variable that, set to 1, asks the plug-in to choose `--long-prefill-token-threshold`."""
PATCHED, DRAFTING = "+surecall", "+surecall-drafts"
"""The suffixes of a reply's `system_fingerprint` that show the plug-in. Unlike a new route, they pass any router."""
OBSTACLE = "+no-drafts-"
"""The mark in that fingerprint which is followed by the reason why vLLM does not draft."""
TALLY = "surecall "
"""The start of a `stop_reason` that holds a tally of drafting as JSON. It is the one free field in a stream's end."""


def register() -> None:
    """Applies Surecall's patches to the vLLM in this process."""
    # vLLM may have an environment of its own. It gets this one package of ours, whose `__init__` it could not import.
    package = sys.modules.setdefault("grammars", ModuleType("grammars"))
    package.__path__ = [str(Path(__file__).parents[4] / "grammars")]

    import surecall_greedy as greedy
    import surecall_patches as patches
    import surecall_setup as setup
    import surecall_worker as worker
    from vllm.engine.arg_utils import EngineArgs
    from vllm.entrypoints.serve.utils import fingerprint
    from vllm.platforms import current_platform
    from vllm.v1.structured_output import StructuredOutputManager
    from vllm.v1.structured_output.backend_guidance import GuidanceBackend
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    if os.environ.get(DRAFT_VARIABLE) == "1":
        EngineArgs.create_engine_config = setup.with_drafting(EngineArgs.create_engine_config)
    if os.environ.get(PREFILL_VARIABLE) == "1":
        EngineArgs.create_engine_config = patches.with_shared_steps(EngineArgs.create_engine_config)
    setup.register_method()
    init_device = WorkerWrapperBase.init_device

    def init_worker(wrapper: Any) -> None:
        limits = setup.limits_of(wrapper.vllm_config)
        if limits and limits.head:
            worker.capture_head_at(limits.head)
        elif limits and not setup.is_new_release():
            worker.drop_lookup(wrapper.vllm_config)
        init_device(wrapper)
        runner = wrapper.worker.model_runner
        is_newer_runner = hasattr(runner, "req_states")
        if is_newer_runner and limits:
            worker.take_drafts(runner, setup.mask_widths(limits) if setup.is_new_release() else ())
        if not is_newer_runner and current_platform.is_cpu():
            patches.keep_seeds(runner)
            if limits:
                greedy.choose_greedily(runner)

    def mark(config: Any) -> str:
        if setup.limits_of(config):
            return DRAFTING
        return f"{OBSTACLE}{obstacle}{PATCHED}" if (obstacle := setup.obstacle_of(config)) else PATCHED

    WorkerWrapperBase.init_device = init_worker
    fill_masks = StructuredOutputManager.grammar_bitmask
    StructuredOutputManager.grammar_bitmask = patches.restore_matcher_after_drafts(fill_masks)
    build = GuidanceBackend._build_ll_tokenizer
    GuidanceBackend._build_ll_tokenizer = staticmethod(
        lambda tokenizer, size: (patches.within_vocabulary if len(tokenizer) > size else build)(tokenizer, size)
    )
    fingerprint.get_system_fingerprint = _signing(fingerprint.get_system_fingerprint, mark)
    if current_platform.is_cpu():
        cpu = type(current_platform)
        cpu.check_and_update_config = staticmethod(patches.with_small_blocks(cpu.check_and_update_config))
        with suppress(ImportError):  # later releases have dropped this sampler, and its fault with it
            from vllm.v1.sample import rejection_sampler

            rejection_sampler.expand_batch_to_tokens = patches.expand_to_tokens


def _signing(fingerprint: Callable[[Any], str | None], mark: Callable[[Any], str]) -> Callable[[Any], str]:
    return lambda config: (fingerprint(config) or "") + mark(config)
