"""Anthropic's Messages API."""

import json
import re
from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import wire
from gateway.api.base import Api, KeyHeader
from gateway.api.messages.request import MessagesRequest
from gateway.api.messages.response import MessagesEncoder, error_body, model_card
from gateway.api.reply import Reply
from gateway.service.exchange import Exchange

router = APIRouter()


@router.post("/v1/messages")
async def create(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(MessagesRequest, exchange.body)
    return Reply(exchange, body.model, await wire.aside(exchange.body, body.neutral), MessagesEncoder(), body.stream)


@router.post("/v1/messages/count_tokens")
async def count_tokens(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(MessagesRequest, exchange.body)
    request = await wire.aside(exchange.body, body.neutral)
    return wire.json_response({"input_tokens": await exchange.count(body.model, request)})


def _recognises(data: dict[str, Any]) -> bool:
    own_field = "system" in data or re.search(r'"(input_schema|tool_use_id)"', json.dumps(data))
    return "messages" in data and bool(own_field)


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(MessagesRequest, data)
    return body.model, body.neutral()


API = Api(
    name="messages",
    router=router,
    path="/v1/messages",
    own_header="anthropic-version",
    key_header=KeyHeader("x-api-key"),
    error_body=error_body,
    model_card=model_card,
    recognises=_recognises,
    translate=_translate,
)
