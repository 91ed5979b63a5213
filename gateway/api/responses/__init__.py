"""OpenAI's Responses API."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import openai_types, wire
from gateway.api.base import Api
from gateway.api.reply import Reply
from gateway.api.responses import compaction
from gateway.api.responses.items import Conversation, Item
from gateway.api.responses.request import ResponsesRequest
from gateway.api.responses.response import ResponsesEncoder
from gateway.errors import ResponseNotFound
from gateway.service.exchange import Exchange
from gateway.service.store import Stored

router = APIRouter()


@router.post("/v1/responses")
async def create(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(ResponsesRequest, exchange.body)
    conversation = await _conversation(exchange, body)
    request = await wire.aside(exchange.body, body.neutral, conversation)

    encoder = (compaction.CompactionEncoder if body.compacts else ResponsesEncoder)(body, request)
    asked = compaction.asking_for_summary(request) if body.compacts else request
    reply, store = Reply(exchange, body.model, asked, encoder, body.stream), exchange.service.store

    async def keep() -> None:
        response = encoder.whole()
        history = compaction.kept(conversation.messages) if body.compacts else conversation.messages
        after = Conversation([*history]).add([Item.model_validate(item) for item in response["output"]])
        entry = Stored(json.dumps(response), tuple(after.messages), tuple(conversation.loaded))
        if not await store.put(exchange.caller.identity, response["id"], entry):
            encoder.mark_unstored()

    if body.store:
        await store.check()
        reply.before_end = keep
    return reply


@router.post("/v1/responses/compact")
async def compact(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    body = await wire.read(ResponsesRequest, exchange.body)
    conversation = await _conversation(exchange, body)
    request = await wire.aside(exchange.body, body.neutral, conversation)
    encoder = compaction.CompactedEncoder(body, request, conversation.messages)
    return Reply(exchange, body.model, compaction.asking_for_summary(request), encoder, stream=False)


async def _conversation(exchange: Exchange, body: ResponsesRequest) -> Conversation:
    conversation = Conversation()
    if body.previous_response_id:
        earlier = await _stored(exchange, body.previous_response_id, "previous_response_id")
        conversation = Conversation([*earlier.history], [*earlier.tools])
    items = [await _resolved(exchange, item) for item in await wire.aside(exchange.body, body.items)]
    return await wire.aside(exchange.body, conversation.add, items)


@router.get("/v1/responses/{response_id}")
async def retrieve(http: Request, response_id: str) -> Response:
    stored = await _stored(http.scope["exchange"], response_id, "response_id")
    return Response(stored.body, media_type="application/json")


@router.delete("/v1/responses/{response_id}")
async def delete(http: Request, response_id: str) -> Response:
    exchange: Exchange = http.scope["exchange"]
    await _stored(exchange, response_id, "response_id")
    await exchange.service.store.delete(exchange.caller.identity, response_id)
    return wire.json_response({"id": response_id, "object": "response", "deleted": True})


async def _stored(exchange: Exchange, response_id: str, param: str) -> Stored:
    if entry := await exchange.service.store.get(exchange.caller.identity, response_id):
        return entry
    raise ResponseNotFound(
        f"The response {response_id!r:.100} was not found. It has expired, was not stored, or belongs to another "
        "key, or to another gateway process that shares no state with this one. Send the whole conversation as input.",
        param,
    )


async def _resolved(exchange: Exchange, item: Item) -> Item:
    """An output item's id holds that of its response."""
    if item.kind != "item_reference":
        return item
    response_id = "resp_" + item.id.partition("_")[2].partition("_")[0]
    for stored in json.loads((await _stored(exchange, response_id, "input")).body)["output"]:
        if stored["id"] == item.id:
            return Item.model_validate(stored)
    raise ResponseNotFound(f"The item {item.id!r:.100} was not found.", "input")


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(ResponsesRequest, data)
    request = body.neutral(Conversation().add(body.items()))
    return body.model, compaction.asking_for_summary(request) if body.compacts else request


API = Api(
    name="responses",
    router=router,
    path="/v1/responses",
    key_header=openai_types.KEY_HEADER,
    error_body=openai_types.error_body,
    model_card=openai_types.model_card,
    recognises=lambda data: "messages" not in data,
    translate=_translate,
)
