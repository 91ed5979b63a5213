"""The model list, health and metrics."""

import asyncio
import time

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gateway.api import api_of
from gateway.api.wire import json_response
from gateway.service.exchange import Exchange
from gateway.service.shared import Service

router = APIRouter()
_STARTED = int(time.time())


@router.get("/v1/models")
async def list_models(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    cards = [api_of(http).model_card(name, _STARTED) for name in exchange.models()]
    return json_response({"object": "list", "data": cards, "has_more": False})


@router.get("/v1/models/{name:path}")
async def get_model(http: Request, name: str) -> Response:
    return json_response(api_of(http).model_card(http.scope["exchange"].resolve(name), _STARTED))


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
