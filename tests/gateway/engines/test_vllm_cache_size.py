"""The size of vLLM's cache, from metrics in the form that vLLM gives them."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import ClientSession, test_utils, web

from gateway.engines.vllm import cache_size
from gateway.engines.vllm.connection import Connection

INFO = (
    'vllm:cache_config_info{block_size="32",enable_prefix_caching="True",engine="0",kv_cache_dtype_skip_layers="[]",'
    'kv_cache_size_tokens="9600",num_gpu_blocks="1200"} 1.0\n'
)
OFFLOADED = 'vllm:external_prefix_cache_queries_total{engine="0",model_name="a"} %s\n'
JOBS = 'vllm:time_to_first_token_seconds_count{engine="0",model_name="a"} %s\n'


@asynccontextmanager
async def reading(*pages):
    """Yields a size that was read from the first page. Each check gets the next one, and None is a failure."""
    left = iter(pages)

    async def metrics(request):
        return web.Response(text=page) if (page := next(left)) else web.Response(status=404)

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    async with test_utils.TestServer(app) as server, ClientSession(server.make_url("/")) as session:
        connection = Connection(session=session, child=None, served="a", context_length=1, names=frozenset())
        await (size := cache_size.CacheSize(connection)).read()
        yield size


@pytest.mark.parametrize(
    ("page", "tokens"),
    [
        (INFO + OFFLOADED % 0.0, 9600),
        (INFO + OFFLOADED % 31.0, 0),
        (INFO + INFO.replace('engine="0"', 'engine="1"'), 0),
        (INFO.replace("True", "False"), 0),
        (INFO.replace("9600", "None"), 0),
        (None, 0),
    ],
)
def test_only_a_single_prefix_cache_has_a_size(page, tokens):
    async def read():
        async with reading(page) as size:
            return size.tokens

    assert asyncio.run(read()) == tokens


@pytest.mark.parametrize(("counted", "tokens"), [(13, 9600), (1e20, 9600), (None, 9600), (8, 0)])
def test_the_size_is_dropped_once_other_replicas_are_seen_to_serve(monkeypatch, counted, tokens):
    async def check():
        async with reading(INFO + JOBS % 3, INFO + JOBS % 3, counted and INFO + JOBS % counted) as size:
            for size.jobs in (10, 20):
                await size.check()
            return size.tokens

    monkeypatch.setattr(cache_size, "_CHECK_SECONDS", 0)
    assert asyncio.run(check()) == tokens
