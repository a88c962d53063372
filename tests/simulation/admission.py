"""What can refuse a write to a pod: a PodDisruptionBudget, and a webhook that is down."""

from extender.kube.errors import ApiError
from tests.simulation.apiserver import is_terminating
from tests.simulation.processes import later
from tests.simulation.rules import GUARDED, HOOKED, is_guarded

_KEEP = 2


class Budget:
    """The disruption controller, which counts a little late, and the Eviction API's check."""

    def __init__(self, api):
        self._api = api
        api.followers[self._changed] = None
        api.admission.append(self._judge)
        self._count()

    def _changed(self, change):
        if change.kind == "pods" and is_guarded(change.new or change.old):
            later(0.05, self._count)

    def _count(self):
        healthy = sum(map(is_protected, self._api.pods.values()))
        self._store(max(0, healthy - _KEEP))

    def _store(self, allowed):
        self.allowed = allowed
        stored = self._api.objects["poddisruptionbudgets"].get("guard", {})
        metadata = stored.get("metadata") or {"name": "guard", "namespace": "default"}
        spec = {"minAvailable": _KEEP, "selector": {"matchLabels": GUARDED}}
        budget = {"metadata": metadata, "spec": spec, "status": {"disruptionsAllowed": allowed}}
        self._api.store("poddisruptionbudgets", "guard", budget)

    def _judge(self, verb, obj):
        if verb in ("dry run", "eviction") and is_protected(obj):
            if not self.allowed:
                raise ApiError(429, "Cannot evict pod as it would violate its disruption budget.")
            if verb == "eviction":
                self._store(self.allowed - 1)


def is_protected(obj):
    return is_guarded(obj) and obj["status"]["phase"] == "Running" and not is_terminating(obj)


class Webhook:
    """It fails closed, for the pods that carry its label."""

    def __init__(self, api):
        self.is_down = False
        api.admission.append(self._judge)

    def _judge(self, verb, obj):
        if self.is_down and HOOKED in obj["metadata"]["labels"]:
            raise ApiError(500, 'failed calling webhook "down.example.com": connection refused')
