"""What the extender counts. Every label has a small, fixed set of values."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 15)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.latency = Histogram(
            "fabricfit_request_duration_seconds",
            "Time taken to answer kube-scheduler",
            ["verb"],
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.errors = self.counter("request_errors", "Requests answered with an error", "verb")
        self.refusals = self.counter(
            "refusals", "Filter calls that found no node, by the commonest reason", "reason"
        )
        self.binds = self.counter("binds", "Bindings sent, by outcome", "outcome")
        self.wakes = self.counter("wakes", "Waiting pods woken because they now fit")
        self.evictions = self.counter("evictions", "Pods evicted, by purpose", "why")
        self.cache_age = self.gauge(
            "cache_age_seconds", "Time since the API server last confirmed the cache"
        )
        self.leader = self.gauge("leader", "1 while this extender leads and has caught up")

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"fabricfit_{name}", meaning, labels, registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"fabricfit_{name}", meaning, labels, registry=self.registry)
