"""Answers the kubelet while it admits a pod: first which devices to take, then whether it may.

The kubelet makes these calls one at a time on its main loop, with no timeout. An error from
either fails the pod for good, so every wait here has a deadline after which the pod goes ahead.
"""

import asyncio
import logging
from collections.abc import Awaitable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from extender.kube.events import Recorder
from extender.plugin import identity
from extender.plugin.allocator import Allocator, Refused, format_ids
from extender.plugin.backends.base import ContainerEdits
from extender.plugin.identity import ContainerRequest
from extender.plugin.metrics import Metrics
from extender.plugin.node_state import NodeState
from extender.plugin.pod_cache import NOTHING, PodAllocation
from extender.plugin.pod_resources import Ids, Listing, PausableLister, devices_of
from extender.plugin.prestart import PreStart
from extender.runtime.loops import Transient

log = logging.getLogger(__name__)

DEVICES_VARIABLE = "FABRICFIT_DEVICES"
NUMA_VARIABLE = "FABRICFIT_NUMA_NODES"
_READ_DEADLINE = 2.0
_ALLOCATE_DUE = 10.0  # If no Allocate follows a preference by then, the kubelet has died.
_REPLY_IN_TRANSIT = 0.2
_UNKNOWN_POD = (
    "the pod has GPUs in several containers, and without its record from the API server "
    "they cannot be made one valid set; create it again"
)


@dataclass(slots=True, kw_only=True)
class PendingAdmission:
    """The pod in admission."""

    allocation: PodAllocation | None
    certain: bool = False
    devices: Ids = NOTHING  # Its whole set.
    refusal: str | None = None
    assignment_problem: str | None = None  # Why that set is not its assignment.
    begun: bool = False  # Some container has been served.
    preferred_size: int | None = None  # The size of the request whose Allocate is due.
    containers_left: int = 0


class Admission:
    def __init__(
        self,
        state: NodeState,
        lister: PausableLister,
        prestart: PreStart,
        events: Recorder,
        metrics: Metrics,
    ) -> None:
        self._state, self._lister, self._prestart = state, lister, prestart
        self._pod_cache, self._informers = state.pod_cache, state.informers
        self._events, self._metrics = events, metrics
        self._pending: PendingAdmission | None = None
        self._listed: Listing = {}  # At the last preference.

    async def prefer(
        self, size: int, available: Collection[str], must_include: Collection[str] = ()
    ) -> tuple[str, ...]:
        """Never fails. With no preference to give, it leaves the refusal to Allocate."""
        request = ContainerRequest(size, frozenset(available), frozenset(must_include))
        self._lister.pause(_ALLOCATE_DUE + 4 * _READ_DEADLINE)
        previous, self._pending = self._pending, None
        try:
            self._pending = pending = await self._plan(request, previous)
            pending.preferred_size = size
            return self._state.allocator().share(pending.devices, request)
        except Exception:
            log.exception("no preference given")
            return ()

    async def allocate(self, ids: Collection[str]) -> ContainerEdits:
        """Exposes exactly these devices, or raises Refused."""
        devices = frozenset(ids)
        self._lister.pause(_ALLOCATE_DUE + self._prestart.allocate_deadline)
        try:
            pending = await self._pending_for(devices)
            first = not pending.begun
            self._admit(pending, devices)
            layout = self._state.hardware.layout
            ordered = layout.ids(layout.mask(devices))
            edits = self._state.hardware.backend.container_edits(ordered)
            if first:
                await self._prestart.prepare_early(pending.allocation, pending.devices)
        finally:
            self._lister.pause(_REPLY_IN_TRANSIT)
        variables = {**edits.variables, DEVICES_VARIABLE: ",".join(ordered)}
        if numa_nodes := layout.numa_nodes(layout.mask(devices)):
            variables[NUMA_VARIABLE] = ",".join(map(str, numa_nodes))
        return replace(edits, variables=variables)

    async def _plan(
        self, request: ContainerRequest, previous: PendingAdmission | None
    ) -> PendingAdmission:
        pending, listing = await self._identify(request)
        unfinished = previous and previous.containers_left and previous.devices & request.available
        if listing is None and previous and unfinished:
            return previous
        listed_before, self._listed = self._listed, listing or {}
        if not pending.certain and identity.unknown_pod_continues(
            self._pod_cache, listed_before, self._listed
        ):
            return PendingAdmission(allocation=None, refusal=_UNKNOWN_POD)
        allocation = pending.allocation
        served = (
            devices_of((listing or {}).get(allocation.pod.namespaced_name, {}))
            if allocation
            else NOTHING
        )
        try:
            if allocation and (begun := served | request.reused):
                pending.devices, pending.begun = (
                    self._state.allocator().complete(allocation, begun),
                    True,
                )
            else:
                await self._choose(pending, request)
        except Refused as refusal:
            pending.refusal = str(refusal)
        if previous and previous.allocation is allocation and pending.begun:
            pending.containers_left = previous.containers_left
        elif allocation:
            pending.containers_left = len(allocation.pod.demand.needs)
        return pending

    async def _identify(self, request: ContainerRequest) -> tuple[PendingAdmission, Listing | None]:
        # The kubelet's main loop is waiting, so reread the likeliest pod while it lists.
        likeliest = identity.guess(self._pod_cache.allocations.values(), request)
        reread = {likeliest.pod.namespaced_name} if likeliest else set()
        listing, answers = await asyncio.gather(self._list(), self._reread(reread))
        if listing is None:
            await _within_deadline(self._informers.reread_all_pods())
            return PendingAdmission(
                allocation=identity.guess(self._pod_cache.allocations.values(), request)
            ), None
        answers = answers and await self._catch_up(listing, request, reread)
        if not answers:
            for uid in identity.replaced(self._pod_cache.allocations.values(), listing):
                self._pod_cache.drop(uid)
        self._pod_cache.observe(listing)
        found = identity.candidates(self._pod_cache.allocations.values(), listing, request)
        return PendingAdmission(
            allocation=next(iter(found), None), certain=answers and len(found) == 1
        ), listing

    async def _reread(self, names: set[str]) -> bool:
        return await _within_deadline(
            self._informers.reread_pods(names), self._informers.reread_node()
        )

    async def _list(self) -> Listing | None:
        try:
            async with asyncio.timeout(_READ_DEADLINE):
                return await self._lister.list_now(self._state.hardware.layout.resource)
        except (Transient, TimeoutError) as error:
            log.warning("admitting a pod without the kubelet's list: %r", error)
            return None

    async def _catch_up(
        self, listing: Listing, request: ContainerRequest, reread: set[str]
    ) -> bool:
        """The kubelet may be ahead of our watch, and a name may have passed to a new pod."""
        allocations = self._pod_cache.allocations.values()
        stale = {name for name in listing if self._pod_cache.uid_of(name) is None}
        stale.update(
            allocation.pod.namespaced_name for allocation in identity.unserved(allocations, listing)
        )
        if stale - reread and not await _within_deadline(
            self._informers.reread_pods(stale - reread)
        ):
            return False
        found = identity.candidates(allocations, listing, request)
        return bool(found) or await _within_deadline(self._informers.reread_all_pods())

    async def _choose(self, pending: PendingAdmission, request: ContainerRequest) -> None:
        allocation, allocator = pending.allocation, self._state.allocator()
        if allocation is None or allocator.assignment_problem(allocation, request.available):
            fresh = await _within_deadline(self._informers.reread_all_pods())
            allocator = self._state.allocator()
            if not fresh:
                allocator = _without_ended_pods(allocator, request.available)
        pending.assignment_problem = (
            allocator.assignment_problem(allocation, request.available) if allocation else None
        )
        size = allocation.pod.size if allocation else request.size
        pending.devices = allocator.choose(allocation, size, request.available)
        for other in self._pod_cache.allocations.values():
            if other is not allocation and other.allocated & pending.devices:
                other.allocated, other.refused = NOTHING, True  # The kubelet has seen it end.

    async def _pending_for(self, devices: Ids) -> PendingAdmission:
        """A container that reuses an init container's devices comes with no preference asked."""
        pending, allocation = self._pending, None
        if pending and pending.preferred_size == len(devices):
            pending.preferred_size = None
            if devices <= pending.devices or pending.refusal or pending.begun:
                return pending
            allocation = pending.allocation  # The kubelet has overruled our preference.
        elif pending and pending.containers_left and pending.begun and devices <= pending.devices:
            return pending
        await _within_deadline(self._informers.reread_all_pods(), self._informers.reread_node())
        allocation = allocation or identity.owner_of(self._pod_cache.allocations.values(), devices)
        self._pending = self._check_kubelets_choice(allocation, devices)
        return self._pending

    def _check_kubelets_choice(
        self, allocation: PodAllocation | None, devices: Ids
    ) -> PendingAdmission:
        """Devices that we did not propose pass only where we might have."""
        pending, allocator = PendingAdmission(allocation=allocation), self._state.allocator()
        if allocation and devices <= allocation.allocated:
            pending.devices, pending.begun = allocation.allocated, True
            return pending
        offer = allocation.assigned if allocation and devices <= allocation.assigned else devices
        try:
            pending.devices = allocator.choose(
                allocation, allocation.pod.size if allocation else len(offer), offer
            )
        except Refused as refusal:
            objection = allocator.objection(allocation, offer)
            pending.refusal = f"{objection}; {refusal}" if objection else str(refusal)
        if allocation:
            pending.assignment_problem = allocator.assignment_problem(allocation, offer)
            pending.containers_left = len(allocation.pod.demand.needs)
        return pending

    def _admit(self, pending: PendingAdmission, devices: Ids) -> None:
        refusal = pending.refusal
        if not refusal and not devices <= pending.devices:
            refusal = f"devices {format_ids(devices)} are not part of this pod's set"
        if not refusal and not pending.begun:
            refusal = self._state.allocator().objection(pending.allocation, pending.devices)
        if refusal:
            self._refuse(pending.allocation, devices, refusal)
            raise Refused(refusal)
        if not pending.certain:
            self._pod_cache.unattributed.append(pending.devices)
            self._state.notifier.notify()
        if not pending.begun:
            self._record(pending)
        pending.begun, pending.containers_left = True, max(0, pending.containers_left - 1)

    def _refuse(self, allocation: PodAllocation | None, devices: Ids, reason: str) -> None:
        self._pending = None
        if allocation and not allocation.pod.started:
            allocation.allocated, allocation.refused = NOTHING, True
            self._state.notifier.notify()
        self._metrics.admissions.labels("refused").inc()
        fields = {
            "pod": allocation and allocation.pod.namespaced_name,
            "devices": sorted(devices),
            "reason": reason,
        }
        log.warning("pod refused", extra=fields)

    def _record(self, pending: PendingAdmission) -> None:
        allocation, outcome = pending.allocation, "unassigned"
        if allocation:
            self._pod_cache.set_allocated(allocation, pending.devices)
            if allocation.assigned:
                outcome = "assigned" if allocation.assigned == pending.devices else "moved"
            if outcome != "assigned":
                devices = format_ids(pending.devices)
                message = f"the node gave the pod devices {devices}: {pending.assignment_problem}"
                self._events.pod(
                    allocation.pod, "DevicesChosen", message, warning=outcome == "moved"
                )
        self._metrics.admissions.labels(outcome).inc()
        fields = {
            "pod": allocation and allocation.pod.namespaced_name,
            "devices": sorted(pending.devices),
        }
        log.info("pod admitted", extra={**fields, "outcome": outcome})


def _without_ended_pods(allocator: Allocator, available: Ids) -> Allocator:
    """With the API server away, a served pod whose devices are on offer again has ended."""
    return replace(
        allocator,
        allocations=[
            each
            for each in allocator.allocations
            if not each.allocated or each.allocated - available
        ],
    )


async def _within_deadline(*reads: Awaitable[None]) -> bool:
    """Whether the API server answered. If not, the watches' view has to do."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_READ_DEADLINE):
            outcomes = await asyncio.gather(*reads, return_exceptions=True)
            if not any(outcomes):
                return True
    log.warning("admitting a pod without a fresh read from the API server")
    return False
