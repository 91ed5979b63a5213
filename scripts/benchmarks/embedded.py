"""The embedded engine against `model.generate` with Outlines, on forced calls."""

import time
from collections.abc import Sequence
from typing import Any

from gateway.checkpoint import Checkpoint
from gateway.prompt import Prompter
from grammars import compile_arguments
from grammars.turn import TurnGrammar, TurnShape
from scripts.benchmarks import bfcl
from scripts.benchmarks.client import send
from scripts.benchmarks.report import Table
from scripts.benchmarks.servers import GATEWAY, gateway

_PEER = "generate with Outlines"
_ALONE, _BUSY = "calls/s, alone", "calls/s, concurrency 16"


def run(model: str, repeats: int) -> Table:
    """Each repeat takes new cases, so that neither side has a cache to draw on."""
    table, cases, peer = Table("Embedded engine"), iter(bfcl.cases(["simple_python"])), _Generate(model)
    with gateway(model, None, context_length=8192) as server:

        def ours(batch: Sequence[bfcl.Case], concurrency: int) -> float:
            forced = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 200}
            bodies = [{"messages": case.messages, "tools": case.tools, **forced} for case in batch]
            results, seconds = send(server, bodies, concurrency, f"embedded, concurrency {concurrency}")
            return sum(len(result.calls) for result in results) / seconds

        peer.rate(warm := [next(cases)])
        ours(warm, 1)
        for _ in range(repeats):
            few, many = ([next(cases) for _ in range(count)] for count in (4, 16))
            table.add(_ALONE, _PEER, peer.rate(few))
            table.add(_ALONE, GATEWAY, ours(few, 1))
            table.add(_BUSY, GATEWAY, ours(many, 16))
    table.target("alone, times its calls/s", table.ratio(_ALONE, GATEWAY, _PEER), least=1)
    table.target(
        "at concurrency 16, times its calls/s",
        (table.median(_BUSY, GATEWAY) or 0) / (table.median(_ALONE, _PEER) or 1),
        least=3,
    )
    return table


class _Generate:
    """One request at a time, under the same grammar and in the same dtype."""

    def __init__(self, model: str) -> None:
        from transformers import AutoModelForCausalLM

        from gateway.engines.embedded import hardware

        checkpoint = Checkpoint.load(model)
        self._tokenizer, self._language = checkpoint.tokenizer, Prompter(checkpoint).language
        self._device, dtype = hardware(None)
        loaded: Any = AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
        self._model = loaded.to(self._device)

    def rate(self, cases: Sequence[bfcl.Case]) -> float:
        from outlines.backends.llguidance import LLGuidanceLogitsProcessor

        start = time.perf_counter()
        for case in cases:
            (function,) = (tool["function"] for tool in case.tools)
            schema = compile_arguments(function["parameters"], self._language.notation)
            grammar = TurnGrammar(TurnShape(((function["name"], schema),), required=True), self._language).lark
            processor = LLGuidanceLogitsProcessor(grammar, self._language.vocabulary.tokenizer, "torch")
            prompt = self._tokenizer.apply_chat_template(
                case.messages, case.tools, add_generation_prompt=True, return_tensors="pt"
            )
            self._model.generate(
                **prompt.to(self._device), max_new_tokens=200, do_sample=False, logits_processor=[processor]
            )
        return len(cases) / (time.perf_counter() - start)
