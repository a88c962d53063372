"""How a pod came to this node without an assignment, and what its owner can do about that."""

from typing import NamedTuple

from extender.records.base import Json

_SET_SCHEDULER = "set schedulerName to fabricfit in the pod's template"


class Bypass(NamedTuple):
    cause: str
    remedy: str


UNKNOWN = Bypass(
    "it has no assignment",
    "leave nodeName unset and let the fabricfit scheduler place the pod (schedulerName: fabricfit)",
)


def read_bypass(obj: Json) -> Bypass:
    """Holds until the pod is admitted: before that, only a Binding makes it PodScheduled."""
    scheduler = obj["spec"].get("schedulerName") or "default-scheduler"
    conditions = (obj.get("status") or {}).get("conditions") or ()
    if not any(condition.get("type") == "PodScheduled" for condition in conditions):
        return UNKNOWN._replace(cause=f"{UNKNOWN.cause}, because its spec sets nodeName")
    cause = f"{UNKNOWN.cause}, because scheduler {scheduler} placed it by GPU count alone"
    if scheduler == "default-scheduler":
        inject = "install fabricfit's chart with admission.inject.enabled=true, which does so"
        return Bypass(cause, f"{_SET_SCHEDULER}, or {inject}")
    managed = "check that the extender manages this node and this resource"
    return Bypass(cause, managed if scheduler == "fabricfit" else f"{_SET_SCHEDULER}, or {managed}")
