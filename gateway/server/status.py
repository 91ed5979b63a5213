"""The model list, health and metrics."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gateway.api import api_of
from gateway.api.wire import json_response
from gateway.service.exchange import Exchange
from gateway.service.shared import Service

router = APIRouter()


@router.get("/v1/models")
@router.get("/v1beta/models")
async def list_models(http: Request) -> Response:
    exchange: Exchange = http.scope["exchange"]
    cards = [api_of(http).model_card(exchange.card(config)) for config in exchange.models()]
    return json_response(api_of(http).model_list(cards))


@router.get("/v1/models/{name:path}")
@router.get("/v1beta/models/{name:path}")
async def get_model(http: Request, name: str) -> Response:
    exchange: Exchange = http.scope["exchange"]
    return json_response(api_of(http).model_card(exchange.card(exchange.resolve(name))))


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
