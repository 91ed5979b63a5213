"""Carries the scheduler's drafts, and their masks, to vLLM's newer model runner.

The older runner checks the drafts that the scheduler sends. The newer one would check those that it made itself.
"""

import math
from collections.abc import Sequence
from typing import Any


def take_drafts(runner: Any) -> None:
    """Patches the newer model runner to check the scheduler's drafts, under masks that may be `trimmed`."""
    update, sample = runner.update_requests, runner.sample_tokens

    def update_with_drafts(scheduled: Any) -> None:
        update(scheduled)
        if drafts := scheduled.scheduled_spec_decode_tokens:
            table, row_of = runner.req_states.draft_tokens, runner.req_states.req_id_to_index
            rows = [draft + [-1] * (table.shape[1] - len(draft)) for draft in drafts.values()]
            table[[row_of[id_] for id_ in drafts]] = table.new_tensor(rows)

    def sample_under_trimmed_masks(grammars: Any) -> Any:
        if grammars is not None:
            masks = grammars.grammar_bitmask
            was_trimmed = masks.ndim == 3
            runner.structured_outputs_worker.mask_stride = masks.shape[1] if was_trimmed else runner.decode_query_len
            grammars.grammar_bitmask = masks.reshape(-1, masks.shape[-1])
        return sample(grammars)

    runner.update_requests, runner.sample_tokens = update_with_drafts, sample_under_trimmed_masks


def trimmed(masks: Any, draft_lengths: Sequence[int]) -> Any:
    """Returns only the masks that the longest draft needs, rounded up, since each width compiles its own kernel.

    vLLM 0.36 gives each request a mask for every draft slot, used or not, and copies them all in each step.
    """
    if len(masks) == sum(length + 1 for length in draft_lengths):
        return masks
    width = 1 + 8 * math.ceil(max(draft_lengths) / 8)
    return masks.reshape(len(draft_lengths), -1, masks.shape[-1])[:, :width].copy()
