"""Failures that a client or an operator can act on."""


class StartupError(Exception):
    """The gateway cannot start as configured. The message says what to change."""


class EngineAbsent(StartupError):
    """Nothing answers at a model's `url` yet."""


class GatewayError(Exception):
    """Ends one request. `param` names the field at fault; each API puts this in its own error shape."""

    status = 500
    code = "internal_error"

    def __init__(self, message: str, param: str | None = None, tool: str | None = None) -> None:
        super().__init__(message)
        self.tool = tool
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

    def __init__(self, message: str, tokens: int, limit: int, param: str = "messages") -> None:
        super().__init__(message, param)
        self.tokens = tokens
        self.limit = limit


class Unauthorized(GatewayError):
    status = 401
    code = "invalid_api_key"


class Revoked(Unauthorized):
    def __init__(self) -> None:
        super().__init__("This API key has been revoked.")


class Forbidden(GatewayError):
    status = 403
    code = "permission_denied"


class UnknownUrl(GatewayError):
    status = 404
    code = "unknown_url"


class ModelNotFound(GatewayError):
    status = 404
    code = "model_not_found"


class ResponseNotFound(GatewayError):
    status = 404
    code = "previous_response_not_found"


class NotAllowed(GatewayError):
    status = 405
    code = "method_not_allowed"


class SlowClient(GatewayError):
    status = 408
    code = "request_timeout"


class TooLarge(GatewayError):
    status = 413
    code = "request_too_large"


class ToolCallFailed(GatewayError):
    status = 422
    code = "tool_call_failed"


class AnswerFailed(GatewayError):
    status = 422
    code = "response_format_failed"


class Overloaded(GatewayError):
    status = 429
    code = "rate_limit_exceeded"
    retry_after = 1


class OverQuota(Overloaded):
    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StateUnavailable(GatewayError):
    status = 503
    code = "state_unavailable"


class AuditFailed(GatewayError):
    status = 503
    code = "audit_failed"


class TimedOut(GatewayError):
    status = 504
    code = "timeout"


class EngineError(GatewayError):
    status = 502
    code = "engine_error"


class EngineUnavailable(EngineError):
    status = 503
    code = "engine_unavailable"
