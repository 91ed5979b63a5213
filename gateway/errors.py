"""Failures that a client or an operator can act on."""


class StartupError(Exception):
    """The gateway cannot start as configured. The message says what to change."""


class GatewayError(Exception):
    """Ends one request. `param` names the field at fault; each API puts this in its own error shape."""

    status = 500
    code = "internal_error"

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class InvalidRequest(GatewayError):
    status = 400
    code = "invalid_value"


class Unsupported(InvalidRequest):
    code = "unsupported_parameter"


class InvalidSchema(InvalidRequest):
    code = "invalid_schema"


class ContextLengthExceeded(InvalidRequest):
    code = "context_length_exceeded"


class ModelNotFound(GatewayError):
    status = 404
    code = "model_not_found"


class ToolCallFailed(GatewayError):
    status = 422
    code = "tool_call_failed"


class AnswerFailed(GatewayError):
    status = 422
    code = "response_format_failed"


class EngineError(GatewayError):
    status = 502
    code = "engine_error"


class EngineUnavailable(EngineError):
    status = 503
    code = "engine_unavailable"
