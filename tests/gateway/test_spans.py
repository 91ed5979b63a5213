"""Traces, as an OTLP receiver gets them."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from gateway import spans
from tests.support import wire
from tests.support.faults import stand_in, state
from tests.support.processes import GRANITE, gateway
from tests.support.replies import BAD_TAGS, GOOD_TAGS
from tests.support.scripted import serving
from tests.support.tools import TAGS

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADERS = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@contextmanager
def receiver():
    """Takes OTLP over HTTP, and reads it with the protocol's own classes."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            scopes = (scope for resource in export.resource_spans for scope in resource.scope_spans)
            received.extend(span for scope in scopes for span in scope.spans if span.trace_id.hex() == TRACE)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


def test_one_trace_spans_the_request_the_generation_and_a_repair(monkeypatch):
    with receiver() as (url, received):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        with spans.exported(), serving() as model:
            model.say(BAD_TAGS, GOOD_TAGS)
            body = wire.body("chat", "private words", [TAGS], stream=True)
            assert "set_tags" in model.http.post(wire.PATHS["chat"], json=body, headers=HEADERS).text
    names = {span.span_id.hex(): span.name for span in received} | {PARENT: "the client"}
    request, generation = "POST /v1/chat/completions", f"chat {GRANITE}"
    assert sorted((names[span.parent_span_id.hex()], span.name) for span in received) == sorted(
        [("the client", request), (request, generation), (request, "repair"), ("repair", generation)]
    )
    attributes = {pair.key: pair.value for span in received if span.name == generation for pair in span.attributes}
    assert attributes["gen_ai.request.model"].string_value == GRANITE
    assert attributes["gen_ai.usage.output_tokens"].int_value > 0
    assert "private" not in str(received)


def test_the_engine_gets_the_generations_span_as_its_parent(tmp_path):
    with receiver() as (url, received), stand_in(tmp_path) as engine:
        with gateway(tmp_path, {"OTEL_EXPORTER_OTLP_ENDPOINT": url}, url=engine.url) as server:
            httpx.post(server.ready().url + wire.PATHS["chat"], json=wire.body("chat"), headers=HEADERS)
        (generation,) = (span for span in received if span.name.startswith("chat"))
        assert state(engine)["traceparent"].startswith(f"00-{TRACE}-{generation.span_id.hex()}-")
