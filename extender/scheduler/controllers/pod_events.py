"""Says in events what filter cannot.

When withheld chips leave a node's count short, kube-scheduler reports only "Insufficient" and
never calls the extender.
"""

from functools import cache

from extender.core.node import NO_TOPOLOGY
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.runtime.errors import clipped
from extender.scheduler.context import Context

_NODES_NAMED = 3


class PodEvents:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        extender.every(10.0, self._advise, on_change=1.0)
        extender.pods.observers.append(self._mention_ignored_annotation)

    async def _advise(self) -> None:
        ledger, events = self._extender.ledger, self._extender.events
        troubled = [
            info
            for info in ledger.node_infos.values()
            # Most nodes with no topology simply have no GPUs.
            if info.withheld or info.node.fault not in (None, NO_TOPOLOGY)
        ]
        for node in (info.node for info in troubled):
            if node.fault:
                message = f"No new GPU pods: {node.fault}"
                events.node(node.name, "BadAnnotation", message, warning=True)

        @cache
        def chips_in_the_way(resource: str, size: int) -> str:
            return _chips_in_the_way(troubled, resource, size)

        for pod in ledger.pending.values() if troubled else ():
            parked = (
                pod.unschedulable and pod.uid not in ledger.allocations and not pod.demand.problem
            )
            if not (parked and self._extender.is_ours(pod)):
                continue
            if message := chips_in_the_way(pod.demand.resource, pod.size):
                events.pod(pod, "ChipWithheld", message, warning=True)

    def _mention_ignored_annotation(self, before: Pod | None, pod: Pod) -> None:
        extender = self._extender
        if pod.advice and pod.waits and extender.is_ours(pod) and extender.leadership.leads():
            extender.events.pod(pod, "AnnotationIgnored", pod.advice, warning=True)


def _chips_in_the_way(node_infos: list[NodeInfo], resource: str, size: int) -> str:
    spoiled = sorted(
        (
            info
            for info in node_infos
            if not info.host.board.fits(info.host.busy, size)
            and info.refusal(resource, size).cause is Cause.WITHHELD
        ),
        key=lambda info: (info.used.bit_count(), info.node.name),
    )
    if not spoiled:
        return ""
    findings = [f"on {each.node.name}, {_chips(each)}" for each in spoiled[:_NODES_NAMED]]
    if len(spoiled) > _NODES_NAMED:
        findings.append("and more on other nodes")
    return f"Withheld chips spoil the sets of {size}: {'; '.join(findings)}"


def _chips(info: NodeInfo) -> str:
    return ", ".join(
        f"chip {device} ({clipped(info.withheld_reasons[device], 200)})"
        for device in info.layout.ids(info.withheld)
    )
