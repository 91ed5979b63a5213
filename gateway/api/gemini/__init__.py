"""Google's Gemini API."""

from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import wire
from gateway.api.base import Api, KeyHeader
from gateway.api.gemini.request import CountRequest, GeminiRequest
from gateway.api.gemini.response import GeminiEncoder, error_body, model_card
from gateway.api.reply import Reply
from gateway.service.exchange import Exchange

router = APIRouter()


@router.post("/v1beta/models/{model:path}:generateContent")
@router.post("/v1/models/{model:path}:generateContent")
async def generate(http: Request, model: str) -> Response:
    return await _reply(http, model, stream=False)


@router.post("/v1beta/models/{model:path}:streamGenerateContent")
@router.post("/v1/models/{model:path}:streamGenerateContent")
async def stream_generate(http: Request, model: str) -> Response:
    return await _reply(http, model, stream=True)


async def _reply(http: Request, model: str, stream: bool) -> Reply:
    exchange: Exchange = http.scope["exchange"]
    body, sse = await wire.read(GeminiRequest, exchange.body), http.query_params.get("alt") == "sse"
    count = body.generation_config.candidate_count
    request = await wire.aside(exchange.body, body.neutral, model)
    reply = Reply(exchange, model, request, GeminiEncoder(count, stream, sse), stream, count)
    if not sse:
        reply.stream_type = "application/json"
    return reply


@router.post("/v1beta/models/{model:path}:countTokens")
@router.post("/v1/models/{model:path}:countTokens")
async def count_tokens(http: Request, model: str) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(CountRequest, exchange.body)
    request = await wire.aside(exchange.body, body.neutral, model)
    return wire.json_response({"totalTokens": await exchange.count(model, request)})


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(GeminiRequest, data)
    model = str(body.extra.get("model", "")).removeprefix("models/")
    return model, body.neutral(model)


API = Api(
    name="gemini",
    router=router,
    path=r"/v1beta/|/v1/models/.*:(generateContent|streamGenerateContent|countTokens)\Z",
    own_header="x-goog-api-key",
    key_header=KeyHeader("x-goog-api-key", query="key"),
    error_body=error_body,
    model_card=model_card,
    model_list=lambda cards: {"models": cards},
    recognises=lambda data: "contents" in data,
    translate=_translate,
)
