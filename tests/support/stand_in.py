"""A program that takes `vllm serve`'s place where a test needs an engine to misbehave.

It writes what the grammar forces, and otherwise follows a word in the last user message.
"""

import argparse
import asyncio
import subprocess
import sys

from aiohttp import web

from gateway.engines.vllm.plugin.surecall_vllm import DRAFTING
from scripts.benchmarks.replay import Replay, chunk

CALL = '<tool_call>\n{"name": "set_fan", "arguments": {"speed": 2}}\n</tool_call>'


class StandIn(Replay):
    def __init__(self, options):
        super().__init__(options.model)
        self.options = options
        self.last, self.traceparent, self.running = None, None, 0
        self.replicas = "all"

    async def completions(self, request):
        body = self.last = await request.json()
        self.traceparent = request.headers.get("traceparent")
        if self.replicas == "none":
            return web.Response(status=503, text="No available workers")
        if isinstance(body["prompt"], str):
            if "min_p" in body and self.options.fault == "speculation behind a router":
                return web.json_response({"error": {"message": "not with speculative decoding"}}, status=400)
            ids = self.tokenizer.encode(body["prompt"]).ids[self.options.fault == "tokenizer" :]
            fingerprint = "vllm-0.32.0" + ("" if self.options.fault else DRAFTING)
            return web.json_response({"choices": [{"prompt_token_ids": ids}], "system_fingerprint": fingerprint})
        if body["min_p"]:
            return web.json_response({"error": {"message": "min_p is not supported with speculation"}}, status=400)
        said = self.tokenizer.decode(body["prompt"][-40:])
        probing = "return x_1" in said and self.options.fault != "grammar"
        text = CALL if "CALL" in said else "one two three " * (2000 if "ENDLESS" in said else 1)
        ids = self.forced(body["structured_outputs"]["grammar"]) if probing else self.tokenizer.encode(text).ids
        response = web.StreamResponse()
        await response.prepare(request)

        self.running += 1
        try:
            for id_ in ids:
                await response.write(chunk([id_]))
                await asyncio.sleep(0.01 if "ENDLESS" in said or "SLOW" in said else 0)
            if "LINGER" in said:
                await asyncio.sleep(1)
            if "HANG" in said:
                await asyncio.Event().wait()
            elif "ERROR" in said:
                print("ERROR private words RuntimeError: private words", flush=True)
                await response.write(b'data: {"error": {"message": "EngineCore died"}}\n\ndata: [DONE]\n\n')
            elif "VANISH" in said:
                request.transport.abort()
            elif "TRUNCATE" not in said:
                await response.write(chunk([self.eos], "abort" if "ABORT" in said else "stop"))
        finally:
            self.running -= 1
        return response

    async def status(self, request):
        if request.path == "/metrics" and self.options.fault == "speculation":
            return web.Response(text="vllm:spec_decode_num_drafts_total 0.0")
        self.replicas = request.query.get("replicas", self.replicas)
        if request.path == "/health" and self.replicas != "all":  # as vllm-router answers
            return web.Response(status=503)
        state = {"last": self.last, "running": self.running, "traceparent": self.traceparent}
        return web.json_response({"data": [{"id": self.options.model, "max_model_len": 8192}], **state})


def main():
    parser = argparse.ArgumentParser()
    for name in ("verb", "model", "--uds", "--port", "--fault"):
        parser.add_argument(name)
    options, _ = parser.parse_known_args()
    print("Loading weights: 50%", flush=True)
    if options.fault == "start":
        sys.exit("ValueError: No available memory for the cache blocks")
    if options.uds:  # a worker that ignores polite signals
        stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(300)"
        subprocess.Popen([sys.executable, "-c", stubborn])
    where = {"path": options.uds} if options.uds else {"host": "127.0.0.1", "port": int(options.port)}
    StandIn(options).serve(**where)


if __name__ == "__main__":
    main()
