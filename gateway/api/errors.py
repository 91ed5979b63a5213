"""Errors in OpenAI's shape."""

from typing import Any

from gateway.errors import GatewayError


def openai_error(error: GatewayError) -> dict[str, Any]:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}
