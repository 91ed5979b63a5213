"""vLLM, driven over its public HTTP API."""

import asyncio
import json
import logging
import os
import re
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from gateway.engines.base import Finish, Job, ModelSpec, Step
from gateway.engines.vllm.options import STRUCTURED_OUTPUTS
from gateway.engines.vllm.plugin.surecall_vllm import DRAFTING, MENDED
from gateway.engines.vllm.process import Child
from gateway.errors import EngineError, EngineUnavailable, GatewayError, StartupError, Unsupported
from gateway.types import Sampling
from grammars import lark
from grammars.drafting import hints
from grammars.vocabulary import Vocabulary

log = logging.getLogger(__name__)

ATTACH_PATIENCE = 900
"""Seconds to wait for an attached vLLM, which may be starting beside the gateway."""

_JSON = {"Content-Type": "application/json"}
_CACHED = re.compile(rb'"cached_tokens": ?(\d+)')
SAMPLE_TEXT = 'Grüße, 世界! {"total": 12345.67}\n\n\tdef f(x): return x_1  # ok'


@dataclass(frozen=True)
class Sample:
    """What a vLLM is tried on: a prompt that holds `SAMPLE_TEXT`, the gateway's ids for it, and the start of a call."""

    prompt: str
    ids: list[int]
    call_start: str


class VllmEngine:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        served: str,
        context_length: int,
        ends: frozenset[int],
        child: Child | None,
    ) -> None:
        self._child = child
        self.context_length = context_length
        self._session = session
        self._served = served
        self._ends = ends
        self._drafts = False

    async def generate(self, job: Job) -> AsyncGenerator[Step]:
        # Every sampling field is sent, or the server's own defaults would apply.
        body = job.sampling.model_dump() | {
            "model": self._served,
            "prompt": job.prompt,
            "structured_outputs": {"grammar": job.grammar},
            "max_tokens": job.max_tokens,
            "stop_token_ids": sorted(self._ends | job.stop_tokens),
            "stream_options": {"include_usage": True},
            "cache_salt": job.client or None,
            "return_token_ids": True,
            "stream": True,
        }
        if job.hints and self._drafts:
            body["vllm_xargs"] = {hints.FIELD: job.hints}
        if job.sampling.top_p == 0:  # OpenAI allows it and vLLM does not
            body |= {"top_p": 1, "temperature": 0}
        if job.sampling.seed is not None:
            body["seed"] = job.sampling.seed % 2**63
        try:
            async with self._session.post("v1/completions", data=to_json(body), headers=_JSON) as response:
                if response.status != 200:
                    raise _refusal(response.status, await response.text(errors="replace"), job.sampling)
                async for data in response.content.iter_any():
                    if not data.endswith(b"\n"):
                        data += await response.content.readline()
                    tokens, finish = _read(data, job.sampling)
                    if finish:  # the usage follows; reading to the end also keeps the connection
                        cached = _CACHED.search(data + await response.content.read())
                        yield Step(tokens, finish, int(cached[1]) if cached else None)
                    elif tokens:
                        yield Step(tokens)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise EngineUnavailable(f"The connection to vLLM failed ({type(error).__name__}).") from None

    async def healthy(self) -> bool:
        if self._child and self._child.relay.done():
            return False
        try:
            async with self._session.get("health", timeout=aiohttp.ClientTimeout(total=30)) as response:
                return response.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def prove(self, vocabulary: Vocabulary, sample: Sample) -> None:
        """Checks that vLLM has our tokenizer and obeys our grammars. Neither fault shows as an error later."""
        body = {"model": self._served, "prompt": sample.prompt, "max_tokens": 1}
        async with self._session.post(
            "v1/completions", json=body | {"add_special_tokens": False, "return_token_ids": True}
        ) as response:
            if response.status != 200:
                raise _refusal(response.status, await response.text(errors="replace"), Sampling())
            reply = await response.json()
        if reply["choices"][0].get("prompt_token_ids") != sample.ids:
            raise StartupError(
                "vLLM tokenizes text differently from this model's tokenizer. Check that it serves the same "
                "model and revision, with `--tokenizer-mode hf` and no other `--tokenizer`"
            )
        await self._check_speculation(reply.get("system_fingerprint") or "", body)
        head = sample.call_start + secrets.token_hex(3)
        # xgrammar reads plain Lark too, but not the intersections that real grammars hold.
        expected, rules = head + "y", {"LAST": "/[xy]/ & /[yz]/"}
        grammar = lark.program(f"{vocabulary.lark(head)} LAST {lark.tokens(vocabulary.ends)}?", rules)
        job = Job(sample.ids, grammar, len(expected) + 1, Sampling(temperature=0))
        try:
            written = [id_ async for step in self.generate(job) for id_ in step.tokens if id_ not in vocabulary.ends]
            problem = "" if vocabulary.decode(written) == vocabulary.spell(expected) else "It ignored a test grammar."
        except EngineError as error:
            problem = str(error)
        if problem:
            raise StartupError(
                f"vLLM does not obey grammars. {problem} Start it with `surecall vllm`, which gives it "
                f"`--structured-outputs-config '{STRUCTURED_OUTPUTS}' --tokenizer-mode hf`"
            )

    async def _check_speculation(self, fingerprint: str, body: dict[str, Any]) -> None:
        self._drafts = fingerprint.endswith(DRAFTING)
        if self._drafts:
            log.info("The vLLM of %s has Surecall's plug-in, and drafts calls from their schemas", self._served)
        elif fingerprint.endswith(MENDED):
            log.info("The vLLM of %s has Surecall's plug-in, and does not draft calls", self._served)
        elif await self._speculates(body):
            raise StartupError(
                "vLLM speculates without Surecall's plug-in, so its masks can change what the model writes. "
                "Start it with `surecall vllm`, which takes the same options, or turn its speculation off"
            )
        else:
            log.warning(
                "The vLLM of %s lacks Surecall's plug-in: it drafts no calls, and must not speculate. "
                "`surecall vllm` starts one that has it",
                self._served,
            )

    async def _speculates(self, body: dict[str, Any]) -> bool:
        """vLLM's metrics tell. A router hides those, but 0.32 also refuses `min_p` while it speculates."""
        async with self._session.get("metrics") as response:
            if b"vllm:spec_decode_num_drafts" in await response.read():
                return True
        async with self._session.post("v1/completions", json=body | {"min_p": 0.5}) as response:
            return response.status != 200 and b"speculative" in await response.read()


def _read(data: bytes, sampling: Sampling) -> tuple[list[int], Finish | None]:
    """All the lines that have arrived make one step, so that a gateway that falls behind catches up."""
    tokens: list[int] = []
    finish = None
    try:
        for line in data.splitlines():
            if line.startswith(b"data: {"):
                if "error" in (chunk := from_json(line[6:])):
                    raise _refusal(500, line[6:].decode(), sampling)
                for choice in chunk["choices"]:
                    tokens += choice["token_ids"] or ()
                    finish = finish or choice.get("finish_reason")
    except (ValueError, LookupError):
        raise EngineError("vLLM sent a chunk that is cut short or has no token ids.") from None
    if finish not in (None, "stop", "length"):
        raise EngineError(f"vLLM ended the turn with {finish!r}.")
    return tokens, finish


def _refusal(status: int, body: str, sampling: Sampling) -> GatewayError:
    try:
        message = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        message = body
    message = message.partition("\n")[0][:300]
    for name in ("min_p", "logit_bias"):
        if getattr(sampling, name) and name in message:
            return Unsupported(f"vLLM refused {name}: {message}", name)
    return (EngineUnavailable if status in (429, 503) else EngineError)(f"vLLM failed with status {status}: {message}")


@asynccontextmanager
async def connect(spec: ModelSpec, sample: Sample, server: Child | str) -> AsyncIterator[VllmEngine]:
    """Waits for `server`, our own child or a URL, and proves that it can keep the promise."""
    child = server if isinstance(server, Child) else None
    pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": 2}  # vLLM closes an idle connection after 5 s
    key = os.environ.get("VLLM_API_KEY")
    async with aiohttp.ClientSession(
        "http://localhost/" if child else str(server).rstrip("/").removesuffix("/v1") + "/",
        connector=aiohttp.UnixConnector(str(child.socket), **pool) if child else aiohttp.TCPConnector(**pool),
        headers={"Authorization": f"Bearer {key}"} if key else None,
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        read_bufsize=2**24,  # the first line of a reply repeats the prompt's token ids
    ) as session:
        cards = await _wait_for_models(session, spec, child)
        matching = [card for card in cards if spec.name in (card["id"], card.get("root"))]
        if not matching and len(cards) != 1:
            raise StartupError(f"vLLM serves {[card['id'] for card in cards]}; set `--served-model-name {spec.name}`")
        card = (matching or cards)[0]
        if not (context := card.get("max_model_len") or spec.context_length):
            raise StartupError("the server does not report its context length; set `context_length`")
        engine = VllmEngine(session, card["id"], context, spec.vocabulary.ends, child)
        try:
            await engine.prove(spec.vocabulary, sample)
        except aiohttp.ClientError as error:
            raise StartupError(f"vLLM failed its first request: {error}") from None
        if child:
            child.ready = True
        yield engine


async def _wait_for_models(
    session: aiohttp.ClientSession, spec: ModelSpec, child: Child | None
) -> list[dict[str, Any]]:
    deadline, told = time.monotonic() + ATTACH_PATIENCE, False
    while True:
        try:
            async with session.get("v1/models", timeout=aiohttp.ClientTimeout(total=10)) as response:
                if response.status in (401, 403):
                    raise StartupError("vLLM wants an API key; set VLLM_API_KEY to it")
                if response.status < 500:
                    return list((await response.json())["data"])
                cause = f"status {response.status}"
        except (aiohttp.ContentTypeError, KeyError, TypeError):
            raise StartupError("the server at `url` is not vLLM: it has no /v1/models") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "timed out"
        if child:
            child.check()
        elif time.monotonic() > deadline:
            raise StartupError(f"no vLLM answers at `url`: {cause}")
        elif not told:
            log.warning("Waiting up to %d s for the vLLM of %s: %s", ATTACH_PATIENCE, spec.name, cause)
            told = True
        await asyncio.sleep(0.5)
