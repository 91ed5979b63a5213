"""The model list, health and metrics."""

import asyncio
import logging

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from gateway.api import api_of
from gateway.api.base import context_of
from gateway.api.wire import json_response
from gateway.service.service import Service

log = logging.getLogger(__name__)

router = APIRouter()


@router.get("/v1/models")
@router.get("/v1beta/models")
async def list_models(http: Request) -> Response:
    context = context_of(http)
    cards = [api_of(http).model_card(context.card(config)) for config in context.models()]
    return json_response(api_of(http).model_list(cards))


@router.get("/v1/models/{name:path}")
@router.get("/v1beta/models/{name:path}")
async def get_model(http: Request, name: str) -> Response:
    context = context_of(http)
    return json_response(api_of(http).model_card(context.card(context.resolve(name)[0])))


@router.get("/health")
async def health(http: Request) -> Response:
    """Returns whether every model is ready. The route is open to all, so it names no model."""
    states = list(http.app.state.service.models.states().values())
    is_ready = all(state == "ready" for state in states)
    return json_response({"ready": is_ready, "models": states}, 200 if is_ready else 503)


@router.get("/health/live")
async def live(http: Request) -> Response:
    """Returns whether the process can work. If it cannot, the log says why."""
    if problems := http.app.state.service.problems():
        log.error("The gateway needs a restart: %s", "; ".join(problems))
    return json_response({"live": not problems}, 503 if problems else 200)


@router.get("/health/ready")
async def ready(http: Request) -> Response:
    """Returns whether at least one model is ready."""
    is_ready = "ready" in http.app.state.service.models.states().values()
    return json_response({"ready": is_ready}, 200 if is_ready else 503)


@router.get("/metrics")
async def metrics(http: Request) -> Response:
    """Returns the metrics. Only an operator's key gets those of other keys."""
    service: Service = http.app.state.service
    service.metrics.tasks.set(len(asyncio.all_tasks()))
    service.metrics.engine_up.clear()
    service.metrics.queue.clear()
    for name, state in service.models.states().items():
        service.metrics.engine_up.labels(name).set(state == "ready")
        service.metrics.queue.labels(name).set(service.in_flight["model", name])
    bases = {name: served for name, served in service.models.loaded.items() if not served.model_config.base}
    service.metrics.drafting.by_model = {name: it for name, served in bases.items() if (it := served.engine.drafting)}
    service.metrics.sessions.by_model = {name: served.engine.sessions for name, served in bases.items()}
    key = context_of(http).caller.key
    return Response(service.metrics.text(None if key.operator else key.name), media_type=CONTENT_TYPE_LATEST)
