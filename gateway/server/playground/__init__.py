"""The playground: its static files, and the routes that tell it what the public API does not.

The page chats through `/v1/chat/completions`. Start reading its code at `static/main.js`.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from gateway.api import inspection, wire
from gateway.api.base import context_of
from gateway.api.openai import chat
from gateway.api.replying.event_response import while_wanted
from gateway.errors import UnknownUrl
from gateway.server.playground import pasted
from gateway.service.context import RequestContext

STATIC = "/playground/static/"
"""The path of the static files, which need no key."""

_FILES = {file.name: file for file in (Path(__file__).parent / "static").iterdir()}
# Not from `mimetypes`, which follows the machine's settings: a browser refuses a module of the wrong type.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # so that no module of an older version stays in use
}

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> Response:
    return await static("index.html")


@router.api_route(STATIC + "{name}", methods=["GET", "HEAD"])
async def static(name: str) -> Response:
    if (file := _FILES.get(name)) is None or file.suffix not in MEDIA_TYPES:
        raise UnknownUrl(f"The playground has no file {name!r:.100}.")
    return FileResponse(file, headers=_HEADERS, media_type=MEDIA_TYPES[file.suffix])


@router.get("/playground/states")
async def states(http: Request) -> Response:
    """Returns the state of each model that the key may use, as `/health` has them but by name."""
    context = context_of(http)
    every = context.service.models.states()
    return wire.json_response({name: state for name, state in every.items() if context.caller.may_use(name)})


@router.post("/playground/inspect")
async def inspect(http: Request) -> Response:
    """Returns what `surecall inspect` prints, for a Chat Completions body."""
    context = context_of(http)
    data = await wire.offload_if_large(context.body, wire.decode_request, context.body)
    model, request = await wire.offload_if_large(context.body, inspection.translate, data, chat.API)
    return wire.json_response(asdict(await while_wanted(http, inspection.of_served(context, model, request))))


@router.post("/playground/tools")
async def tools(http: Request) -> Response:
    """Returns the tools that were pasted into the editor, and their problems."""
    context = context_of(http)
    service = context.service
    reading = pasted.read_tools(await _decoded(context), service.models.schemas, service.config.limits.tools)
    return wire.json_response(asdict(await while_wanted(http, reading)))


@router.post("/playground/answer-schema")
async def answer_schema(http: Request) -> Response:
    """Returns the problems of the answer's schema that was pasted into the editor."""
    context = context_of(http)
    reading = pasted.read_answer_schema(await _decoded(context), context.service.models.schemas)
    return wire.json_response(asdict(await while_wanted(http, reading)))


async def _decoded(context: RequestContext) -> Any:
    return await wire.offload_if_large(context.body, wire.decode, context.body)
