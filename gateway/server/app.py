"""The HTTP application."""

from functools import lru_cache
from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api import APIS
from gateway.api.replying import report
from gateway.errors import NotAllowed, UnknownUrl
from gateway.server import playground, reference, status
from gateway.server.gate import Gate
from gateway.service.access import quotas
from gateway.service.service import Service

_EXPOSED = ["x-request-id", "request-id", "retry-after", *quotas.HEADERS]
_EXPOSED += (report.HEADER_PREFIX + name for name in report.NAMES)


def create_app(service: Service) -> ASGIApp:
    """Returns the ASGI application: every route, behind CORS and the gate."""
    app = FastAPI(title="Surecall", openapi_url=None, redirect_slashes=False)
    app.state.service = service
    # Routes are tried in order, so the pages come last.
    routers = [*(api.router for api in APIS), status.router, playground.router]
    for router in (*routers, reference.router_for(routers)):
        app.include_router(router)
    app.add_exception_handler(HTTPException, _no_route)
    app.add_middleware(Gate, service=service)
    app.add_middleware(_Cors, service=service)
    return app


class _Cors:
    """Starlette's CORS middleware, rebuilt whenever a reload changes the allowed origins."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._for_origins = lru_cache(maxsize=1)(self._build)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        origins = self._service.config.cors_origins
        await (self._for_origins(*origins) if origins else self._app)(scope, receive, send)

    def _build(self, *origins: str) -> ASGIApp:
        return CORSMiddleware(self._app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED)


async def _no_route(http: Request, raised: Exception) -> NoReturn:
    kind = NotAllowed if isinstance(raised, HTTPException) and raised.status_code == 405 else UnknownUrl
    raise kind(f"This server has no {http.method} {http.scope['path']:.200}.")
