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
"""OpenTelemetry's own current span cannot be set in an async generator, which another task may close."""
_tracer: trace.Tracer | None = None


@contextmanager
def exported() -> Iterator[None]:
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
    return _span(method, SpanKind.SERVER, None, _PROPAGATOR.extract(headers)) if _tracer else _OFF


def inference(operation: str, model: str, **settings: Any) -> AbstractContextManager[Span]:
    """One job on an engine. `settings` are named as after `gen_ai.request.`."""
    if _tracer is None:
        return _OFF
    attributes = {"gen_ai.operation.name": operation, "gen_ai.provider.name": "surecall", "gen_ai.request.model": model}
    attributes |= {f"gen_ai.request.{name}": value for name, value in settings.items()}
    return _span(f"{operation} {model}", SpanKind.CLIENT, attributes, trace.set_span_in_context(_current.get()))


def repair(tool: str | None) -> AbstractContextManager[Span]:
    if _tracer is None:
        return _OFF
    attributes = {"gen_ai.tool.name": tool} if tool else None
    return _span("repair", SpanKind.INTERNAL, attributes, trace.set_span_in_context(_current.get()))


def record_usage(span: Span, read: int, written: int, finish: str | None = None) -> None:
    if span.is_recording():
        reasons = {"gen_ai.response.finish_reasons": [finish]} if finish else {}
        span.set_attributes({"gen_ai.usage.input_tokens": read, "gen_ai.usage.output_tokens": written, **reasons})


def record_failure(span: Span, error: Exception) -> None:
    span.set_attribute("error.type", error.code if isinstance(error, GatewayError) else type(error).__name__)
    span.set_status(StatusCode.ERROR)


def passed_on() -> dict[str, str]:
    """The headers that join an engine's spans to ours."""
    headers: dict[str, str] = {}
    if _tracer:
        _PROPAGATOR.inject(headers, trace.set_span_in_context(_current.get()))
    return headers


@contextmanager
def _span(name: str, kind: SpanKind, attributes: Mapping[str, Any] | None, parent: Any) -> Iterator[Span]:
    assert _tracer
    span, before = _tracer.start_span(name, parent, kind, attributes), _current.get()
    _current.set(span)
    try:
        yield span
    except Exception as error:
        record_failure(span, error)
        raise
    finally:
        _current.set(before)
        span.end()
