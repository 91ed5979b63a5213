"""A scripted gateway whose chat model, embedder and reranker several keys share."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from unittest.mock import patch

import numpy

from tests.support.faults import keys
from tests.support.models import EMBEDDER, RERANKER
from tests.support.scripted import serving

QUEUE, DAY = 16, 10**9
METERED = {"tokens_per_day": DAY, "requests_per_minute": 10**6, "max_concurrent": 12}
KEYS = keys(flood={}, person={}, third={}, two={"max_concurrent": 2}, steady=METERED, doomed=METERED, paused=METERED)


class Pooling:
    """An embedder and a reranker that take a moment."""

    context_length, supports_images = 512, False

    async def generate(self, batch):
        await asyncio.sleep(0.005)
        yield numpy.ones(len(batch.inputs) if batch.query else (len(batch.inputs), 4), numpy.float32)

    async def healthy(self):
        return True


@contextmanager
def gateway(**settings):
    @asynccontextmanager
    async def start_pooling(*_):
        yield Pooling()

    others = [{"name": EMBEDDER, "task": "embed"}, {"name": RERANKER, "task": "rerank"}]
    with (
        patch("gateway.service.models.engines.start_pooling", start_pooling),
        serving({"keys": KEYS, "limits": {"queue": QUEUE}, **settings}, others=others) as server,
    ):
        server.redis = None
        yield server
