"""An engine with vLLM's API and no model: it answers at once with recorded tokens.

The last user message says which: `TEXT n` for n words, `CALL n` for a call with an argument of n words.
`PACED n` is text too, but comes a token at a time, as from a model.
"""

import argparse
import asyncio
import json
import re
from functools import lru_cache
from typing import Any

import numpy
from aiohttp import web
from huggingface_hub import hf_hub_download
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

from gateway.engines.vllm.plugin.surecall_vllm import DRAFTING

PACE = 0.02


class Replay:
    """For Granite's tokenizer and call format."""

    def __init__(self, model: str, batch: int = 10_000) -> None:
        self.model = model
        self._batch = asyncio.Semaphore(batch)
        self.tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        (self.eos,) = self.tokenizer.encode("<|end_of_text|>").ids
        self._grammars = LLTokenizer(self.tokenizer.to_str(), eos_token=self.eos)
        self._recorded = lru_cache(self._record)

    def forced(self, grammar: str) -> list[int]:
        """What a grammar of one text allows, as the gateway's start-up proof asks."""
        matcher, ids = LLMatcher(self._grammars, grammar), []
        while not matcher.is_accepting():
            ids.append(int(numpy.frombuffer(matcher.compute_logit_bias(), numpy.uint8).argmax()))
            matcher.consume_token(ids[-1])
        return ids

    async def completions(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        if isinstance(body["prompt"], str):
            choice = {"prompt_token_ids": self.tokenizer.encode(body["prompt"]).ids}
            return web.json_response({"choices": [choice], "system_fingerprint": DRAFTING})
        wanted = re.search(r"(TEXT|CALL|PACED) (\d+)", self.tokenizer.decode(body["prompt"][-16:]))
        if not wanted:
            return web.Response(body=self._reply(self.forced(body["structured_outputs"]["grammar"])))
        if wanted[1] != "PACED":
            return web.Response(body=_with_prompt(self._recorded(*wanted.groups()), body["prompt"]))
        await (response := web.StreamResponse()).prepare(request)
        async with self._batch:
            for event in self._recorded(*wanted.groups()).split(b"\n\n"):
                await response.write(event + b"\n\n")
                await asyncio.sleep(PACE)
        return response

    async def status(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": self.model, "max_model_len": 1_000_000}]})

    def _record(self, kind: str, words: str) -> bytes:
        text = "word" + " word" * (int(words) - 1)
        call = f'<tool_call>\n{{"name": "tool_0", "arguments": {{"text": "{text}"}}}}\n</tool_call>'
        return self._reply(self.tokenizer.encode(call if kind == "CALL" else text).ids)

    def _reply(self, ids: list[int]) -> bytes:
        return b"".join([*(chunk([id_]) for id_ in ids), chunk([self.eos], "stop")])

    def serve(self, **where: Any) -> None:
        app = web.Application(client_max_size=2**26)
        app.add_routes([web.post("/v1/completions", self.completions), web.get("/{path:.*}", self.status)])
        app.add_routes([web.post("/v1/traces", _discard)])
        web.run_app(app, handler_cancellation=True, shutdown_timeout=0.1, backlog=1024, **where)


def _with_prompt(reply: bytes, prompt: list[int]) -> bytes:
    """Returns a reply whose first chunk repeats the prompt's token ids, as vLLM's does."""
    ids = json.dumps(prompt, separators=(",", ":"))
    return reply.replace(b'"token_ids"', f'"prompt_token_ids":{ids},"token_ids"'.encode(), 1)


async def _discard(request: web.Request) -> web.Response:
    await request.read()
    return web.Response()


def chunk(tokens: list[int], finish: str | None = None) -> bytes:
    return f"data: {json.dumps({'choices': [{'token_ids': tokens, 'finish_reason': finish}]})}\n\n".encode()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--port", type=int)
    parser.add_argument("--batch", type=int, default=10_000, help="paced replies that run at once; others queue")
    options = parser.parse_args()
    Replay(options.model, options.batch).serve(host="127.0.0.1", port=options.port)
