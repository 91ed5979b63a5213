"""Anthropic's Messages API."""

from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import wire
from gateway.api.anthropic.recognition import recognises
from gateway.api.anthropic.reply_types import InputTokens
from gateway.api.anthropic.request import MessagesRequest
from gateway.api.anthropic.response import MessagesEncoder, error_body, model_card
from gateway.api.base import Api, KeyHeader, context_of, read_body
from gateway.api.replying.chat_response import ChatResponse
from gateway.api.replying.event_response import while_wanted

router = APIRouter()


@router.post("/v1/messages")
async def create(http: Request) -> Response:
    context = context_of(http)
    body = await read_body(MessagesRequest, context)
    request = await wire.offload_if_large(context.body, body.to_request)
    return ChatResponse(context, body.model, request, MessagesEncoder(), body.stream)


@router.post("/v1/messages/count_tokens")
async def count_tokens(http: Request) -> Response:
    context = context_of(http)
    body = await read_body(MessagesRequest, context)
    request = await wire.offload_if_large(context.body, body.to_request)
    count = await while_wanted(http, context.count_tokens(body.model, request))
    return wire.json_response(InputTokens(input_tokens=count))


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(MessagesRequest, data)
    return body.model, body.to_request()


API = Api(
    name="messages",
    router=router,
    path="/v1/messages",
    own_header="anthropic-version",
    key_header=KeyHeader("x-api-key"),
    error_body=error_body,
    model_card=model_card,
    recognises=recognises,
    translate=_translate,
)
