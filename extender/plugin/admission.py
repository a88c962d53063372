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
from extender.plugin.allocator import Allocator, Refused, spell
from extender.plugin.backends.base import ContainerEdits
from extender.plugin.identity import Ask
from extender.plugin.metrics import Metrics
from extender.plugin.node_state import NodeState
from extender.plugin.pod_cache import NOTHING, PodAllocation
from extender.plugin.pod_resources import CautiousLister, Ids, Listing, devices_of
from extender.plugin.prestart import PreStart
from extender.runtime.loops import Transient

log = logging.getLogger(__name__)

DEVICES_VARIABLE = "FABRICFIT_DEVICES"
_READ_DEADLINE = 2.0
_ALLOCATE_DUE = 10.0  # If no Allocate follows a preference by then, the kubelet has died.
_REPLY_IN_TRANSIT = 0.2
_STRANGER = (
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
    departure: str | None = None  # Why that set is not its assignment.
    begun: bool = False  # Some container has been served.
    asked: int | None = None  # The size of the request whose Allocate is due.
    containers_left: int = 0


class Admission:
    def __init__(
        self,
        state: NodeState,
        lister: CautiousLister,
        prestart: PreStart,
        events: Recorder,
        metrics: Metrics,
    ) -> None:
        self._state, self._lister, self._prestart = state, lister, prestart
        self._pod_cache, self._informers = state.pod_cache, state.informers
        self._events, self._metrics = events, metrics
        self._ticket: PendingAdmission | None = None
        self._listed: Listing = {}  # At the last preference.

    async def prefer(
        self, size: int, available: Collection[str], must_include: Collection[str] = ()
    ) -> tuple[str, ...]:
        """Never fails. With nothing to advise, it leaves the refusal to Allocate."""
        ask = Ask(size, frozenset(available), frozenset(must_include))
        self._lister.keep_quiet(_ALLOCATE_DUE + 4 * _READ_DEADLINE)
        previous, self._ticket = self._ticket, None
        try:
            self._ticket = ticket = await self._plan(ask, previous)
            ticket.asked = size
            return self._state.allocator().share(ticket.devices, ask)
        except Exception:
            log.exception("no preference given")
            return ()

    async def allocate(self, ids: Collection[str]) -> ContainerEdits:
        """Exposes exactly these devices, or raises Refused."""
        devices = frozenset(ids)
        self._lister.keep_quiet(_ALLOCATE_DUE + self._prestart.allocate_deadline)
        try:
            ticket = await self._ticket_for(devices)
            first = not ticket.begun
            self._admit(ticket, devices)
            layout = self._state.hardware.layout
            ordered = layout.ids(layout.mask(devices))
            grant = self._state.hardware.backend.container_edits(ordered)
            if first:
                await self._prestart.hasten(ticket.allocation, ticket.devices)
        finally:
            self._lister.keep_quiet(_REPLY_IN_TRANSIT)
        return replace(grant, variables={**grant.variables, DEVICES_VARIABLE: ",".join(ordered)})

    async def _plan(self, ask: Ask, previous: PendingAdmission | None) -> PendingAdmission:
        ticket, listing = await self._identify(ask)
        unfinished = previous and previous.containers_left and previous.devices & ask.available
        if listing is None and previous and unfinished:
            return previous
        allocation = ticket.allocation
        served = (
            devices_of((listing or {}).get(allocation.pod.namespaced_name, {}))
            if allocation
            else NOTHING
        )
        listed_before, self._listed = self._listed, listing or {}
        try:
            if allocation and (begun := served | ask.reused):
                ticket.devices, ticket.begun = (
                    self._state.allocator().complete(allocation, begun),
                    True,
                )
            elif not allocation and identity.stranger_goes_on(
                self._pod_cache, listed_before, self._listed
            ):
                raise Refused(_STRANGER)
            else:
                await self._choose(ticket, ask)
        except Refused as refusal:
            ticket.refusal = str(refusal)
        if previous and previous.allocation is allocation and ticket.begun:
            ticket.containers_left = previous.containers_left
        elif allocation:
            ticket.containers_left = len(allocation.pod.demand.needs)
        return ticket

    async def _identify(self, ask: Ask) -> tuple[PendingAdmission, Listing | None]:
        # The kubelet's main loop is waiting, so reread the likeliest pod while it lists.
        likeliest = identity.guess(self._pod_cache.allocations.values(), ask)
        reread = {likeliest.pod.namespaced_name} if likeliest else set()
        listing, answers = await asyncio.gather(self._list(), self._reread(reread))
        if listing is None:
            await _within_deadline(self._informers.reread_all_pods())
            return PendingAdmission(
                allocation=identity.guess(self._pod_cache.allocations.values(), ask)
            ), None
        answers = answers and await self._catch_up(listing, ask, reread)
        self._pod_cache.observe(listing)
        found = identity.candidates(self._pod_cache.allocations.values(), listing, ask)
        return PendingAdmission(
            allocation=next(iter(found), None), certain=answers and len(found) == 1
        ), listing

    async def _reread(self, titles: set[str]) -> bool:
        return await _within_deadline(
            self._informers.reread_pods(titles), self._informers.reread_node()
        )

    async def _list(self) -> Listing | None:
        try:
            async with asyncio.timeout(_READ_DEADLINE):
                return await self._lister.list_now(self._state.hardware.layout.resource)
        except (Transient, TimeoutError) as error:
            log.warning("admitting a pod without the kubelet's list: %r", error)
            return None

    async def _catch_up(self, listing: Listing, ask: Ask, reread: set[str]) -> bool:
        """The kubelet may be ahead of our watch, and a name may have passed to a new pod."""
        allocations = self._pod_cache.allocations.values()
        stale = {title for title in listing if self._pod_cache.uid_of(title) is None}
        stale.update(
            allocation.pod.namespaced_name for allocation in identity.unserved(allocations, listing)
        )
        if stale - reread and not await _within_deadline(
            self._informers.reread_pods(stale - reread)
        ):
            return False
        found = identity.candidates(allocations, listing, ask)
        return bool(found) or await _within_deadline(self._informers.reread_all_pods())

    async def _choose(self, ticket: PendingAdmission, ask: Ask) -> None:
        allocation, allocator = ticket.allocation, self._state.allocator()
        if allocation is None or allocator.broken_promise(allocation, ask.available):
            fresh = await _within_deadline(self._informers.reread_all_pods())
            allocator = self._state.allocator()
            if not fresh:
                allocator = _trusting_the_kubelet(allocator, ask.available)
        ticket.departure = (
            allocator.broken_promise(allocation, ask.available) if allocation else None
        )
        size = allocation.pod.size if allocation else ask.size
        ticket.devices = allocator.choose(allocation, size, ask.available)
        for other in self._pod_cache.allocations.values():
            if other is not allocation and other.given & ticket.devices:
                other.given, other.refused = NOTHING, True  # The kubelet has seen it end.

    async def _ticket_for(self, devices: Ids) -> PendingAdmission:
        """A container that reuses an init container's devices comes with no preference asked."""
        ticket, allocation = self._ticket, None
        if ticket and ticket.asked == len(devices):
            ticket.asked = None
            if devices <= ticket.devices or ticket.refusal or ticket.begun:
                return ticket
            allocation = ticket.allocation  # The kubelet has overruled our advice.
        elif ticket and ticket.containers_left and ticket.begun and devices <= ticket.devices:
            return ticket
        await _within_deadline(self._informers.reread_all_pods(), self._informers.reread_node())
        allocation = allocation or identity.claimant(self._pod_cache.allocations.values(), devices)
        self._ticket = self._judge_unadvised(allocation, devices)
        return self._ticket

    def _judge_unadvised(self, allocation: PodAllocation | None, devices: Ids) -> PendingAdmission:
        """Devices that we did not propose pass only where we might have."""
        ticket, allocator = PendingAdmission(allocation=allocation), self._state.allocator()
        if allocation and devices <= allocation.given:
            ticket.devices, ticket.begun = allocation.given, True
            return ticket
        offer = allocation.promised if allocation and devices <= allocation.promised else devices
        try:
            ticket.devices = allocator.choose(
                allocation, allocation.pod.size if allocation else len(offer), offer
            )
        except Refused as refusal:
            objection = allocator.objection(allocation, offer)
            ticket.refusal = f"{objection}; {refusal}" if objection else str(refusal)
        if allocation:
            ticket.departure = allocator.broken_promise(allocation, offer)
            ticket.containers_left = len(allocation.pod.demand.needs)
        return ticket

    def _admit(self, ticket: PendingAdmission, devices: Ids) -> None:
        refusal = ticket.refusal
        if not refusal and not devices <= ticket.devices:
            refusal = f"devices {spell(devices)} are not part of this pod's set"
        if not refusal and not ticket.begun:
            refusal = self._state.allocator().objection(ticket.allocation, ticket.devices)
        if refusal:
            self._refuse(ticket.allocation, devices, refusal)
            raise Refused(refusal)
        if not ticket.certain:
            self._pod_cache.strays.append(ticket.devices)
            self._state.notifier.ring()
        if not ticket.begun:
            self._record(ticket)
        ticket.begun, ticket.containers_left = True, max(0, ticket.containers_left - 1)

    def _refuse(self, allocation: PodAllocation | None, devices: Ids, reason: str) -> None:
        self._ticket = None
        if allocation and not allocation.pod.started:
            allocation.given, allocation.refused = NOTHING, True
            self._state.notifier.ring()
        self._metrics.admissions.labels("refused").inc()
        fields = {
            "pod": allocation and allocation.pod.namespaced_name,
            "devices": sorted(devices),
            "reason": reason,
        }
        log.warning("pod refused", extra=fields)

    def _record(self, ticket: PendingAdmission) -> None:
        allocation, outcome = ticket.allocation, "unassigned"
        if allocation:
            self._pod_cache.give(allocation, ticket.devices)
            if allocation.promised:
                outcome = "assigned" if allocation.promised == ticket.devices else "moved"
            if outcome != "assigned":
                message = (
                    f"the node gave the pod devices {spell(ticket.devices)}: {ticket.departure}"
                )
                self._events.pod(
                    allocation.pod, "DevicesChosen", message, warning=outcome == "moved"
                )
        self._metrics.admissions.labels(outcome).inc()
        fields = {
            "pod": allocation and allocation.pod.namespaced_name,
            "devices": sorted(ticket.devices),
        }
        log.info("pod admitted", extra={**fields, "outcome": outcome})


def _trusting_the_kubelet(allocator: Allocator, available: Ids) -> Allocator:
    """With the API server away, a served pod whose devices are on offer again has ended."""
    return replace(
        allocator,
        allocations=[t for t in allocator.allocations if not t.given or t.given - available],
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
