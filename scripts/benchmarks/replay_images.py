"""The engine with no model, in the place of SmolVLM. It ends each reply to an image at once."""

import argparse
from typing import Any

from aiohttp import web
from huggingface_hub import hf_hub_download
from llguidance import LLTokenizer
from tokenizers import Tokenizer

from scripts.benchmarks.overhead import MODEL
from scripts.benchmarks.replay import Replay, chunk

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


class VisionReplay(Replay):
    """A `Replay` with SmolVLM's tokenizer, and vLLM's route for images."""

    def __init__(self) -> None:
        super().__init__(MODEL)
        self.model = VISION_MODEL
        self.tokenizer = Tokenizer.from_file(hf_hub_download(VISION_MODEL, "tokenizer.json"))
        (self.eos,) = self.tokenizer.encode("<end_of_utterance>").ids
        self._grammars = LLTokenizer(self.tokenizer.to_str(), eos_token=self.eos)

    async def generate(self, request: web.Request) -> web.Response:
        await request.read()
        return web.Response(body=chunk(self.tokenizer.encode("Red.").ids) + chunk([self.eos], "stop"))

    def serve(self, **where: Any) -> None:
        app = web.Application(client_max_size=2**26)
        app.add_routes([web.post("/v1/completions", self.completions), web.get("/{path:.*}", self.status)])
        app.add_routes([web.post("/inference/v1/generate", self.generate)])
        web.run_app(app, shutdown_timeout=0.1, **where)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    VisionReplay().serve(host="127.0.0.1", port=parser.parse_args().port)
