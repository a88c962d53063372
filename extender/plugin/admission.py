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
from extender.plugin.backends.base import Grant
from extender.plugin.guard import Guard, Refused, spell
from extender.plugin.identity import Ask
from extender.plugin.listing import CautiousLister, Ids, Listing, devices_of
from extender.plugin.metrics import Metrics
from extender.plugin.roster import NOTHING, Tenant
from extender.plugin.site import Site
from extender.plugin.starting import Starter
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
class _Ticket:
    """The pod in admission."""

    tenant: Tenant | None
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
        site: Site,
        lister: CautiousLister,
        starter: Starter,
        events: Recorder,
        metrics: Metrics,
    ) -> None:
        self._site, self._lister, self._starter = site, lister, starter
        self._roster, self._view = site.roster, site.view
        self._events, self._metrics = events, metrics
        self._ticket: _Ticket | None = None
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
            return self._site.guard().share(ticket.devices, ask)
        except Exception:
            log.exception("no preference given")
            return ()

    async def allocate(self, ids: Collection[str]) -> Grant:
        """Exposes exactly these devices, or raises Refused."""
        devices = frozenset(ids)
        self._lister.keep_quiet(_ALLOCATE_DUE + self._starter.allocate_deadline)
        try:
            ticket = await self._ticket_for(devices)
            first = not ticket.begun
            self._admit(ticket, devices)
            layout = self._site.hardware.layout
            ordered = layout.ids(layout.mask(devices))
            grant = self._site.hardware.backend.grant(ordered)
            if first:
                await self._starter.hasten(ticket.tenant, ticket.devices)
        finally:
            self._lister.keep_quiet(_REPLY_IN_TRANSIT)
        return replace(grant, variables={**grant.variables, DEVICES_VARIABLE: ",".join(ordered)})

    async def _plan(self, ask: Ask, previous: _Ticket | None) -> _Ticket:
        ticket, listing = await self._identify(ask)
        unfinished = previous and previous.containers_left and previous.devices & ask.available
        if listing is None and previous and unfinished:
            return previous
        tenant = ticket.tenant
        served = (
            devices_of((listing or {}).get(tenant.pod.namespaced_name, {})) if tenant else NOTHING
        )
        listed_before, self._listed = self._listed, listing or {}
        try:
            if tenant and (begun := served | ask.reused):
                ticket.devices, ticket.begun = self._site.guard().complete(tenant, begun), True
            elif not tenant and identity.stranger_goes_on(
                self._roster, listed_before, self._listed
            ):
                raise Refused(_STRANGER)
            else:
                await self._choose(ticket, ask)
        except Refused as refusal:
            ticket.refusal = str(refusal)
        if previous and previous.tenant is tenant and ticket.begun:
            ticket.containers_left = previous.containers_left
        elif tenant:
            ticket.containers_left = len(tenant.pod.demand.needs)
        return ticket

    async def _identify(self, ask: Ask) -> tuple[_Ticket, Listing | None]:
        # The kubelet's main loop is waiting, so reread the likeliest pod while it lists.
        likeliest = identity.guess(self._roster.tenants.values(), ask)
        reread = {likeliest.pod.namespaced_name} if likeliest else set()
        listing, answers = await asyncio.gather(self._list(), self._reread(reread))
        if listing is None:
            await _within_deadline(self._view.reread_all_pods())
            return _Ticket(tenant=identity.guess(self._roster.tenants.values(), ask)), None
        answers = answers and await self._catch_up(listing, ask, reread)
        self._roster.observe(listing)
        found = identity.candidates(self._roster.tenants.values(), listing, ask)
        return _Ticket(tenant=next(iter(found), None), certain=answers and len(found) == 1), listing

    async def _reread(self, titles: set[str]) -> bool:
        return await _within_deadline(self._view.reread_pods(titles), self._view.reread_node())

    async def _list(self) -> Listing | None:
        try:
            async with asyncio.timeout(_READ_DEADLINE):
                return await self._lister.list_now(self._site.hardware.layout.resource)
        except (Transient, TimeoutError) as error:
            log.warning("admitting a pod without the kubelet's list: %r", error)
            return None

    async def _catch_up(self, listing: Listing, ask: Ask, reread: set[str]) -> bool:
        """The kubelet may be ahead of our watch, and a name may have passed to a new pod."""
        tenants = self._roster.tenants.values()
        stale = {title for title in listing if self._roster.uid_of(title) is None}
        stale.update(tenant.pod.namespaced_name for tenant in identity.unserved(tenants, listing))
        if stale - reread and not await _within_deadline(self._view.reread_pods(stale - reread)):
            return False
        found = identity.candidates(tenants, listing, ask)
        return bool(found) or await _within_deadline(self._view.reread_all_pods())

    async def _choose(self, ticket: _Ticket, ask: Ask) -> None:
        tenant, guard = ticket.tenant, self._site.guard()
        if tenant is None or guard.broken_promise(tenant, ask.available):
            fresh = await _within_deadline(self._view.reread_all_pods())
            guard = self._site.guard()
            if not fresh:
                guard = _trusting_the_kubelet(guard, ask.available)
        ticket.departure = guard.broken_promise(tenant, ask.available) if tenant else None
        size = tenant.pod.size if tenant else ask.size
        ticket.devices = guard.choose(tenant, size, ask.available)
        for other in self._roster.tenants.values():
            if other is not tenant and other.given & ticket.devices:
                other.given, other.refused = NOTHING, True  # The kubelet has seen it end.

    async def _ticket_for(self, devices: Ids) -> _Ticket:
        """A container that reuses an init container's devices comes with no preference asked."""
        ticket, tenant = self._ticket, None
        if ticket and ticket.asked == len(devices):
            ticket.asked = None
            if devices <= ticket.devices or ticket.refusal or ticket.begun:
                return ticket
            tenant = ticket.tenant  # The kubelet has overruled our advice.
        elif ticket and ticket.containers_left and ticket.begun and devices <= ticket.devices:
            return ticket
        await _within_deadline(self._view.reread_all_pods(), self._view.reread_node())
        tenant = tenant or identity.claimant(self._roster.tenants.values(), devices)
        self._ticket = self._judge_unadvised(tenant, devices)
        return self._ticket

    def _judge_unadvised(self, tenant: Tenant | None, devices: Ids) -> _Ticket:
        """Devices that we did not propose pass only where we might have."""
        ticket, guard = _Ticket(tenant=tenant), self._site.guard()
        if tenant and devices <= tenant.given:
            ticket.devices, ticket.begun = tenant.given, True
            return ticket
        offer = tenant.promised if tenant and devices <= tenant.promised else devices
        try:
            ticket.devices = guard.choose(tenant, tenant.pod.size if tenant else len(offer), offer)
        except Refused as refusal:
            objection = guard.objection(tenant, offer)
            ticket.refusal = f"{objection}; {refusal}" if objection else str(refusal)
        if tenant:
            ticket.departure = guard.broken_promise(tenant, offer)
            ticket.containers_left = len(tenant.pod.demand.needs)
        return ticket

    def _admit(self, ticket: _Ticket, devices: Ids) -> None:
        refusal = ticket.refusal
        if not refusal and not devices <= ticket.devices:
            refusal = f"devices {spell(devices)} are not part of this pod's set"
        if not refusal and not ticket.begun:
            refusal = self._site.guard().objection(ticket.tenant, ticket.devices)
        if refusal:
            self._refuse(ticket.tenant, devices, refusal)
            raise Refused(refusal)
        if not ticket.certain:
            self._roster.strays.append(ticket.devices)
            self._site.bell.ring()
        if not ticket.begun:
            self._record(ticket)
        ticket.begun, ticket.containers_left = True, max(0, ticket.containers_left - 1)

    def _refuse(self, tenant: Tenant | None, devices: Ids, reason: str) -> None:
        self._ticket = None
        if tenant and not tenant.pod.started:
            tenant.given, tenant.refused = NOTHING, True
            self._site.bell.ring()
        self._metrics.admissions.labels("refused").inc()
        fields = {
            "pod": tenant and tenant.pod.namespaced_name,
            "devices": sorted(devices),
            "reason": reason,
        }
        log.warning("pod refused", extra=fields)

    def _record(self, ticket: _Ticket) -> None:
        tenant, outcome = ticket.tenant, "unassigned"
        if tenant:
            self._roster.give(tenant, ticket.devices)
            if tenant.promised:
                outcome = "assigned" if tenant.promised == ticket.devices else "moved"
            if outcome != "assigned":
                message = (
                    f"the node gave the pod devices {spell(ticket.devices)}: {ticket.departure}"
                )
                self._events.pod(tenant.pod, "DevicesChosen", message, warning=outcome == "moved")
        self._metrics.admissions.labels(outcome).inc()
        fields = {"pod": tenant and tenant.pod.namespaced_name, "devices": sorted(ticket.devices)}
        log.info("pod admitted", extra={**fields, "outcome": outcome})


def _trusting_the_kubelet(guard: Guard, available: Ids) -> Guard:
    """With the API server away, a served pod whose devices are on offer again has ended."""
    return replace(guard, tenants=[t for t in guard.tenants if not t.given or t.given - available])


async def _within_deadline(*reads: Awaitable[None]) -> bool:
    """Whether the API server answered. If not, the watches' view has to do."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_READ_DEADLINE):
            outcomes = await asyncio.gather(*reads, return_exceptions=True)
            if not any(outcomes):
                return True
    log.warning("admitting a pod without a fresh read from the API server")
    return False
