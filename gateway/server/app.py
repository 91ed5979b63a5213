"""The HTTP application."""

from typing import NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gateway.api import APIS, notes
from gateway.errors import NotAllowed, UnknownUrl
from gateway.server import status
from gateway.server.gate import Gate
from gateway.service.shared import Service


def create_app(service: Service) -> ASGIApp:
    app = FastAPI(title="Surecall", openapi_url=None, redirect_slashes=False)
    app.state.service = service
    for api in APIS:
        app.include_router(api.router)
    app.include_router(status.router)
    app.add_exception_handler(HTTPException, _no_route)
    app.add_middleware(Gate, service=service)
    if origins := service.config.cors_origins:
        exposed = ["x-request-id", "request-id", "retry-after", *(notes.HEADER_PREFIX + name for name in notes.NAMES)]
        app.add_middleware(CORSMiddleware, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)
    return app


async def _no_route(http: Request, raised: Exception) -> NoReturn:
    kind = NotAllowed if isinstance(raised, HTTPException) and raised.status_code == 405 else UnknownUrl
    raise kind(f"This server has no {http.method} {http.scope['path']:.200}.")
