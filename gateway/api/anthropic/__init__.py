"""Anthropic's Messages API."""

import json
import re
from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import wire
from gateway.api.anthropic.request import MessagesRequest
from gateway.api.anthropic.response import MessagesEncoder, error_body, model_card
from gateway.api.base import Api, KeyHeader
from gateway.api.replying.chat_response import ChatResponse
from gateway.service.context import RequestContext

router = APIRouter()


@router.post("/v1/messages")
async def create(http: Request) -> Response:
    context: RequestContext = http.scope["context"]
    body = await wire.read(MessagesRequest, context.body)
    return ChatResponse(
        context, body.model, await wire.offload_if_large(context.body, body.to_request), MessagesEncoder(), body.stream
    )


@router.post("/v1/messages/count_tokens")
async def count_tokens(http: Request) -> Response:
    context: RequestContext = http.scope["context"]
    body = await wire.read(MessagesRequest, context.body)
    request = await wire.offload_if_large(context.body, body.to_request)
    return wire.json_response({"input_tokens": await context.count(body.model, request)})


def _recognises(data: dict[str, Any]) -> bool:
    own_field = "system" in data or re.search(r'"(input_schema|tool_use_id)"', json.dumps(data))
    return "messages" in data and bool(own_field)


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
    recognises=_recognises,
    translate=_translate,
)
