"""OpenTelemetry traces, by the GenAI conventions. They are off unless its variables name an endpoint.

A span holds no text of a message, and so no error's message either.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.errors import GatewayError, StartupError

_PROPAGATOR = TraceContextTextMapPropagator()
_OFF = nullcontext(INVALID_SPAN)
_current: ContextVar[Span] = ContextVar("span", default=INVALID_SPAN)
"""The current span. OpenTelemetry's own cannot be set in an async generator, which another task may close."""
_tracer: trace.Tracer | None = None


@contextmanager
def exported() -> Iterator[None]:
    """Exports spans until the block is left, if OpenTelemetry's variables name an endpoint."""
    global _tracer
    env = os.environ
    is_off = env.get("OTEL_SDK_DISABLED", "").lower() == "true" or env.get("OTEL_TRACES_EXPORTER") == "none"
    if is_off or not (env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        yield
        return
    if (env.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc":
        raise StartupError("traces are sent as `http/protobuf`, not `grpc`; a collector takes that on port 4318")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "surecall"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("surecall")
    try:
        yield
    finally:
        _tracer = None
        provider.shutdown()


def request(method: str, headers: Mapping[str, str]) -> AbstractContextManager[Span]:
    """Returns the span of an HTTP request, which joins the client's trace if `headers` name one."""
    return _span(method, SpanKind.SERVER, None, _PROPAGATOR.extract(headers)) if _tracer else _OFF


def inference(operation: str, model: str, **settings: Any) -> AbstractContextManager[Span]:
    """Returns the span of one job on an engine. Each of `settings` becomes a `gen_ai.request.` attribute."""
    if _tracer is None:
        return _OFF
    attributes = {"gen_ai.operation.name": operation, "gen_ai.provider.name": "surecall", "gen_ai.request.model": model}
    attributes |= {f"gen_ai.request.{name}": value for name, value in settings.items()}
    return _span(f"{operation} {model}", SpanKind.CLIENT, attributes)


def repair(tool: str | None) -> AbstractContextManager[Span]:
    """Returns the span of the repair of a call to `tool`, or of an answer."""
    return _span("repair", SpanKind.INTERNAL, {"gen_ai.tool.name": tool} if tool else None) if _tracer else _OFF


def cache_wait() -> AbstractContextManager[Span]:
    """Returns the span of a turn's wait for room in the engine's cache."""
    return _span("wait for the cache", SpanKind.INTERNAL, None) if _tracer else _OFF


def record_usage(span: Span, read: int, written: int, finish: str | None = None) -> None:
    if span.is_recording():
        reasons = {"gen_ai.response.finish_reasons": [finish]} if finish else {}
        span.set_attributes({"gen_ai.usage.input_tokens": read, "gen_ai.usage.output_tokens": written, **reasons})


def record_failure(span: Span, error: Exception) -> None:
    """Marks `span` as failed, with the error's code or type and never its message."""
    span.set_attribute("error.type", error.code if isinstance(error, GatewayError) else type(error).__name__)
    span.set_status(StatusCode.ERROR)


def trace_headers() -> dict[str, str]:
    """Returns the headers that join an engine's spans to ours."""
    headers: dict[str, str] = {}
    if _tracer:
        _PROPAGATOR.inject(headers, trace.set_span_in_context(_current.get()))
    return headers


@contextmanager
def _span(name: str, kind: SpanKind, attributes: Mapping[str, Any] | None, parent: Any = None) -> Iterator[Span]:
    assert _tracer
    before = _current.get()
    span = _tracer.start_span(name, trace.set_span_in_context(before) if parent is None else parent, kind, attributes)
    _current.set(span)
    try:
        yield span
    except Exception as error:
        record_failure(span, error)
        raise
    finally:
        _current.set(before)
        span.end()
