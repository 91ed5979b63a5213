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
from gateway.api.errors import ERROR_REPORT, as_gateway_error, error_response
from gateway.api.replying.report import ReplyReport
from gateway.errors import AuditFailed, GatewayError, Rejected, SlowClient, TooLarge, Unauthorized
from gateway.logs import request_id
from gateway.offload import current_client
from gateway.server import playground
from gateway.service.audit import Outcome, Parties
from gateway.service.context import RequestContext
from gateway.service.interruption import Interruption
from gateway.service.service import Service

log = logging.getLogger(__name__)

_KEY_HEADERS = tuple(dict.fromkeys(api.key_header for api in APIS))
"""The headers that may hold a key. Each is taken on every route."""
_HEALTH_PATHS = ("/health", "/health/live", "/health/ready")
_CLIENT_LEFT = 499
_SLOWEST_UPLOAD = 16_000
"""The slowest upload that is waited for, in bytes a second."""


def is_open(scope: Scope) -> bool:
    """Returns whether a request is for a health check or a page. Those need no key, and are not logged."""
    return scope["path"] in _HEALTH_PATHS or _is_page(scope)


def _is_page(scope: Scope) -> bool:
    """Returns whether a request is for a page. A browser sends no key for one, and it shows no configuration."""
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


def _headers_of(context: RequestContext | None) -> dict[str, str]:
    if context and context.handovers:
        return context.headers | ReplyReport(handovers=context.handovers).headers()
    return context.headers if context else {}


def _outcome(error: GatewayError | None, is_replied: bool) -> Outcome:
    if error:
        return "rejected" if isinstance(error, Rejected) else "failed"
    return "answered" if is_replied else "abandoned"


class Gate:
    """The ASGI middleware that checks a request, gives it its `RequestContext`, and turns an error into a reply."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        http = Request(scope, receive)
        with nullcontext(INVALID_SPAN) if is_open(scope) else spans.request(http.method, http.headers) as span:
            await self._serve(http, span, send)

    async def _serve(self, http: Request, span: Span, send: Send) -> None:
        scope, receive, started, status = http.scope, http.receive, time.monotonic(), _CLIENT_LEFT
        identifier = f"req_{secrets.token_hex(12)}"
        request_id.set(identifier)
        context: RequestContext | None = None
        error: GatewayError | None = None
        exit_stack, is_finished = AsyncExitStack(), False

        async def finish_request(is_replied: bool) -> None:
            """Releases the request's slots and accounts for it, once.

            It precedes the reply's last byte, so that the client's next request finds its slots free.
            """
            nonlocal is_finished
            if not is_finished:
                is_finished = True
                if context:
                    context.interruption.end_guard()
                try:
                    await exit_stack.aclose()
                finally:
                    failure = error or (context.error if context else None)
                    if not is_open(scope):
                        sent = error.status if error and status == _CLIENT_LEFT else status
                        _trace(span, scope, context, failure, sent)
                        self._account(scope, context, failure, sent, time.monotonic() - started)
                        await self._audit(context, failure, is_replied)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                if context and not error:
                    context.interruption.check()
                status = message["status"]
                added = {"x-request-id": identifier, "request-id": identifier} | _headers_of(context)
                message["headers"] = [*message["headers"], *((k.encode(), v.encode()) for k, v in added.items())]
            elif not message.get("more_body"):
                await finish_request(is_replied=True)
            await send(message)

        try:
            if scope["path"] not in _HEALTH_PATHS:
                host, origin = http.headers.get("host", ""), http.headers.get("origin")
                self._service.access.check_source(host, origin, scope["scheme"])
            if not is_open(scope):
                context = scope["context"] = self._authenticate(http, exit_stack)
                current_client.set(context.caller.identity)
            async with context.interruption.guard() if context else nullcontext():
                if context and http.method == "POST":
                    context.enter()
                    context.body = await self._read_body(http)
                await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as raised:
            error = as_gateway_error(raised)
        finally:
            await finish_request(is_replied=False)
        if error and status == _CLIENT_LEFT:
            await error_response(api_of(http), error, scope.get(ERROR_REPORT, {}))(scope, receive, send_with_headers)

    def _authenticate(self, http: Request, exit_stack: AsyncExitStack) -> RequestContext:
        caller = self._service.access.authenticate(header.read(http) for header in _KEY_HEADERS)
        if caller is None:
            raise Unauthorized(f"A valid API key is required, as {' or '.join(f'`{h}`' for h in _KEY_HEADERS)}.")
        interruption = Interruption(self._service.config.limits.request_seconds)
        exit_stack.enter_context(self._service.running(caller, interruption.interrupt))
        return RequestContext(service=self._service, caller=caller, exit_stack=exit_stack, interruption=interruption)

    async def _read_body(self, http: Request) -> bytes:
        """Returns the request's body. It refuses one that is too large or too slow."""
        limits = self._service.config.limits
        too_large = TooLarge(f"The request body is larger than this server's limit of {limits.body_mb} MB.")
        if int(http.headers.get("content-length", 0)) > limits.body_mb * 2**20:
            raise too_large
        body, start = bytearray(), asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(limits.client_seconds) as timeout:
                async for chunk in http.stream():
                    body += chunk
                    if len(body) > limits.body_mb * 2**20:
                        raise too_large
                    earned = min(start + len(body) / _SLOWEST_UPLOAD, asyncio.get_running_loop().time())
                    timeout.reschedule(earned + limits.client_seconds)
        except TimeoutError:
            raise SlowClient("The request body arrived too slowly.") from None
        return bytes(body)

    def _account(
        self, scope: Scope, context: RequestContext | None, error: GatewayError | None, status: int, seconds: float
    ) -> None:
        """Writes a finished request's log line and metrics."""
        route, metrics = getattr(scope.get("route"), "path", "-"), self._service.metrics
        key, model = (context.caller.key.name, context.model) if context else ("", "")
        code = error.code if error else None
        outcome = f"{status} {code}" if error else status
        fields = {"route": route, "status": status, "code": code, "seconds": seconds, "key": key, "model": model}
        shown = scope["method"], route, outcome, seconds, key or "-", model or "-"
        level = logging.DEBUG if route == playground.POLLED and not error else logging.INFO
        log.log(level, "%s %s %s in %.2f s, key %s, model %s", *shown, extra={"fields": fields})
        metrics.requests.labels(route, model, key, status).inc()
        metrics.latency.labels(route, model).observe(seconds)
        if error:
            metrics.failures.labels(model, error.code).inc()

    async def _audit(self, context: RequestContext | None, error: GatewayError | None, is_replied: bool) -> None:
        """Writes a finished request's tokens and its failure to the audit log."""
        if audit := self._service.audit:
            parties = context.parties if context else Parties(None, None, None)
            request, shares = (context.request, context.shares()) if context else (None, [])
            with suppress(AuditFailed):  # the reply's status is settled, and the log tells of the failure
                await audit.finish(parties, request, shares, _outcome(error, is_replied), error)
