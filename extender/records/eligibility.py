"""Which nodes a pod's own rules allow. It serves explanations only: the scheduler decides."""

from collections.abc import Mapping

from extender.core.node import Node
from extender.core.pod import Taint
from extender.records.base import Json
from extender.records.pods import read_tolerations
from extender.records.selector import Selector

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Eligibility:
    """A pod's node selector, required node affinity and tolerations."""

    def __init__(self, spec: Json) -> None:
        self._selector = Selector.from_object({"matchLabels": spec.get("nodeSelector")})
        self._tolerations = read_tolerations(spec)
        required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED)
        self._terms = required["nodeSelectorTerms"] if required else None

    def objection(self, node: Node, labels: Mapping[str, str]) -> str | None:
        """What rules the node out, in words that are the same for every such node."""
        if not self._selector.matches(labels):
            return "outside the pod's nodeSelector"
        if self._terms is not None and not any(_meets(t, node, labels) for t in self._terms):
            return "outside the pod's node affinity"
        if node.cordoned and not self._tolerates(_CORDON):
            return "cordoned"
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule" and not self._tolerates(taint):
                return f"the pod does not tolerate the taint {taint.key}"
        return None

    def _tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self._tolerations)


def _meets(term: Json, node: Node, labels: Mapping[str, str]) -> bool:
    by_label, by_field = term.get("matchExpressions"), term.get("matchFields")
    return (
        bool(by_label or by_field)  # Unlike an empty selector, an empty term matches nothing.
        and Selector.from_object({"matchExpressions": by_label}).matches(labels)
        and Selector.from_object({"matchExpressions": by_field}).matches(
            {"metadata.name": node.name}
        )
    )
