"""What a vLLM is sent for a prompt and for a template. `tests/real/test_tasks.py` compares a real one's results."""

import asyncio
from base64 import b64encode

from aiohttp import web
from aiohttp.test_utils import TestServer

from gateway.engines.base import Batch
from gateway.engines.vllm.connection import connect
from gateway.engines.vllm.pooling import VllmPooler

REPLIES = {
    "/v1/models": [{"id": "m", "max_model_len": 64}],
    "/v1/embeddings": [{"index": 0, "embedding": b64encode(bytes(8)).decode()}],
    "/classify": [{"index": 1, "probs": [0.25]}, {"index": 0, "probs": [0.5]}],
}


async def pool(batch):
    """Returns the path and the input that vLLM gets, and the engine's result."""
    got = []

    async def answer(request):
        if request.method == "POST":
            got.extend([request.path, (await request.json())["input"]])
        return web.json_response({"data": REPLIES[request.path]})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server, connect("m", None, str(server.make_url("/"))) as connection:
        (values,) = [values async for values in VllmPooler(connection, batch.query is not None, None).generate(batch)]
    return *got, values.tolist()


def test_a_prompt_goes_before_each_text():
    assert asyncio.run(pool(Batch(["cat"], prompt="query: "))) == ("/v1/embeddings", ["query: cat"], [[0, 0]])


def test_pairs_that_a_template_laid_out_are_scored_as_token_ids():
    assert asyncio.run(pool(Batch([[1, 2], [3]], "cat"))) == ("/classify", [[1, 2], [3]], [0.5, 0.25])
