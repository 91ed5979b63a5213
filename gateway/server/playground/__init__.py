"""The playground: its static files, and the routes that tell it what the public API does not.

The page chats through the APIs' own routes. Start reading its code at `static/main.js`.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from gateway import types
from gateway.api import APIS, as_chat, inspection, wire
from gateway.api.base import Api, context_of
from gateway.api.openai import chat, responses
from gateway.api.replying.event_response import while_wanted
from gateway.errors import InvalidRequest, UnknownUrl
from gateway.server.playground import pasted
from gateway.server.playground.overview import overview
from gateway.service.context import RequestContext

STATIC = "/playground/static/"
"""The path of the static files, which need no key."""
POLLED = "/playground/states"
"""The route that an open page asks every few seconds."""

_FOLDER = Path(__file__).parent / "static"
_FILES = {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*.*")}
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


@router.api_route(STATIC + "{name:path}", methods=["GET", "HEAD"])
async def static(name: str) -> Response:
    if (file := _FILES.get(name)) is None or file.suffix not in MEDIA_TYPES:
        raise UnknownUrl(f"The playground has no file {name!r:.100}.")
    return FileResponse(file, headers=_HEADERS, media_type=MEDIA_TYPES[file.suffix])


@router.get(POLLED)
async def states(http: Request) -> Response:
    """Returns the state of each model that the key may chat with."""
    return wire.json_response(asdict(overview(context_of(http), http.query_params.get("model", ""))))


@router.post("/playground/inspect")
async def inspect(http: Request) -> Response:
    """Returns what `surecall inspect` prints. The query's `model` is asked in place of the body's."""
    context = context_of(http)
    model, request = await _chat(http)
    return wire.json_response(asdict(await while_wanted(http, inspection.of_served(context, model, request))))


@router.post("/playground/as-chat")
async def as_chat_body(http: Request) -> Response:
    """Returns a request as the Chat Completions body that a case of `surecall eval` holds."""
    return wire.json_response(await wire.offload_if_large(context_of(http).body, as_chat.request, *await _chat(http)))


@router.post("/playground/tools")
async def tools(http: Request) -> Response:
    """Returns the tools that were pasted into the editor, and their problems."""
    context = context_of(http)
    schemas, max_tools = context.service.models.schemas, context.service.config.limits.tools
    reading = pasted.read_tools(await _decoded(context), _named_api(http), schemas, max_tools)
    return wire.json_response(asdict(await while_wanted(http, reading)))


@router.post("/playground/answer-schema")
async def answer_schema(http: Request) -> Response:
    """Returns the problems of the answer's schema that was pasted into the editor."""
    context = context_of(http)
    reading = pasted.read_answer_schema(await _decoded(context), context.service.models.schemas)
    return wire.json_response(asdict(await while_wanted(http, reading)))


async def _decoded(context: RequestContext) -> Any:
    return await wire.offload_if_large(context.body, wire.decode, context.body)


def _named_api(http: Request) -> Api | None:
    """Returns the chat API that the query's `api` names, if it has one."""
    name, apis = http.query_params.get("api"), {api.name: api for api in APIS if api.translate}
    if name and name not in apis:
        raise InvalidRequest(f"api is one of {', '.join(apis)}, not {name!r:.40}.", "api")
    return apis[name] if name else None


async def _chat(http: Request) -> tuple[str, types.Request]:
    """Returns the model's name and the neutral request, as the route of the query's `api` reads the body."""
    context, api = context_of(http), _named_api(http) or chat.API
    if api is responses.API:
        model, request = await responses.translate_with_store(context)
    else:
        data = await wire.offload_if_large(context.body, wire.decode_request, context.body)
        model, request = await wire.offload_if_large(context.body, inspection.translate, data, api)
    return http.query_params.get("model", model), request
