"""vLLM's scheduler, with drafts from `grammars.drafting` in place of those that its workers look up.

Only the scheduler sees each request's grammar and the engine's load, and only it can give drafts of any length.
"""

import sys
from concurrent.futures import Future, wait
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from surecall_worker import trimmed
from vllm.platforms import current_platform
from vllm.v1.core.sched.scheduler import Scheduler

# vLLM may have an environment of its own. It gets this one package of ours, whose `__init__` it could not import.
_package = ModuleType("grammars")
_package.__path__ = [str(Path(__file__).parents[4] / "grammars")]
sys.modules.setdefault("grammars", _package)

from grammars.drafting import batch  # noqa: E402
from grammars.drafting.hints import FIELD  # noqa: E402

_PATIENCE = 0.02
"""The seconds that an idle engine waits for a grammar. Most compile in a few milliseconds."""


class DraftingScheduler(Scheduler):  # type: ignore[misc, unused-ignore]
    """A vLLM scheduler that drafts each request's next tokens from its hints and its grammar."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._batch = batch.DrafterBatch()
        self._step_cost = batch.CPU_STEP if current_platform.is_cpu() else batch.GPU_STEP

    def add_request(self, request: Any) -> None:
        # Hints hold a user's words, and vLLM logs a request's options when its engine fails.
        hints = request.sampling_params and (request.sampling_params.extra_args or {}).pop(FIELD, None)
        if hints and request.use_structured_output:
            client = request.cache_salt or ""
            turn = batch.DraftedTurn(hints, client, request.prompt_token_ids, request.output_token_ids)
            self._batch.add(request.request_id, turn)
        # An idle engine would run empty steps until the grammar is compiled, and then be late for the first real one.
        compiling = request.structured_output_request and request.structured_output_request._grammar
        if isinstance(compiling, Future) and not self.requests:
            wait([compiling], _PATIENCE)
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        least_chance = batch.least_chance(len(self.running) + len(self.waiting), self._step_cost)
        if most := self.dynamic_sd_lookup[len(self.running)]:
            for request in self.running:
                if request.num_output_tokens and request.num_computed_tokens == request.num_tokens - 1:
                    request.spec_token_ids = self._draft(request, most, least_chance)
        output = super().schedule(*args, **kwargs)
        output.num_spec_tokens_to_schedule = 0
        return output

    def update_draft_token_ids(self, draft_token_ids: Any) -> None:
        """Ignores the workers' drafts, since they were asked for none."""

    def get_grammar_bitmask(self, scheduled: Any) -> Any:
        if grammars := super().get_grammar_bitmask(scheduled):
            drafts = scheduled.scheduled_spec_decode_tokens
            lengths = [len(drafts.get(id_, ())) for id_ in grammars.structured_output_request_ids]
            grammars.grammar_bitmask = trimmed(grammars.grammar_bitmask, lengths)
        return grammars

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self._batch.finish(request.request_id)
        return super()._free_request(request, *args, **kwargs)

    def _draft(self, request: Any, most: int, least_chance: float) -> list[int]:
        grammar = request.structured_output_request and request.structured_output_request.grammar
        if not hasattr(grammar, "ll_tokenizer"):
            return []
        most = min(most, request.max_tokens - request.num_output_tokens - 1)
        draft = self._batch.draft(request.request_id, grammar.ll_tokenizer, most, least_chance)
        # The token that ends a request comes free, after the last one drafted.
        stops = request.sampling_params.all_stop_token_ids
        return list(grammar.validate_tokens(list(takewhile(lambda token: token not in stops, draft))))
