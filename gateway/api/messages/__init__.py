"""Anthropic's Messages API."""

from fastapi import APIRouter, Request, Response

from gateway.api import wire
from gateway.api.messages.request import MessagesRequest
from gateway.api.messages.response import MessagesEncoder
from gateway.api.reply import Reply
from gateway.service import Exchange

router = APIRouter()


@router.post("/v1/messages")
async def create(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(MessagesRequest, exchange.body)
    return Reply(exchange, body.model, body.neutral(), MessagesEncoder(), body.stream)


@router.post("/v1/messages/count_tokens")
async def count_tokens(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(MessagesRequest, exchange.body)
    tokens = await exchange.admit(body.model).planner.count(exchange.caller.restrict(body.neutral()))
    return wire.json_response({"input_tokens": tokens})
