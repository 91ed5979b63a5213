"""OpenAI's Responses API."""

from typing import Any

from fastapi import APIRouter, Request, Response

from gateway import types
from gateway.api import exact_json, wire
from gateway.api.base import context_of
from gateway.api.openai.common import openai_api
from gateway.api.openai.responses import compaction
from gateway.api.openai.responses.items import Conversation, Item
from gateway.api.openai.responses.reply_types import Deleted
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.openai.responses.response import ResponsesEncoder
from gateway.api.replying.chat_response import ChatResponse
from gateway.api.replying.reply_types import Noted
from gateway.errors import ResponseNotFound
from gateway.service.context import RequestContext
from gateway.service.storage.responses import Stored

router = APIRouter()


@router.post("/v1/responses")
async def create(http: Request) -> Response:
    context = context_of(http)
    body, conversation, request = await _read(context)

    encoder = (compaction.CompactionEncoder if body.compacts else ResponsesEncoder)(body, request)
    asked = compaction.summary_request(request) if body.compacts else request
    reply, store = ChatResponse(context, body.model, asked, encoder, body.stream), context.service.store

    async def store_response(report: Noted) -> None:
        response = encoder.whole()
        history = compaction.kept_messages(conversation.messages) if body.compacts else conversation.messages
        after = Conversation([*history]).add([Item.model_validate(item) for item in response["output"]])
        entry = Stored(exact_json.dumps({**response, **report}), tuple(after.messages), tuple(conversation.loaded))
        if not await store.put(context.caller.identity, response["id"], entry):
            encoder.mark_unstored()

    if body.store:
        await store.check()
        reply.before_end = store_response
    return reply


@router.post("/v1/responses/compact")
async def compact(http: Request) -> Response:
    context = context_of(http)
    body, conversation, request = await _read(context)
    encoder = compaction.CompactedEncoder(body, request, conversation.messages)
    return ChatResponse(context, body.model, compaction.summary_request(request), encoder, stream=False)


async def _read(context: RequestContext) -> tuple[ResponsesRequest, Conversation, types.Request]:
    """Returns the body, its conversation with all that it refers to in the store, and its neutral request."""
    body = await wire.read(ResponsesRequest, context.body)
    conversation = Conversation()
    if body.previous_response_id:
        earlier = await _stored(context, body.previous_response_id, "previous_response_id")
        conversation = Conversation([*earlier.history], [*earlier.tools])
    items = [await _resolved(context, item) for item in await wire.offload_if_large(context.body, body.items)]
    conversation = await wire.offload_if_large(context.body, conversation.add, items)
    return body, conversation, await wire.offload_if_large(context.body, body.to_request, conversation)


@router.get("/v1/responses/{response_id}")
async def retrieve(http: Request, response_id: str) -> Response:
    stored = await _stored(context_of(http), response_id, "response_id")
    return Response(stored.body, media_type="application/json")


@router.delete("/v1/responses/{response_id}")
async def delete(http: Request, response_id: str) -> Response:
    context = context_of(http)
    await _stored(context, response_id, "response_id")
    await context.service.store.delete(context.caller.identity, response_id)
    return wire.json_response(Deleted(id=response_id, object="response", deleted=True))


async def _stored(context: RequestContext, response_id: str, param: str) -> Stored:
    if entry := await context.service.store.get(context.caller.identity, response_id):
        return entry
    raise ResponseNotFound(
        f"The response {response_id!r:.100} was not found. It has expired, was not stored, or belongs to another "
        "key, or to another gateway process that shares no state with this one. Send the whole conversation as input.",
        param,
    )


async def _resolved(context: RequestContext, item: Item) -> Item:
    """Returns `item`, or the stored item that it refers to. An output item's id holds that of its response."""
    if item.kind != "item_reference":
        return item
    response_id = "resp_" + item.id.partition("_")[2].partition("_")[0]
    for stored in exact_json.loads((await _stored(context, response_id, "input")).body)["output"]:
        if stored["id"] == item.id:
            return Item.model_validate(stored)
    raise ResponseNotFound(f"The item {item.id!r:.100} was not found.", "input")


def _recognises(data: dict[str, Any]) -> bool:
    return "messages" not in data


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(ResponsesRequest, data)
    request = body.to_request(Conversation().add(body.items()))
    return body.model, compaction.summary_request(request) if body.compacts else request


API = openai_api(name="responses", router=router, path="/v1/responses", recognises=_recognises, translate=_translate)
