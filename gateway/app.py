"""The HTTP application."""

import time
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from gateway.api import chat
from gateway.api.errors import openai_error
from gateway.api.reply import json_response
from gateway.errors import GatewayError
from gateway.model import Models


def create_app(models: Models) -> FastAPI:
    app = FastAPI(title="Surecall", openapi_url=None)
    app.state.models = models
    app.include_router(chat.router)
    created = int(time.time())

    def card(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": created, "owned_by": "surecall"}

    @app.get("/v1/models")
    async def list_models() -> Response:
        return json_response({"object": "list", "data": [card(config.name) for config in models.configs]})

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Response:
        return json_response(card(models.resolve(name).name))

    @app.get("/health")
    async def health() -> Response:
        states = await models.health()
        ready = all(state == "ready" for state in states.values())
        return json_response({"ready": ready, "models": states}, 200 if ready else 503)

    for kind in (GatewayError, HTTPException, Exception):
        app.add_exception_handler(kind, _error_response)
    return app


async def _error_response(http: Request, raised: Exception) -> Response:
    if isinstance(raised, GatewayError):
        error = raised
    elif isinstance(raised, HTTPException):
        error = GatewayError(f"{raised.detail}: {http.method} {http.url.path}")
        error.status, error.code = raised.status_code, "unknown_url"
    else:
        error = GatewayError("The gateway failed; its log has the cause.")
    return json_response(openai_error(error), error.status)
