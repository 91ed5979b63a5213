"""The API reference: `/openapi.json`, and the page at `/docs` that shows it."""

import asyncio
import json
from collections.abc import Sequence
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from starlette.exceptions import HTTPException

from gateway.server.playground import MEDIA_TYPES
from gateway.server.reference.document import describe

_STATIC = Path(__file__).with_name("static")
_FILES = ("page.js", "examples.js", "page.css", "swagger-ui/swagger-ui-bundle.js", "swagger-ui/swagger-ui.css")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {"content-security-policy": _POLICY, "x-content-type-options": "nosniff", "cache-control": "no-cache"}
_NEEDS_KEY = "x-surecall-needs-key"


def router_for(described: Sequence[APIRouter]) -> APIRouter:
    """Returns the router that serves the reference of the `described` routers."""
    router, building = APIRouter(include_in_schema=False), asyncio.Lock()
    document = b""

    @router.get("/openapi.json")
    async def openapi(http: Request) -> Response:
        """Returns the document. It is built on first use and in a thread, so that no start or stream waits for it."""
        nonlocal document
        async with building:
            document = document or await asyncio.to_thread(lambda: json.dumps(describe(described)).encode())
        # The page asks for the model list only once it may have it.
        needs_key = json.dumps(http.app.state.service.access.needs_key)
        return Response(document, headers={_NEEDS_KEY: needs_key}, media_type="application/json")

    router.add_api_route("/docs", _page, methods=["GET", "HEAD"])
    router.add_api_route("/docs/{name:path}", _file, methods=["GET", "HEAD"])
    return router


async def _page() -> Response:
    return FileResponse(_STATIC / "index.html", headers=_HEADERS, media_type="text/html")


async def _file(name: str) -> Response:
    if not name:
        return RedirectResponse("../docs")  # relative, so that it holds behind a proxy that adds a prefix
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_STATIC / name, headers=_HEADERS, media_type=MEDIA_TYPES[Path(name).suffix])
