"""The model list, health and metrics."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gateway.api.errors import speaks_anthropic
from gateway.api.wire import json_response
from gateway.service import Exchange, Service

router = APIRouter()
_STARTED = int(time.time())


def _card(http: Request, name: str) -> dict[str, Any]:
    if speaks_anthropic(http):
        created = datetime.fromtimestamp(_STARTED, UTC).isoformat()
        return {"id": name, "type": "model", "display_name": name, "created_at": created, "lifecycle": "active"}
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "surecall"}


@router.get("/v1/models")
async def list_models(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    cards = [_card(http, name) for name in exchange.models()]
    return json_response({"object": "list", "data": cards, "has_more": False})


@router.get("/v1/models/{name:path}")
async def get_model(http: Request, name: str) -> Response:
    return json_response(_card(http, http.scope["exchange"].resolve(name)))


@router.get("/health")
async def health(http: Request) -> Response:
    """Open to all, so it names no model."""
    states = list(http.app.state.service.models.states().values())
    ready = all(state == "ready" for state in states)
    return json_response({"ready": ready, "models": states}, 200 if ready else 503)


@router.get("/metrics")
async def metrics(http: Request) -> Response:
    service: Service = http.app.state.service
    service.metrics.tasks.set(len(asyncio.all_tasks()))
    for name, state in service.models.states().items():
        service.metrics.engine_up.labels(name).set(state == "ready")
        service.metrics.queue.labels(name).set(service.in_flight["model", name])
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
