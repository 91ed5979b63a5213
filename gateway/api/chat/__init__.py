"""OpenAI's Chat Completions API."""

from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import openai_types, wire
from gateway.api.base import Api
from gateway.api.chat.request import ChatRequest
from gateway.api.chat.response import ChatEncoder
from gateway.api.reply import Reply
from gateway.service.exchange import Exchange

router = APIRouter()


@router.post("/v1/chat/completions")
async def create(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(ChatRequest, exchange.body)
    request = await wire.aside(exchange.body, body.neutral)
    return Reply(exchange, body.model, request, ChatEncoder(body, request.tools), body.stream, body.n)


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(ChatRequest, data)
    return body.model, body.neutral()


API = Api(
    name="chat",
    router=router,
    path="/v1/chat",
    key_header=openai_types.KEY_HEADER,
    error_body=openai_types.error_body,
    model_card=openai_types.model_card,
    recognises=lambda data: "messages" in data,
    translate=_translate,
)
