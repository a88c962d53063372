"""Moves one node into a gang's partition, and back to where it was.

The node's record is stored before its instance is changed, and nothing is changed under a GPU pod.
"""

from collections.abc import Collection, Mapping

from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.gang_partitions import GangPartition, GangPartitions, MemberNode
from extender.fabrics.nvlink.objects import ERROR
from extender.fabrics.nvlink.wiring_poller import WiringPoller
from extender.scheduler.context import Context


class Failure(Exception):
    """The partition cannot be made as planned. `nodes` are the ones to blame, if any."""

    def __init__(self, message: str, nodes: Collection[str] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes


class Rewirer:
    """It goes by the poller, so read the node's instance afresh first."""

    def __init__(
        self,
        extender: Context,
        controller: Controller,
        poller: WiringPoller,
        register: GangPartitions,
        request_timeout: float,
    ) -> None:
        self._extender, self._controller = extender, controller
        self._poller, self._register = poller, register
        self._request_timeout = request_timeout

    def is_at_home(self, member: MemberNode) -> bool:
        return self._poller.wiring(member.instance).partitions == member.home

    def lag(self, member: MemberNode, partition: str) -> str | None:
        """What a node has yet to do to be in the partition."""
        if self.is_at_home(member):
            return "the controller has not taken up the change"
        wiring = self._poller.wiring(member.instance)
        if wiring.partitions != dict.fromkeys(member.home, partition):
            raise Failure(f"somebody else rewired {member.node}", [member.node])
        member.sent = None
        if (row := wiring.unsettled) and row.status == ERROR:
            raise Failure(f"on {member.node}, {row.describe()}", [member.node])
        if row:
            return row.describe()
        return None if wiring.link else "the GPUs are not reported in one NVLink domain"

    async def move_in(
        self, gang_partition: GangPartition, member: MemberNode, partition: str
    ) -> None:
        if self._runs_gpu_pods(member.node):
            raise Failure(f"a GPU pod was bound to {member.node} meanwhile")
        try:
            await self._send(gang_partition, member, dict.fromkeys(member.home, partition))
        except ControllerError as error:
            if error.is_refusal:
                member.sent = None
                raise Failure(f"for {member.node}, {error}", [member.node]) from error
            raise

    async def move_out(
        self, gang_partition: GangPartition, member: MemberNode, *, overdue: bool
    ) -> None:
        wiring = self._poller.wiring(member.instance)
        if gang_partition.partition not in wiring.partitions.values():
            # Back at home, or wherever an operator has put it. Unless a change is yet to land.
            if wiring.unsettled:
                member.sent = None
            elif not self._awaits_change(member):
                await self._register.discharge(gang_partition, member)
            return
        if overdue and self._runs_gpu_pods(member.node):
            self._report_unrestored(
                gang_partition, member, "a GPU pod that bypassed fabricfit runs on it"
            )
        try:
            await self._send(gang_partition, member, member.home)
        except ControllerError as error:
            if error.is_refusal or overdue:
                self._report_unrestored(gang_partition, member, str(error))
            raise

    def _report_unrestored(
        self, gang_partition: GangPartition, member: MemberNode, why: str
    ) -> None:
        message = f"Cannot take the node out of {gang_partition.name}, so it stays closed: {why}"
        self._extender.events.node(member.node, "NotRestored", message, warning=True)

    async def _send(
        self, gang_partition: GangPartition, member: MemberNode, partitions: Mapping[int, str]
    ) -> None:
        """A repeat would start the change over, so one is sent only if the last came to nothing."""
        if self._awaits_change(member) or self._runs_gpu_pods(member.node):
            return
        member.sent, reached = self._extender.clock(), False
        try:
            await self._register.store(gang_partition, member)
            if not self._runs_gpu_pods(member.node):
                reached = True
                await self._controller.rewire(member.instance, partitions)
        except ControllerError as error:
            reached = error.may_have_happened or error.is_refusal
            raise
        finally:
            member.sent = member.sent if reached else None

    def _runs_gpu_pods(self, node: str) -> bool:
        ledger = self._extender.ledger
        if info := ledger.node_infos.get(node):
            return bool(info.allocations or info.node.reported_allocations)
        return any(allocation.node == node for allocation in ledger.allocations.values())

    def _awaits_change(self, member: MemberNode) -> bool:
        age = None if member.sent is None else self._extender.clock() - member.sent
        return age is not None and age < self._request_timeout
