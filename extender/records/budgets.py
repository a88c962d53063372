"""Turns a PodDisruptionBudget object into the core's budget."""

from extender.core.disruption import Budget
from extender.core.selector import Selector
from extender.records.base import Json


def read_budget(obj: Json) -> Budget:
    metadata, spec, status = obj["metadata"], obj["spec"], obj.get("status") or {}
    is_current = status.get("observedGeneration", 0) >= metadata.get("generation", 0)
    is_met = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
    return Budget(
        metadata["namespace"],
        metadata["name"],
        None if spec.get("selector") is None else Selector.from_object(spec["selector"]),
        status.get("disruptionsAllowed", 0) if is_current else 0,
        spares_unready=is_met or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )
