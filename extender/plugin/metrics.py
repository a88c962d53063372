"""The plugin's Prometheus metrics. Every label has a small, fixed set of values."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.calls = self._histogram("call_seconds", "Time to answer the kubelet.", "call")
        self.switches = self._histogram(
            "activation_seconds", "Time to switch a partition.", "operation", "outcome"
        )
        self.admissions = self._counter(
            "admissions", "Pods admitted or refused, by where their set came from.", "outcome"
        )
        self.delayed_starts = self._counter(
            "delayed_starts", "Container starts sent back to the kubelet to be tried again."
        )
        self.registrations = self._counter("registrations", "Registrations with the kubelet.")
        self.devices = self._gauge("devices", "Devices in the topology.")
        self.withheld = self._gauge("withheld_devices", "Withheld devices.", "source")
        self.active = self._gauge("active_partitions", "Partitions that are active.")
        self.unavailable = self._gauge("unavailable_partitions", "Partitions out of service.")
        self.held = self._gauge("held_pods", "Pods whose devices are not their assignment.")
        self.waiting = self._gauge("waiting_pods", "Pods that wait for a partition or a close.")
        self.blocked = self._gauge("blocked", "1 while the node takes no new GPU pods.")
        self.registered = self._gauge("registered", "1 while the kubelet is connected.")
        self.cache_age = self._gauge("cache_age_seconds", "Time since the API server's last word.")
        for outcome in ("assigned", "moved", "unassigned", "refused"):
            self.admissions.labels(outcome)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"fabricfit_plugin_{name}", text, labels, registry=self.registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"fabricfit_plugin_{name}", text, labels, registry=self.registry)

    def _histogram(self, name: str, text: str, *labels: str) -> Histogram:
        name = f"fabricfit_plugin_{name}"
        return Histogram(name, text, labels, registry=self.registry, buckets=_BUCKETS)
