"""Errors in each API's shape."""

import logging
from typing import Any

from fastapi import Request, Response

from gateway.api.wire import json_response
from gateway.errors import ContextLengthExceeded, GatewayError

log = logging.getLogger(__name__)

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_KINDS = _KINDS | {
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def explained(error: Exception) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    log.error("The request failed", exc_info=error)
    return GatewayError("The gateway failed; its log has the cause.")


def openai_error(error: GatewayError) -> dict[str, Any]:
    kind = _KINDS.get(error.status, "server_error" if error.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}


def anthropic_error(error: GatewayError) -> dict[str, Any]:
    kind = _ANTHROPIC_KINDS.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    message = str(error)
    if isinstance(error, ContextLengthExceeded):  # clients look for these words, and then compact
        message = f"prompt is too long: {error.tokens} tokens > {error.limit - 1} maximum. {message}"
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code}}


def speaks_anthropic(http: Request) -> bool:
    return http.scope["path"].startswith("/v1/messages") or "anthropic-version" in http.headers


def error_response(http: Request, error: GatewayError) -> Response:
    response = json_response((anthropic_error if speaks_anthropic(http) else openai_error)(error), error.status)
    if error.status in (429, 503):
        response.headers["retry-after"] = "1" if error.status == 429 else "5"
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
