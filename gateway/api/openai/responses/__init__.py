"""OpenAI's Responses API."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response

from gateway import exact_json, types
from gateway.api import wire
from gateway.api.base import context_of, read_body
from gateway.api.openai.common import openai_api
from gateway.api.openai.responses import compaction
from gateway.api.openai.responses.items import Conversation, Item
from gateway.api.openai.responses.reply_types import Deleted
from gateway.api.openai.responses.request import ResponsesRequest
from gateway.api.openai.responses.response import ResponsesEncoder
from gateway.api.replying.chat_response import ChatResponse
from gateway.api.replying.reply_types import Noted
from gateway.errors import ResponseNotFound, TooLarge
from gateway.offload import Work, offload
from gateway.service.context import RequestContext
from gateway.service.storage.responses import Stored

T = TypeVar("T")

router = APIRouter()


@router.post("/v1/responses")
async def create(http: Request) -> Response:
    context = context_of(http)
    body, conversation, request = await _read(context)

    encoder = (compaction.CompactionEncoder if body.compacts else ResponsesEncoder)(body, request)
    asked = compaction.summary_request(request) if body.compacts else request
    reply, store = ChatResponse(context, body.model, asked, encoder, body.stream), context.service.store

    def history() -> Sequence[types.Message]:
        return compaction.kept_messages(conversation.messages) if body.compacts else conversation.messages

    def without_reply() -> Stored:
        repeated = exact_json.dumps([body.instructions, body.tools])
        return Stored(repeated, tuple(history()), tuple(conversation.loaded))

    async def store_response(report: Noted) -> None:
        response = encoder.whole()
        after = Conversation([*history()]).add([Item.model_validate(item) for item in response["output"]])
        whole, output = exact_json.dumps({**response, **report}), exact_json.dumps({"output": response["output"]})
        entry = Stored(whole, tuple(after.messages), tuple(conversation.loaded), output)
        if not await store.put(context.caller.identity, response["id"], entry):
            encoder.mark_unstored()

    if body.store:
        await store.check(context.caller.identity, without_reply)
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
    body = await read_body(ResponsesRequest, context)
    conversation = Conversation()
    if previous := body.previous_response_id:
        stored = await context.service.store.get(context.caller.identity, previous)
        earlier = _found(stored, previous, "previous_response_id")
        conversation = Conversation([*earlier.history], [*earlier.tools])
    items, size = await _resolved(context, await wire.offload_if_large(context.body, body.items))
    conversation = await offload(Work.PARSE_REQUEST_BYTES, size, partial(conversation.add, items))
    return body, conversation, await offload(Work.PARSE_REQUEST_BYTES, size, partial(body.to_request, conversation))


@router.get("/v1/responses/{response_id}")
async def retrieve(http: Request, response_id: str) -> Response:
    context = context_of(http)
    body = await context.service.store.body(context.caller.identity, response_id)
    return Response(_found(body, response_id, "response_id"), media_type="application/json")


@router.delete("/v1/responses/{response_id}")
async def delete(http: Request, response_id: str) -> Response:
    context = context_of(http)
    store, owner = context.service.store, context.caller.identity
    _found(await store.output(owner, response_id), response_id, "response_id")
    await store.delete(owner, response_id)
    return wire.json_response(Deleted(id=response_id, object="response", deleted=True))


def _found(stored: T | None, response_id: str, param: str) -> T:
    """Returns what the store gave for a response, or raises if it gave nothing."""
    if stored is not None:
        return stored
    raise ResponseNotFound(
        f"The response {response_id!r:.100} was not found. It has expired, was not stored, or belongs to another "
        "key, or to another gateway process that shares no state with this one. Send the whole conversation as input.",
        param,
    )


async def _resolved(context: RequestContext, items: Sequence[Item]) -> tuple[list[Item], int]:
    """Returns `items` with the stored item for each reference, and the bytes that the request then has."""
    known: dict[str, Item] = {}
    sizes: dict[str, int] = {}
    size, limit_mb = len(context.body), context.service.config.limits.body_mb
    for reference in (item for item in items if item.kind == "item_reference"):
        if reference.id not in known:
            for stored in await _output_with(context, reference.id):
                known[stored["id"]] = Item.model_validate(stored)
                sizes[stored["id"]] = len(exact_json.for_model(stored).encode())
        if reference.id not in known:
            raise ResponseNotFound(f"The item {reference.id!r:.100} was not found.", "input")
        size += sizes[reference.id]
        if size > limit_mb * 2**20:
            problem = f"is larger than this server's limit of {limit_mb} MB"
            raise TooLarge(f"With the item that each item_reference stands for, the request {problem}.", "input")
    return [known[item.id] if item.kind == "item_reference" else item for item in items], size


async def _output_with(context: RequestContext, item_id: str) -> Any:
    """Returns the output of the stored response that an item belongs to. The item's id holds that of its response."""
    response_id = "resp_" + item_id.partition("_")[2].partition("_")[0]
    output = _found(await context.service.store.output(context.caller.identity, response_id), response_id, "input")
    return exact_json.loads(output)["output"]


async def translate_with_store(context: RequestContext) -> tuple[str, types.Request]:
    """Returns the model's name and the neutral request of `context`, with all that it refers to in the store."""
    body, _, request = await _read(context)
    return body.model, compaction.summary_request(request) if body.compacts else request


def _recognises(data: dict[str, Any]) -> bool:
    return "messages" not in data


def _translate(data: Any) -> tuple[str, types.Request]:
    body = wire.validate(ResponsesRequest, data)
    request = body.to_request(Conversation().add(body.items()))
    return body.model, compaction.summary_request(request) if body.compacts else request


API = openai_api(name="responses", router=router, path="/v1/responses", recognises=_recognises, translate=_translate)
