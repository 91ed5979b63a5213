"""OpenAI's Embeddings API, and the Rerank API that Cohere, Jina and vLLM share."""

import asyncio
import secrets
from base64 import b64encode
from dataclasses import replace

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from gateway.api import openai_types, wire
from gateway.api.base import Api
from gateway.api.notes import HEADER_PREFIX
from gateway.api.pooling.request import EmbeddingRequest, PoolingRequest, RerankRequest
from gateway.api.sending import while_wanted
from gateway.engines.base import Batch, Pooled
from gateway.errors import InvalidRequest
from gateway.service.exchange import Exchange
from gateway.service.loading import Served
from gateway.turn.pooling import Outcome, shortened
from gateway.types import End, Usage

router = APIRouter()
_LIGHT_VALUES = 20_000


@router.post("/v1/embeddings")
async def embed(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(EmbeddingRequest, exchange.body)
    served, batch = await exchange.admit(body.model, "embed"), body.batch()
    if isinstance(batch.inputs[0], list) and not served.config.allow_token_ids:
        raise InvalidRequest(
            "input: these are token ids, and those of another tokenizer would give wrong vectors. Send text. "
            "In LangChain, set `check_embedding_ctx_length=False`. The operator can set `allow_token_ids`.",
            "input",
        )
    outcome = await _pool(http, served, body, batch, "input")
    vectors = shortened(outcome.values, body.dimensions) if body.dimensions else outcome.values
    arguments = vectors, body.encoding_format == "base64"
    data = _vectors(*arguments) if vectors.size < _LIGHT_VALUES else await asyncio.to_thread(_vectors, *arguments)
    head = to_json({"object": "list", "model": exchange.model, "usage": _usage(outcome)})
    return Response(b'%b,"data":[%b]}' % (head[:-1], data), media_type="application/json")


@router.post("/v1/rerank")
@router.post("/v2/rerank")
async def rerank(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(RerankRequest, exchange.body)
    served, batch = await exchange.admit(body.model, "rerank"), body.batch()
    outcome = await _pool(http, served, body, batch, "documents")
    ranked = sorted(enumerate(outcome.values.tolist()), key=lambda entry: -entry[1])[: body.top_n or None]
    results = [
        {"index": index, "relevance_score": score}
        | ({"document": {"text": batch.inputs[index]}} if body.return_documents else {})
        for index, score in ranked
    ]
    reply = {"id": f"rerank-{secrets.token_hex(12)}", "model": exchange.model, "results": results}
    return wire.json_response(reply | {"usage": _usage(outcome)})


async def _pool(http: Request, served: Served, body: PoolingRequest, batch: Batch, param: str) -> Outcome:
    exchange: Exchange = http.scope["exchange"]
    assert served.pooler
    truncates = body.truncates(served.context_length)
    outcome = await while_wanted(
        http, served.pooler.pool(replace(batch, client=exchange.caller.identity), truncates, param)
    )
    if outcome.truncated:
        exchange.headers[f"{HEADER_PREFIX}omitted"] = f"truncated={outcome.truncated}"
    exchange.spending.append([usage := Usage(outcome.tokens)])
    await exchange.record(End("stop", usage))
    return outcome


def _vectors(vectors: Pooled, as_base64: bool) -> bytes:
    """One at a time, so that a thread which writes many lets others run."""
    written = (
        b64encode(vector.astype("<f4").tobytes()).decode() if as_base64 else vector.tolist() for vector in vectors
    )
    return b",".join(to_json({"object": "embedding", "index": n, "embedding": one}) for n, one in enumerate(written))


def _usage(outcome: Outcome) -> dict[str, int]:
    return {"prompt_tokens": outcome.tokens, "total_tokens": outcome.tokens}


API = Api(
    name="pooling",
    router=router,
    path="/v[12]/(embeddings|rerank)",
    key_header=openai_types.KEY_HEADER,
    error_body=openai_types.error_body,
    model_card=openai_types.model_card,
)
