"""The embedded engine: transformers' continuous batching, in the gateway's own process."""

import asyncio
import logging
import math
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import torch
from transformers import (
    AttentionInterface,
    AutoConfig,
    AutoModelForCausalLM,
    ContinuousBatchingConfig,
    GenerationConfig,
)

from gateway.engines.base import Job, ModelSpec, Step
from gateway.engines.embedded import attention, hooks
from gateway.engines.embedded.sampler import BatchSampler, RowSampler
from gateway.errors import EngineError, EngineUnavailable, StartupError
from gateway.types import Sampling

log = logging.getLogger(__name__)
# transformers would log prompts' token ids. Its errors reach us with each request.
logging.getLogger("ContinuousBatchingLogger").disabled = True
AttentionInterface.register("sdpa", attention.by_request)

DEFAULT_CONTEXT = 32768
"""The cache is allocated up front, so a model's longer context must be asked for."""

_PAGE_SIZE = 32
_BATCH_TOKENS = 512
_BATCH_REQUESTS = 64


class EmbeddedEngine:
    def __init__(self, spec: ModelSpec) -> None:
        device, dtype = hardware(AutoConfig.from_pretrained(spec.name, trust_remote_code=spec.trust_remote_code).dtype)
        log.info("Starting the embedded engine on %s in %s", device, str(dtype).removeprefix("torch."))
        model: Any = AutoModelForCausalLM.from_pretrained(
            spec.name, dtype=dtype, trust_remote_code=spec.trust_remote_code
        )
        longest = getattr(model.config.get_text_config(), "max_position_embeddings", DEFAULT_CONTEXT)
        self.context_length: int = min(longest, spec.context_length or DEFAULT_CONTEXT)
        self._vocabulary = vocabulary = spec.vocabulary
        self._manager = model.to(device).init_continuous_batching(
            GenerationConfig(do_sample=False, eos_token_id=sorted(vocabulary.ends)),
            ContinuousBatchingConfig(
                page_size=_PAGE_SIZE,
                num_blocks=math.ceil(max(self.context_length, 8192) * 1.25 / _PAGE_SIZE),
                max_batch_tokens=_BATCH_TOKENS,
                max_requests_per_batch=_BATCH_REQUESTS,
                # The sampler runs Python at each step, and needs the step before it to be complete.
                use_cuda_graph=False,
                use_async_batching=False,
                auto_switch_to_flash=False,  # it would download a kernel
            ),
        )
        self._sampler = BatchSampler(vocabulary.tokenizer)
        hooks.install(self._manager, self._sampler)
        hooks.skip_forced(self._manager, self._sampler)

    async def generate(self, job: Job) -> AsyncGenerator[Step]:
        request_id = uuid.uuid4().hex
        outputs: asyncio.Queue[Any] = asyncio.Queue()
        job = replace(job, stop_tokens=job.stop_tokens | self._vocabulary.ends)
        row = self._sampler.rows[request_id] = RowSampler(job, self._vocabulary.tokenizer)
        self._manager.register_result_handler(request_id, outputs.put_nowait)
        try:
            ends = sorted(job.stop_tokens)
            if not self._manager.add_request(job.prompt, request_id, job.max_tokens, streaming=True, eos_token_id=ends):
                raise EngineUnavailable("The embedded engine has stopped.")
            sent = 0
            while True:
                output = await outputs.get()
                if output.error:
                    raise EngineUnavailable(f"The embedded engine failed: {output.error:.300}")
                if row.failure:
                    raise EngineError(f"The embedded engine failed: {row.failure}")
                tokens, sent = output.generated_tokens[sent:], len(output.generated_tokens)
                if output.is_finished():
                    yield Step(tokens, "stop" if tokens[-1] in ends else "length", row.cached)
                    return
                yield Step(tokens, None, row.cached)
        finally:
            del self._sampler.rows[request_id]
            hooks.cancel(self._manager, request_id)

    async def healthy(self) -> bool:
        return bool(self._manager.is_running())

    def start(self) -> None:
        self._manager.start()

    def stop(self) -> None:
        self._manager.stop(timeout=10, hard_stop=True)


def hardware(trained: torch.dtype | None) -> tuple[str, torch.dtype]:
    """The best device here, and a dtype that it computes natively. Emulated bfloat16 is many times slower."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "cuda", torch.bfloat16 if native else torch.float16 if trained == torch.float16 else torch.float32
    if torch.backends.mps.is_available():
        return "mps", torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    features = torch.cpu.get_capabilities()
    return "cpu", torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


@asynccontextmanager
async def load(spec: ModelSpec) -> AsyncIterator[EmbeddedEngine]:
    try:
        engine = await asyncio.to_thread(EmbeddedEngine, spec)
    except Exception as error:
        raise StartupError(f"the embedded engine cannot load it: {error}") from None
    engine.start()
    try:
        # The cache is built on the first step, so only a real job shows that this model runs.
        async for _ in engine.generate(Job([0], 'start: "a"', 2, Sampling())):
            pass
        yield engine
    finally:
        await asyncio.to_thread(engine.stop)
