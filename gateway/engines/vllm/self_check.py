"""Checks at start-up that a vLLM can keep the promise. None of these faults shows as an error later."""

import logging
import secrets
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import aiohttp
import PIL.Image

from gateway.engines.base import Job, ModelSpec
from gateway.engines.drafting import OFF, ON
from gateway.engines.vllm.client import VllmEngine
from gateway.engines.vllm.connection import Connection
from gateway.engines.vllm.options import STRUCTURED_OUTPUTS
from gateway.engines.vllm.plugin.surecall_vllm import DRAFTING, OBSTACLE, PATCHED
from gateway.errors import EngineError, StartupError, Unsupported
from gateway.types import DecodedImage, Sampling
from grammars import lark
from grammars.vocabulary import Vocabulary

log = logging.getLogger(__name__)

SAMPLE_TEXT = 'Grüße, 世界! {"total": 12345.67}\n\n\tdef f(x): return x_1  # ok'


@dataclass(frozen=True)
class Sample:
    """A test input: a prompt that holds `SAMPLE_TEXT`, the gateway's ids for it, and the start of a call."""

    prompt: str
    ids: list[int]
    call_start: str


async def checked_engine(connection: Connection, spec: ModelSpec, sample: Sample) -> VllmEngine:
    """Returns an engine for `connection`, or raises `StartupError` if its tokenizer, grammars or adapters are wrong."""
    if missing := [name for name in spec.adapters if name not in connection.names]:
        raise StartupError(f"vLLM lacks an adapter; start it with `--enable-lora --lora-modules {missing[0]}=FOLDER`")
    engine = VllmEngine(connection, spec.vocabulary.ends)
    body = {"prompt": sample.prompt, "max_tokens": 1}
    prompt_ids = {"add_special_tokens": False, "return_token_ids": True}
    async with connection.post("v1/completions", body | prompt_ids) as sent:
        reply = await sent.json()
    if reply["choices"][0].get("prompt_token_ids") != sample.ids:
        raise StartupError(
            "vLLM tokenizes text differently from this model's tokenizer. Check that it serves the same "
            "model and revision, with `--tokenizer-mode hf` and no other `--tokenizer`"
        )
    engine.drafting.state = await _drafting_state(connection, reply.get("system_fingerprint") or "", body)
    engine.drafts = engine.drafting.state == ON
    await _check_grammar(engine, spec.vocabulary, sample)
    engine.supports_images = await _supports_images(engine, spec, sample)
    await engine.cache_size.read()
    return engine


async def _check_grammar(engine: VllmEngine, vocabulary: Vocabulary, sample: Sample) -> None:
    head = sample.call_start + secrets.token_hex(3)
    # xgrammar reads plain Lark too, but not the intersections that real grammars hold.
    expected, rules = head + "y", {"LAST": "/[xy]/ & /[yz]/"}
    grammar = lark.program(f"{vocabulary.lark(head)} LAST {lark.tokens(vocabulary.ends)}?", rules)
    job = Job(prompt=sample.ids, grammar=grammar, max_tokens=len(expected) + 1, sampling=Sampling(temperature=0))
    try:
        written = [id_ async for step in engine.generate(job) for id_ in step.tokens if id_ not in vocabulary.ends]
        problem = "" if vocabulary.decode(written) == vocabulary.spell(expected) else "It ignored a test grammar."
    except EngineError as error:
        problem = str(error)
    if problem:
        raise StartupError(
            f"vLLM does not obey grammars. {problem} Start it with `surecall vllm`, which gives it "
            f"`--structured-outputs-config '{STRUCTURED_OUTPUTS}' --tokenizer-mode hf`"
        )


async def _drafting_state(connection: Connection, fingerprint: str, body: dict[str, Any]) -> str:
    """Returns whether vLLM drafts with our plug-in or why not, and raises if it speculates without the plug-in."""
    if fingerprint.endswith(DRAFTING):
        log.info("The vLLM of %s has Surecall's plug-in, and drafts calls from their schemas", connection.served)
        return ON
    if fingerprint.endswith(PATCHED):
        state = fingerprint.removesuffix(PATCHED).partition(OBSTACLE)[2] or OFF
        log.info("The vLLM of %s has Surecall's plug-in, and does not draft calls: %s", connection.served, state)
        return state
    if await _speculates(connection, body):
        raise StartupError(
            "vLLM speculates without Surecall's plug-in, so its masks can change what the model writes. "
            "Start it with `surecall vllm`, which takes the same options, or turn its speculation off"
        )
    log.warning(
        "The vLLM of %s lacks Surecall's plug-in: it drafts no calls, and must not speculate. "
        "`surecall vllm` starts one that has it",
        connection.served,
    )
    return "no_plugin"


async def _speculates(connection: Connection, body: dict[str, Any]) -> bool:
    """Returns whether vLLM speculates. Its metrics tell. A router hides those, but 0.32 then refuses `min_p`."""
    with suppress(aiohttp.ClientError):
        async with connection.session.get("metrics") as response:
            if b"vllm:spec_decode_num_drafts" in await response.read():
                return True
    try:
        async with connection.post("v1/completions", body | {"min_p": 0.5}):
            return False
    except (EngineError, Unsupported) as error:
        return "speculative" in str(error)


async def _supports_images(engine: VllmEngine, spec: ModelSpec, sample: Sample) -> bool:
    if spec.vision is None:
        return False
    PIL.Image.new("RGB", (256, 64)).save(file := BytesIO(), "PNG")
    prompt = spec.vocabulary.encode(spec.vision.markup) + sample.ids
    image = DecodedImage(data=file.getvalue(), media_type="image/png", width=256, height=64)
    job = Job(prompt=prompt, grammar=None, max_tokens=1, sampling=Sampling(), images=[image])
    try:
        async for _ in engine.generate(job):
            pass
    except EngineError as error:
        log.warning("The vLLM of %s takes no images. `surecall vllm` starts one that does. %s", spec.source.name, error)
        return False
    return True
