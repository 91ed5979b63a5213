"""OpenAI's Chat Completions API."""

from fastapi import APIRouter, Request, Response

from gateway.api import wire
from gateway.api.chat.request import ChatRequest
from gateway.api.chat.response import ChatEncoder
from gateway.api.reply import Reply
from gateway.service import Exchange

router = APIRouter()


@router.post("/v1/chat/completions")
async def create(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(ChatRequest, exchange.body)
    request = body.neutral()
    return Reply(exchange, body.model, request, ChatEncoder(body, request.tools), body.stream, body.n)
