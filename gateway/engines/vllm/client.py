"""vLLM, driven over its public HTTP API."""

import asyncio
import re
from base64 import b64encode
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from gateway.engines.base import Job, Step
from gateway.engines.drafting import DraftingStatus
from gateway.engines.vllm.cache_size import CacheSize
from gateway.engines.vllm.connection import Connection, refusal
from gateway.engines.vllm.tally import add_sent
from gateway.errors import EngineError
from gateway.types import TokenLogprobs
from grammars.drafting import hints

_STEP_BYTES = 2**16
_CACHED = re.compile(rb'"cached_tokens": ?(\d+)')
_DRAFTED = re.compile(rb'"num_accepted_draft_tokens": ?(\d+)')
_PROMPT_IDS = b'"prompt_token_ids":['
_MASKED = -9999
"""The logprob that vLLM gives a token that cannot come."""


class VllmEngine:
    """An `Engine` that sends jobs to a vLLM. `self_check` finds out whether it `drafts` and `supports_images`."""

    def __init__(self, connection: Connection, ends: frozenset[int]) -> None:
        self.connection = connection
        self.context_length = connection.context_length
        self.drafts = self.supports_images = False
        self.drafting = DraftingStatus()
        self.cache_size = CacheSize(connection)
        self._ends = ends

    @property
    def cache_tokens(self) -> int:
        return self.cache_size.tokens

    async def generate(self, job: Job) -> AsyncGenerator[Step]:
        async with self.connection.post(*self._request(job)) as response:
            async for data in response.content.iter_chunked(_STEP_BYTES):
                if len(data) == _STEP_BYTES:  # more is at hand, so reading it would not let other streams in
                    await asyncio.sleep(0)
                if not data.endswith(b"\n"):
                    data += await response.content.readline()
                step = _read(data, job)
                if step.finish:  # the usage follows; reading to the end also keeps the connection
                    rest = data + await response.content.read()
                    self.cache_size.jobs += 1
                    add_sent(self.drafting.tally, rest)
                    yield replace(step, cached=_number(_CACHED, rest), drafted=_number(_DRAFTED, rest) or 0)
                elif step.tokens:
                    yield step

    def _request(self, job: Job) -> tuple[str, dict[str, Any]]:
        """Returns the path and the body of the request for `job`."""
        # Every sampling field is sent, or the server's own defaults would apply.
        sampling = job.sampling.model_dump() | {
            "structured_outputs": {"grammar": job.grammar} if job.grammar else None,
            "max_tokens": job.max_tokens,
            "stop_token_ids": sorted(self._ends | job.stop_tokens),
            "logprobs": job.logprobs,
        }
        if job.sampling.top_p == 0:  # OpenAI allows it and vLLM does not
            sampling |= {"top_p": 1, "temperature": 0}
        if job.sampling.seed is not None:
            sampling["seed"] = job.sampling.seed % 2**63
        body = {
            "model": job.adapter or self.connection.served,
            "stream": True,
            "stream_options": {"include_usage": True},
            "cache_salt": job.client or None,
        }
        extra = {hints.FIELD: job.hints} if job.hints and self.drafts else None
        if job.images:  # only this route takes them beside token ids
            urls = (f"data:{image.media_type};base64,{b64encode(image.data).decode()}" for image in job.images)
            parts = [{"type": "image_url", "url": url} for url in urls]
            own = {"token_ids": job.prompt, "content_parts": parts, "sampling_params": sampling | {"extra_args": extra}}
            return "inference/v1/generate", body | own
        own = {"prompt": job.prompt, "vllm_xargs": extra, "echo": job.wants_prompt_logprobs, "return_token_ids": True}
        return "v1/completions", body | sampling | own | {"return_tokens_as_token_ids": True}

    async def healthy(self) -> bool:
        await self.cache_size.check()
        return await self.connection.healthy("v1/completions", {"prompt": "a", "max_tokens": 1})


def _number(pattern: re.Pattern[bytes], data: bytes) -> int | None:
    return int(found[1]) if (found := pattern.search(data)) else None


def _read(data: bytes, job: Job) -> Step:
    """Returns one step for all the lines that have arrived, so that a gateway that falls behind catches up."""
    tokens: list[int] = []
    logprobs: list[TokenLogprobs] = []
    finish = None
    try:
        for line in _without_prompt(data).splitlines():
            if line.startswith(b"data: {"):
                if "error" in (chunk := from_json(line[6:])):
                    raise refusal(chunk["error"].get("code") or 500, line[6:].decode())
                for choice in chunk["choices"]:
                    tokens += choice["token_ids"] or ()
                    finish = finish or choice.get("finish_reason")
                    if job.logprobs is not None and choice["logprobs"]:
                        logprobs += _read_logprobs(choice["logprobs"], job.logprobs)
    except (ValueError, LookupError):
        raise EngineError("vLLM sent a chunk that is cut short or has no token ids.") from None
    if finish not in (None, "stop", "length"):
        raise EngineError(f"vLLM ended the turn with {finish!r}.")
    if not logprobs:
        return Step(tokens, finish)
    echoed = len(logprobs) - len(tokens)
    return Step(tokens, finish, logprobs=logprobs[echoed:], prompt_logprobs=logprobs[:echoed])


def _without_prompt(data: bytes) -> bytes:
    """Returns chunks without the prompt's token ids, which the first repeats. An agent's take milliseconds to parse."""
    before, found, rest = data.partition(_PROMPT_IDS)
    return before + found + rest[rest.find(b"]") :] if found else data


def _read_logprobs(logprobs: dict[str, Any], count: int) -> list[TokenLogprobs]:
    """Returns each token's logprobs, with at most `count` alternatives.

    Each route has its own form for them. Both list the chosen token among the likeliest, whatever its rank.
    """
    if "content" in logprobs:
        entries = logprobs["content"]
        rows = [(e["logprob"], {top["token_id"]: top["logprob"] for top in e["top_logprobs"]}) for e in entries]
    else:
        pairs = zip(logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
        rows = [(own, {int(k.removeprefix("token_id:")): v for k, v in top.items()}) for own, top in pairs if top]
    ranked = ((own, sorted(top.items(), key=lambda entry: -entry[1])[:count]) for own, top in rows)
    return [TokenLogprobs(own, tuple(entry for entry in top if entry[1] > _MASKED)) for own, top in ranked]
