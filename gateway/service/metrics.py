"""Prometheus metrics. Every label value comes from the configuration or from a fixed set, never from a client."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from gateway.engines.drafting import DraftingStatus
from gateway.engines.sessions.admission import Admission
from gateway.types import Usage

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class _OfKey(Collector):
    """A view of a registry that has only the samples of one API key."""

    def __init__(self, registry: CollectorRegistry, key: str) -> None:
        self._registry = registry
        self._key = key

    def collect(self) -> Iterator[Metric]:
        for metric in self._registry.collect():
            metric.samples = [sample for sample in metric.samples if sample.labels.get("key") == self._key]
            if metric.samples:
                yield metric


class _Drafting(Collector):
    """The metrics of drafting, which the engines count themselves."""

    def __init__(self) -> None:
        self.by_model: Mapping[str, DraftingStatus] = {}

    def collect(self) -> Iterator[Metric]:
        state = GaugeMetricFamily("surecall_drafting", "Whether a model drafts, or why not.", labels=["model", "state"])
        steps = CounterMetricFamily("surecall_drafting_steps", "Steps with drafts or not.", labels=["model", "outcome"])
        seconds = CounterMetricFamily("surecall_drafting_seconds", "Time saved and spent.", labels=["model", "kind"])
        for model, status in self.by_model.items():
            state.add_metric([model, status.state], 1)
            for outcome, count in status.tally.steps.copy().items():
                steps.add_metric([model, outcome], count)
            seconds.add_metric([model, "saved"], status.tally.saved)
            seconds.add_metric([model, "spent"], status.tally.spent)
        yield from (state, steps, seconds)


class _Sessions(Collector):
    """The metrics of the turns that wait for room in each engine's cache."""

    def __init__(self) -> None:
        self.by_model: Mapping[str, Admission] = {}

    def collect(self) -> Iterator[Metric]:
        size = GaugeMetricFamily("surecall_cache_tokens", "The size of the engine's cache, or 0.", labels=["model"])
        waiting = GaugeMetricFamily("surecall_sessions_waiting", "Turns that wait for the cache.", labels=["model"])
        waits = CounterMetricFamily("surecall_session_waits", "Turns that waited for the cache.", labels=["model"])
        seconds = CounterMetricFamily("surecall_session_wait_seconds", "Time that they waited.", labels=["model"])
        for model, sessions in self.by_model.items():
            size.add_metric([model], sessions.policy.capacity)
            waiting.add_metric([model], sessions.policy.waiting)
            waits.add_metric([model], sessions.waits)
            seconds.add_metric([model], sessions.waited_seconds)
        yield from (size, waiting, waits, seconds)


class Metrics:
    """All the gateway's metrics, in a registry of their own."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.drafting = _Drafting()
        registry.register(self.drafting)
        self.sessions = _Sessions()
        registry.register(self.sessions)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"surecall_{name}", meaning, labels, registry=registry)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(f"surecall_{name}_seconds", meaning, labels, registry=registry, buckets=_SECONDS)

        self.requests = counter("requests", "Requests answered.", "route", "model", "key", "status")
        self.failures = counter("failures", "Requests that ended in an error, also inside a stream.", "model", "code")
        self.calls = counter("calls", "Tool calls let out.", "model")
        self.repairs = counter("repairs", "Attempts to repair an invalid call or answer.", "model")
        self.repair_outcomes = counter("repair_outcomes", "Invalid calls and answers, by fate.", "model", "outcome")
        self.fallbacks = counter("fallbacks", "Requests handed to another model.", "model", "fallback", "reason")
        self._tokens = counter("tokens", "Tokens of requests that have ended.", "model", "key", "kind")
        self.latency = seconds("request", "Time to a reply's end.", "route", "model")
        self.first_token = seconds("first_token", "Time to the first token.", "model")
        self.reloads = counter("reloads", "Times that the configuration was read again.", "outcome")
        self._restarts = counter("restarts", "Times that a background task was started again.", "task")
        for task in ("reloading", "listener", "engine", "schema_worker"):
            self._restarts.labels(task)  # a series that begins at 1 shows no increase
        self.config_ok = Gauge("surecall_config_ok", "0 while the file has a mistake.", registry=registry)
        self.config_ok.set(1)
        self.queue = Gauge("surecall_queue_depth", "Turns running or waiting.", ("model",), registry=registry)
        self.tasks = Gauge("surecall_tasks", "Tasks on the event loop.", registry=registry)
        self.engine_up = Gauge("surecall_engine_up", "1 while the engine is ready.", ("model",), registry=registry)

    def text(self, key: str | None) -> bytes:
        """Returns the metrics in Prometheus's text format: all of them, or only those of one key."""
        return generate_latest(self.registry if key is None else _OfKey(self.registry, key))

    def count_restart(self, task: str) -> None:
        self._restarts.labels(task).inc()

    def record_usage(self, model: str, key: str, usage: Usage) -> None:
        """Counts the tokens that a model has spent on a request, by kind."""
        for kind, count in vars(usage).items():
            self._tokens.labels(model, key, kind).inc(count)
