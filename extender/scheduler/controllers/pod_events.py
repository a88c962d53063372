"""Says in events what filter cannot.

When withheld chips leave a node's count short, kube-scheduler reports only "Insufficient" and
never calls the extender.
"""

import asyncio
from functools import cache

from extender.core.explanation.remedies import KUEUE_PIN_REMEDY
from extender.core.node import NO_TOPOLOGY
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.runtime.errors import clipped
from extender.scheduler.context import Context

_NODES_NAMED = 3
_STRIDE = 256
_RETELL_AFTER = 60.0  # The nodes to name change with every pod that starts or ends on them.


class PodEvents:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self.loops = [extender.every(10.0, self._advise, on_change=1.0)]

    async def _advise(self) -> None:
        ledger, events = self._extender.ledger, self._extender.events
        troubled = [
            info
            for info in map(ledger.node_infos.__getitem__, sorted(ledger.troubled))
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

        for number, pod in enumerate(list(ledger.pending.values()) if troubled else ()):
            if number % _STRIDE == 0:
                await asyncio.sleep(0)
            parked = (
                pod.unschedulable and pod.uid not in ledger.allocations and not pod.demand.problem
            )
            if not (parked and self._extender.handle.is_ours(pod)):
                continue
            message = chips_in_the_way(pod.demand.resource, pod.size)
            if message and not events.has_told(pod, "ChipWithheld", within=_RETELL_AFTER):
                events.pod(pod, "ChipWithheld", message, warning=True)

    def observe(self, before: Pod | None, pod: Pod) -> None:
        extender = self._extender
        if not (pod.waits and extender.handle.is_ours(pod)):
            return
        if pod.advice:
            extender.events.pod(pod, "AnnotationIgnored", pod.advice, warning=True)
        if pod.pinned and (message := _why_pinned_in_vain(extender, pod)):
            extender.events.pod(pod, "PinnedToNode", message, warning=True)


def _why_pinned_in_vain(extender: Context, pod: Pod) -> str | None:
    ledger = extender.ledger
    nodes = ledger.node_labels.selected(pod.constraints.node_rules) if pod.lacks_gpus else set()
    info = ledger.node_infos.get(min(nodes, default=""))
    if info is None or info.host.board.fits(info.used | info.withheld, pod.size):
        return None
    why = info.refusal(pod.demand.resource, pod.size).text
    return f"It is pinned to {info.node.name}, which has no set for it: {why}. {KUEUE_PIN_REMEDY}"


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
