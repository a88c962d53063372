"""Which nodes a pod's own rules allow. It serves explanations only: the scheduler decides."""

from collections.abc import Mapping

from extender.core.node import Node
from extender.core.selector import Selector
from extender.records.base import Json
from extender.records.constraints import REQUIRED, barrier, read_terms
from extender.records.pods import read_tolerations


class Eligibility:
    """A pod's node selector, required node affinity and tolerations."""

    def __init__(self, spec: Json) -> None:
        self._selector = Selector.from_object({"matchLabels": spec.get("nodeSelector")})
        self._tolerations = read_tolerations(spec)
        required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED)
        self._terms = read_terms(required) if required else None

    def objection(self, node: Node, labels: Mapping[str, str]) -> str | None:
        """What rules the node out, in words that are the same for every such node."""
        if not self._selector.matches(labels):
            return "outside the pod's nodeSelector"
        if self._terms is not None and not any(t.matches(node.name, labels) for t in self._terms):
            return "outside the pod's node affinity"
        return barrier(node, self._tolerations)
