"""What every request passes: an id, the checks of source and key, the body's limits, the log and the metrics."""

import asyncio
import logging
import secrets
import time
from contextlib import AsyncExitStack, nullcontext, suppress

from fastapi import Request
from opentelemetry.trace import INVALID_SPAN, Span
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway import spans
from gateway.api import APIS, api_of
from gateway.api.errors import error_response, explained
from gateway.api.inspection import Explaining
from gateway.errors import AuditFailed, GatewayError, Revoked, SlowClient, TooLarge, Unauthorized
from gateway.logs import request_id
from gateway.server import playground
from gateway.service.context import RequestContext
from gateway.service.service import Service

log = logging.getLogger(__name__)

_KEY_HEADERS = tuple(dict.fromkeys(api.key_header for api in APIS))
"""Each is taken on every route."""
_CLIENT_LEFT = 499
_SLOWEST_UPLOAD = 16_000
"""Bytes a second."""


def is_open(scope: Scope) -> bool:
    """These need no key, and are not logged."""
    return scope["path"] in ("/health", "/health/live", "/health/ready") or _is_page(scope)


def _is_page(scope: Scope) -> bool:
    """A browser cannot send a key for these, and they tell nothing of the configuration."""
    path = scope["path"]
    is_listed = path in ("/", "/openapi.json", "/docs") or path.startswith((playground.STATIC, "/docs/"))
    return is_listed and scope["method"] in ("GET", "HEAD")


def _trace(span: Span, scope: Scope, context: RequestContext | None, error: GatewayError | None, status: int) -> None:
    if not span.is_recording():
        return
    route = getattr(scope.get("route"), "path", "")
    span.update_name(f"{scope['method']} {route}".strip())
    span.set_attributes(
        {
            "http.request.method": scope["method"],
            "http.route": route,
            "http.response.status_code": status,
            "surecall.request_id": request_id.get(),
            "surecall.key": context.caller.key.name if context else "",
        }
    )
    if error:
        spans.record_failure(span, error)


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        with nullcontext(INVALID_SPAN) if is_open(scope) else spans.request(http.method, http.headers) as span:
            await self._pass(http, span, send)

    async def _pass(self, http: Request, span: Span, send: Send) -> None:
        scope, receive, started, status = http.scope, http.receive, time.monotonic(), _CLIENT_LEFT
        request_id.set(identifier := f"req_{secrets.token_hex(12)}")
        context: RequestContext | None = None
        error: GatewayError | None = None
        held, settled = AsyncExitStack(), False

        async def settle() -> None:
            """Precedes the reply's last byte, so that the client's next request finds its slots free."""
            nonlocal settled
            if not settled:
                settled = True
                await held.aclose()
                failure = error or (context.error if context else None)
                if not is_open(scope):
                    sent = error.status if error else status
                    _trace(span, scope, context, failure, sent)
                    await self._account(scope, context, failure, sent, time.monotonic() - started)

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = {"x-request-id": identifier, "request-id": identifier} | (context.headers if context else {})
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in added.items())]
            elif not message.get("more_body"):
                await settle()
            await send(context.annotated(message) if isinstance(context, Explaining) else message)

        async with held:
            try:
                if _is_page(scope):
                    self._check_source(http)
                elif not is_open(scope):
                    context = scope["context"] = self._authenticate(http, held)
                    context.body = await self._body(http, context)
                    if not self._service.access.still_admits(context.caller):
                        raise Revoked
                await self._app(scope, receive, stamped)
            except ClientDisconnect:
                pass
            except Exception as raised:
                error = explained(raised)
        await settle()
        if error and status == _CLIENT_LEFT:
            await error_response(api_of(http), error)(scope, receive, stamped)

    def _check_source(self, http: Request) -> None:
        self._service.access.check_source(
            http.headers.get("host", ""), http.headers.get("origin"), http.scope["scheme"]
        )

    def _authenticate(self, http: Request, held: AsyncExitStack) -> RequestContext:
        self._check_source(http)
        caller = self._service.access.authenticate(header.read(http) for header in _KEY_HEADERS)
        if caller is None:
            raise Unauthorized(f"A valid API key is required, as {' or '.join(f'`{h}`' for h in _KEY_HEADERS)}.")
        deadline = asyncio.get_running_loop().time() + self._service.config.limits.request_seconds
        kind = Explaining if Explaining.is_asked(http.headers) else RequestContext
        return kind(self._service, caller, held, deadline)

    async def _body(self, http: Request, context: RequestContext) -> bytes:
        if http.method != "POST":
            return b""
        key, limits = context.caller.key, self._service.config.limits
        context.held.enter_context(self._service.slot("key", key.name, 1, key.max_concurrent))
        context.held.enter_context(self._service.slot("server", "surecall", 1, self._service.most_turns))
        too_large = TooLarge(f"The request body is larger than this server's limit of {limits.body_mb} MB.")
        if int(http.headers.get("content-length", 0)) > limits.body_mb * 2**20:
            raise too_large
        body, start = bytearray(), asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(limits.client_seconds) as patience:
                async for chunk in http.stream():
                    body += chunk
                    if len(body) > limits.body_mb * 2**20:
                        raise too_large
                    earned = min(start + len(body) / _SLOWEST_UPLOAD, asyncio.get_running_loop().time())
                    patience.reschedule(earned + limits.client_seconds)
        except TimeoutError:
            raise SlowClient("The request body arrived too slowly.") from None
        return bytes(body)

    async def _account(
        self, scope: Scope, context: RequestContext | None, error: GatewayError | None, status: int, seconds: float
    ) -> None:
        route, metrics = getattr(scope.get("route"), "path", "-"), self._service.metrics
        key, model = (context.caller.key.name, context.model) if context else ("", "")
        outcome = f"{status} {error.code}" if error else status
        fields = {
            "route": route,
            "status": status,
            "code": error and error.code,
            "seconds": seconds,
            "key": key,
            "model": model,
        }
        shown = scope["method"], route, outcome, seconds, key or "-", model or "-"
        log.info("%s %s %s in %.2f s, key %s, model %s", *shown, extra={"fields": fields})
        metrics.requests.labels(route, model, key, status).inc()
        metrics.latency.labels(route, model).observe(seconds)
        if error:
            metrics.failures.labels(model, error.code).inc()
            if self._service.audit:
                with suppress(AuditFailed):  # the request has failed already
                    await self._service.audit.refusal(key or None, model or None, error.status, error.code, error.tool)
