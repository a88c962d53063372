"""The bind verb: one API write that sets the node and the assignment together.

The Binding carries the version of the pod that filter saw. A write that timed out can still
land, so its allocation is ended only after a change to the pod has voided that write. A new leader
voids its predecessor's writes in the same way.
"""

import asyncio
import logging
from http import HTTPStatus
from typing import NamedTuple

from extender.core import allocate
from extender.core.allocate import Placement, placement_of
from extender.core.allocation import Allocation, Stage
from extender.core.holds import Owner, OwnerKind, group_of
from extender.core.pod import Pod
from extender.kube.api import pod_path
from extender.kube.errors import ApiError
from extender.records.assignment import Assignment
from extender.records.base import Json, read_version
from extender.runtime.loops import for_each
from extender.scheduler.context import Context, TryAgain
from extender.scheduler.leadership import NOT_LEADING

log = logging.getLogger(__name__)

_TRIES = 4  # Each but the first follows a change that somebody made to the pod meanwhile.


class BindRequest(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


class Binder:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self._ledger = extender.ledger
        self._in_flight: dict[str, asyncio.Event] = {}
        self._in_doubt: dict[str, tuple[Allocation, float]] = {}  # With when it was sent.
        self.loops = [extender.every(1.0, self._settle_doubts)]

    async def bind(self, request: BindRequest) -> None:
        """Returns once the pod is known to be on this node, by this call or an earlier one."""
        while earlier := self._in_flight.get(request.uid):
            await earlier.wait()
        self._in_flight[request.uid] = asyncio.Event()
        try:
            await self._bind(request, self._filtered(request.uid))
        except ApiError as error:
            raise TryAgain(f"cannot bind to {request.node}: {error}") from error
        finally:
            self._in_flight.pop(request.uid).set()
            if reservation := self._ledger.reservations.get(request.uid):
                self._ledger.abandon(reservation)

    def _filtered(self, uid: str) -> Pod | None:
        """The pod as filter saw it, or a later version that no extender has fenced since.

        From 1.35 the scheduler itself may change the pod between filter and bind.
        """
        latest, allocation = self._ledger.pods.get(uid), self._ledger.allocations.get(uid)
        known = latest or (allocation and allocation.pod)
        cycle = self._ledger.take_cycle(
            group_of(known) if known else Owner(OwnerKind.POD, uid), uid
        )
        if cycle is None:
            return None
        pod = cycle.pod
        is_later = latest and latest.waits and latest.resource_version > pod.resource_version > 0
        return latest if latest and is_later and latest.touched == pod.touched else pod

    async def _bind(self, request: BindRequest, pod: Pod | None) -> None:
        term, version = self._extender.leadership.term, pod.resource_version if pod else 0
        if doubtful := self._in_doubt.get(request.uid):
            await self._settle(*doubtful)
        for _ in range(_TRIES):
            if not version and not self._is_bound(request):
                obj = await self._read(request)
                if _is_on(obj["spec"].get("nodeName"), request):
                    return
                pod = self._extender.pods.read(obj)
                version = read_version(obj["metadata"])
                # This version may be later than a successor's fence, so make sure there is none.
                await self._extender.leadership.refresh()
            if self._is_bound(request):
                return
            if self._extender.leadership.term != term:
                raise TryAgain(NOT_LEADING)
            if await self._send(request, self._allocate(pod, request.node), version):
                return
            version = 0
        raise TryAgain("the pod kept changing while it was being bound")

    def _is_bound(self, request: BindRequest) -> bool:
        allocation = self._ledger.allocations.get(request.uid)
        return (
            allocation is not None
            and allocation.stage is Stage.BOUND
            and _is_on(allocation.node, request)
        )

    async def _read(self, request: BindRequest) -> Json:
        obj = await self._extender.api.find(pod_path(request.namespace, request.name))
        if obj is None or obj["metadata"]["uid"] != request.uid:
            raise TryAgain(f"there is no pod {request.namespace}/{request.name} with that UID")
        self._extender.pods.put_reply(request.uid, obj)
        if obj["metadata"].get("deletionTimestamp"):
            raise TryAgain("the pod is being deleted")
        return obj

    def _allocate(self, pod: Pod | None, node: str) -> Allocation | None:
        """Confirm the reservation or choose again. None where there is no set to choose."""
        ledger = self._ledger
        if pod is None or not (pod.size or pod.demand.problem) or node in ledger.unmanaged:
            return None
        if pod.served_by_dra:
            raise TryAgain(
                f"the scheduler would give the pod GPUs of {node} through DRA, which knows nothing "
                "of valid sets; check the node's plugin, or leave the node out with node_selector"
            )
        allocation, now = ledger.allocations.get(pod.uid), self._extender.clock()
        if not (
            allocation
            and allocation.node == node
            and allocate.may_take(ledger, pod, placement_of(allocation), now)
        ):
            ledger.release(pod.uid)
            allocation = ledger.reserve(pod, *self._choose(pod, node, now), now)
        ledger.advance(allocation, Stage.BINDING)
        return allocation

    def _choose(self, pod: Pod, node: str, now: float) -> Placement:
        find = allocate.held_placement if pod.gang else allocate.find_placement
        if not pod.demand.problem and (placement := find(self._ledger, pod, {node}, now)):
            return placement
        if pod.gang and not pod.demand.problem:
            raise TryAgain(f"{node} has no set that is held for gang {pod.gang.key}")
        refusal = allocate.refusal(self._ledger, pod, node)
        raise TryAgain(f"{node} cannot take the pod: {refusal.text}")

    async def _send(
        self, request: BindRequest, allocation: Allocation | None, version: int
    ) -> bool:
        """Whether the pod is now bound. False if it had changed, and is worth reading again."""
        outcomes = self._extender.metrics.binds
        annotations = {Assignment.KEY: self._assignment(allocation).dump()} if allocation else {}
        namespace, name, uid, node = request
        try:
            await self._extender.api.bind(namespace, name, uid, version, node, annotations)
        except ApiError as error:
            changed = error.status == HTTPStatus.CONFLICT
            refusal = "conflict" if changed else "refused"
            outcomes.labels("unknown" if error.may_have_happened else refusal).inc()
            if allocation and error.may_have_happened:
                self._in_doubt[uid] = allocation, self._extender.clock()
                await self._settle(*self._in_doubt[uid])
                if self._is_bound(request):
                    return True
            elif allocation:
                self._ledger.advance(allocation, Stage.RESERVED)
            if allocation and allocation.pod.gang and error.is_about_the_object:
                self._ledger.deny(group_of(allocation.pod), error.message)
            if changed:
                return False
            raise
        outcomes.labels("bound").inc()
        if allocation:
            self._ledger.advance(allocation, Stage.BOUND)
            fields = {
                "pod": allocation.pod.namespaced_name,
                "node": node,
                "devices": allocation.devices,
            }
            log.info("bound", extra=fields)
        return True

    def _assignment(self, allocation: Allocation) -> Assignment:
        info, devices = self._ledger.node_infos[allocation.node], placement_of(allocation).devices
        return Assignment(
            uid=allocation.pod.uid,
            node=allocation.node,
            resource=allocation.pod.demand.resource,
            devices=devices,
            partition=info.node.partition_id(info.layout.mask(devices)),
        )

    async def _settle(self, allocation: Allocation, sent_by: float) -> None:
        """Void a Binding whose fate is unknown. The reply shows whether it landed first."""
        uid = allocation.pod.uid
        if self._ledger.allocations.get(uid) is allocation and allocation.stage is Stage.BINDING:
            await self._extender.fence(allocation.pod, sent_by)
            self._ledger.abandon(allocation)
        if self._in_doubt.get(uid) == (allocation, sent_by):
            del self._in_doubt[uid]

    async def _settle_doubts(self) -> None:
        doubts = [doubt for uid, doubt in self._in_doubt.items() if uid not in self._in_flight]
        await for_each(doubts, lambda doubt: self._settle(*doubt))


def _is_on(node: str | None, request: BindRequest) -> bool:
    if node and node != request.node:
        raise TryAgain(f"the pod is already bound to {node}")
    return bool(node)
