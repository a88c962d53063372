"""Joins the poller and the partition controller to the extender, for gangs."""

import asyncio
from collections import Counter
from collections.abc import Collection
from functools import partial

from extender.core.policies.handle import NoFabric, Scope
from extender.core.units import format_duration
from extender.fabrics.nvlink.client import Controller
from extender.fabrics.nvlink.gang_partitions import GangPartitions, MemberNode
from extender.fabrics.nvlink.partition_controller import PartitionController
from extender.fabrics.nvlink.restrictions import changing_nodes, close_nodes
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.nvlink.wiring_poller import WiringPoller
from extender.records.logical_partition import Phase
from extender.runtime.loops import repeat
from extender.scheduler.context import Context

_IDLE_NODES = "a logical partition takes only idle nodes that the infra controller has wired"
_OWN_NODES = "it must stay inside its logical partition"


class NvlinkFabric:
    def __init__(self, extender: Context, settings: NvlinkSettings) -> None:
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        metrics = extender.metrics
        requests = metrics.counter(
            "nvlink_requests", "Requests to the infra controller", "method", "status"
        )
        self._controller = Controller(extender, settings, requests)
        self._poller = WiringPoller(extender, settings, self._controller)
        self._register = GangPartitions(extender, settings.cluster)
        self._partition_controller = PartitionController(
            extender, settings, self._controller, self._poller, self._register
        )
        self._opened = asyncio.Event()
        self._idle: tuple[object, frozenset[str]] = None, frozenset()
        self._nodes = metrics.gauge("nvlink_nodes", "Nodes by their interfaces' state", "state")
        self._partitions = metrics.gauge("nvlink_partitions", "Gangs' partitions", "phase")
        self._reachable = metrics.gauge("nvlink_reachable", "1 if the last poll succeeded")
        self.loops = [
            self._run,
            extender.every(1.0, self._close_nodes, on_change=0.02),
            extender.every(settings.fast_poll, self._report),
        ]

    def island(self, node: str) -> str | None:
        return self._poller.island(node)

    def scope(self, gang: str) -> Scope:
        if not (self._poller.is_ready and self._register.is_loaded):
            trouble = self._poller.trouble
            return Scope(None, trouble or "the infra controller has not been read yet")
        if gang_partition := self._register.active(gang):
            return Scope(frozenset(gang_partition.members), _OWN_NODES, settled=True)
        if not self._settings.gang_partitions:
            return NoFabric().scope(gang)
        if not self._ledger.allocations.keys().isdisjoint(self._ledger.gangs.get(gang, ())):
            return Scope((), "its earlier pods are in no logical partition of its own")
        failure = self._partition_controller.failures.get(gang)
        note = f"its last logical partition failed: {failure}" if failure else _IDLE_NODES
        return Scope(
            () if gang in self._partition_controller.pausing else self._candidates(gang), note
        )

    def prepare(self, gang: str, nodes: Collection[str]) -> None:
        if self._register.active(gang) is None:
            lent = sorted(self._candidates(gang).intersection(nodes))
            instances = {node: self._poller.instances[node] for node in lent}
            members = [
                MemberNode(node, instance, self._poller.wiring(instance).partitions)
                for node, instance in instances.items()
            ]
            self._register.open(gang, members)
            close_nodes(self._ledger, self._poller, self._register)
            self._opened.set()
            self._ledger.touch_fabric()

    def under_way(self, gang: str) -> str | None:
        gang_partition = self._register.active(gang)
        if gang_partition is None or gang_partition.phase is Phase.SERVING:
            return None
        trouble = self._poller.trouble
        return f"{gang_partition.doing} ({trouble})" if trouble else gang_partition.doing

    def _candidates(self, gang: str) -> frozenset[str]:
        ledger, poller = self._ledger, self._poller
        if self._idle[0] != (revision := (ledger.revision, poller.revision)):
            idle = frozenset(
                node
                for node, info in ledger.node_infos.items()
                if not (info.allocations or info.node.reported_allocations)
                and (instance := poller.instances.get(node))
                and instance not in poller.changing
                and poller.wiring(instance).interfaces
            )
            self._idle = revision, idle
        lent = (node for each in self._register.gang_partitions.values() for node in each.members)
        promised = (each.node.name for each, hold in ledger.holds() if hold.gang != gang)
        return self._idle[1].difference(
            lent, promised, self._partition_controller.resting, self._register.unreadable
        )

    async def _run(self) -> None:
        fast, slow = self._settings.fast_poll, self._settings.slow_poll
        try:
            async with self._controller.connected(), asyncio.TaskGroup() as tasks:
                tasks.create_task(repeat("NVLink poll", self._poller.poll, every=fast))
                tasks.create_task(repeat("NVLink clean-up", self._clean_up, every=slow))
                take_up = partial(self._start_partition_tasks, tasks)
                await repeat("NVLink partitions", take_up, every=slow, sooner=self._opened)
        finally:
            self._poller.forget()
            self._register.forget()

    async def _start_partition_tasks(self, tasks: asyncio.TaskGroup) -> None:
        """Each gets a task of its own, since one write to the controller can take 50 s."""
        if not self._register.is_loaded:
            await self._register.load()
            self._ledger.touch_fabric()
        for gang_partition in self._register.gang_partitions.values():
            if not gang_partition.is_tended:
                gang_partition.is_tended = True
                tasks.create_task(self._partition_controller.see_through(gang_partition))

    async def _clean_up(self) -> None:
        if self._settings.cluster and self._register.is_loaded:
            await self._partition_controller.delete_leftovers()

    async def _close_nodes(self) -> None:
        close_nodes(self._ledger, self._poller, self._register)

    async def _report(self) -> None:
        """Gauges, and an event for each change that has taken too long, whoever began it."""
        poller, deadline = self._poller, self._settings.deadline
        changing, stuck = changing_nodes(self._ledger, poller), 0
        for node in changing:
            row = poller.wiring(poller.instances[node]).unsettled
            if row and self._extender.clock() - row.since > deadline:
                stuck += 1
                message = (
                    f"{row.describe()}, more than {format_duration(deadline)}. The node takes no "
                    f"new GPU pods until it is Ready; see instance {row.instance_id} in the infra "
                    "controller."
                )
                self._extender.events.node(node, "NvlinkStuck", message, warning=True)
        known = len(poller.instances.keys() & self._ledger.node_infos.keys())
        self._nodes.labels("settled").set(known - len(changing))
        self._nodes.labels("changing").set(len(changing) - stuck)
        self._nodes.labels("stuck").set(stuck)
        self._nodes.labels("unknown").set(len(self._ledger.node_infos) - known)
        phases = Counter(each.phase for each in self._register.gang_partitions.values())
        for phase in Phase:
            self._partitions.labels(phase.value).set(phases[phase])
        self._reachable.set(poller.is_ready and poller.trouble is None)
