"""What errors have in common in every API."""

import logging

from fastapi import Response

from gateway.api.base import Api
from gateway.api.replying.reply_types import Noted
from gateway.api.wire import json_response
from gateway.errors import GatewayError, Overloaded

log = logging.getLogger(__name__)

ERROR_REPORT = "error_report"
"""The key of the ASGI scope under which a reply leaves its report for the error that the gate sends."""
ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
"""The error `type` of each status on which OpenAI and Anthropic agree."""


def as_gateway_error(error: Exception) -> GatewayError:
    """Returns the error that a client is sent. An unexpected one is logged, and its message is withheld."""
    if isinstance(error, GatewayError):
        return error
    log.error("The request failed", exc_info=error)
    return GatewayError("The gateway failed; its log has the cause.")


def error_response(api: Api, error: GatewayError, report: Noted) -> Response:
    """Returns the response for `error` in the API's format, with the headers that its status calls for."""
    response = json_response(api.error_body(error, report), error.status)
    if error.status in (429, 503):
        response.headers["retry-after"] = str(error.retry_after) if isinstance(error, Overloaded) else "5"
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response
