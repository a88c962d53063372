"""Rests a node whose kubelet keeps rejecting the pods that we send it.

Each rejected pod frees its set at once, so best fit would send that node every replacement.
"""

from dataclasses import dataclass

from cachetools import TTLCache

from extender.core.holds import Restriction
from extender.core.pod import Pod
from extender.core.units import format_duration
from extender.scheduler.context import Context

SOURCE = "admission"

_TOLERATED = 1
_FIRST_REST = 15.0
_LONGEST_REST = 600.0
_MEMORY = 3 * _LONGEST_REST


@dataclass(slots=True)
class _Record:
    rejections: int = 0
    rested_until: float = 0.0


class NodeBackoff:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self._records: TTLCache[str, _Record] = TTLCache(1 << 14, _MEMORY, extender.clock)

    def observe(self, before: Pod | None, pod: Pod) -> None:
        # A pod that bypassed us can be rejected for its own faults, and says nothing of the node.
        if before is None or not (pod.node and pod.devices):
            return
        if pod.finished and pod.rejected:
            self._count_rejection(pod.node, pod)
        elif pod.started and not before.started:
            self._records.pop(pod.node, None)

    def _count_rejection(self, node: str, pod: Pod) -> None:
        now = self._extender.clock()
        record = self._records[node] = self._records.get(node) or _Record()
        if now < record.rested_until:
            return
        record.rejections += 1
        if record.rejections <= _TOLERATED:
            return
        doublings = min(record.rejections - _TOLERATED - 1, 16)
        rest = min(_FIRST_REST * 2**doublings, _LONGEST_REST)
        record.rested_until = now + rest
        reason = "it is resting because its kubelet keeps rejecting pods at admission"
        restriction = Restriction(source=SOURCE, blocked=reason, deadline=record.rested_until)
        self._extender.ledger.add_restriction(node, restriction)
        self._extender.events.node(
            node,
            "Resting",
            f"No new GPU pods for {format_duration(rest)}: the kubelet keeps rejecting them, "
            f"most recently {pod.namespaced_name}. See that pod's status and the plugin's log.",
            warning=True,
        )
