"""The bind verb: one API write that sets the node and the assignment together.

The Binding carries the version of the pod that filter saw. A write that timed out can still
land, so its claim is ended only after a change to the pod has voided that write. A new leader
voids its predecessor's writes in the same way.
"""

import asyncio
import logging
from http import HTTPStatus
from typing import NamedTuple

from extender.core import allocate
from extender.core.allocate import Placement
from extender.core.allocation import Allocation, Stage
from extender.core.pod import Pod
from extender.kube.api import pod_path
from extender.kube.errors import ApiError
from extender.records.assignment import Assignment
from extender.records.base import Json, read_version
from extender.records.pods import read_pod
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
        self._in_doubt: dict[str, Allocation] = {}
        extender.every(1.0, self._settle_doubts)

    async def bind(self, request: BindRequest) -> None:
        """Returns once the pod is known to be on this node, by this call or an earlier one."""
        while earlier := self._in_flight.get(request.uid):
            await earlier.wait()
        self._in_flight[request.uid] = asyncio.Event()
        attempt = self._extender.attempts.pop(request.uid, None)
        try:
            await self._bind(request, attempt.pod if attempt else None)
        except ApiError as error:
            raise TryAgain(f"cannot bind to {request.node}: {error}") from error
        finally:
            self._in_flight.pop(request.uid).set()
            if reservation := self._ledger.reservations.get(request.uid):
                self._ledger.abandon(reservation)

    async def _bind(self, request: BindRequest, pod: Pod | None) -> None:
        term, version = self._extender.leadership.term, pod.resource_version if pod else 0
        if doubtful := self._in_doubt.get(request.uid):
            await self._settle(doubtful)
        for _ in range(_TRIES):
            if not version and not self._is_bound(request):
                obj = await self._read(request)
                if _is_on(obj["spec"].get("nodeName"), request):
                    return
                pod = read_pod(obj, self._extender.settings.resources)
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
        allocation = ledger.allocations.get(pod.uid)
        if not (
            allocation
            and allocation.node == node
            and allocate.may_take(ledger, pod, _placement_of(allocation))
        ):
            ledger.release(pod.uid)
            allocation = ledger.reserve(pod, *self._choose(pod, node), self._extender.clock())
        ledger.advance(allocation, Stage.BINDING)
        return allocation

    def _choose(self, pod: Pod, node: str) -> Placement:
        ledger, gate = self._ledger, self._extender.gang_gate
        waits_for_gang = gate(pod) if gate and pod.gang else None
        placement = None if pod.demand.problem else allocate.held_placement(ledger, pod, {node})
        if not (placement or waits_for_gang or pod.demand.problem):
            placement = allocate.open_placement(ledger, pod, {node}, self._extender.clock())
        if placement is None:
            refusal = waits_for_gang or allocate.refusal(ledger, pod, node)
            raise TryAgain(f"{node} cannot take the pod: {refusal.text}")
        return placement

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
            outcomes.labels("unknown" if error.may_have_happened else "refused").inc()
            if allocation and error.may_have_happened:
                self._in_doubt[uid] = allocation
                await self._settle(allocation)
                if self._is_bound(request):
                    return True
            elif allocation:
                self._ledger.advance(allocation, Stage.RESERVED)
            if error.status == HTTPStatus.CONFLICT:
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
        info, devices = self._ledger.node_infos[allocation.node], _placement_of(allocation).devices
        return Assignment(
            uid=allocation.pod.uid,
            node=allocation.node,
            resource=allocation.pod.demand.resource,
            devices=devices,
            partition=info.node.partition_id(info.layout.mask(devices)),
        )

    async def _settle(self, allocation: Allocation) -> None:
        """Void a Binding whose fate is unknown. The reply shows whether it landed first."""
        uid = allocation.pod.uid
        if self._ledger.allocations.get(uid) is allocation and allocation.stage is Stage.BINDING:
            await self._extender.touch(allocation.pod)
            self._ledger.abandon(allocation)
        if self._in_doubt.get(uid) is allocation:
            del self._in_doubt[uid]

    async def _settle_doubts(self) -> None:
        doubts = [
            allocation for uid, allocation in self._in_doubt.items() if uid not in self._in_flight
        ]
        await for_each(doubts, self._settle)


def _placement_of(allocation: Allocation) -> Placement:
    return Placement(allocation.node, allocation.devices or ())


def _is_on(node: str | None, request: BindRequest) -> bool:
    if node and node != request.node:
        raise TryAgain(f"the pod is already bound to {node}")
    return bool(node)
