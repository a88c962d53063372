"""Works out which pod the kubelet is admitting, since its calls do not say. No I/O.

The kubelet admits one pod at a time, and lists that pod and earlier ones but never a later one.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from extender.core.demand import Role
from extender.plugin.listing import Ids, Listing
from extender.plugin.roster import Roster, Tenant


class Ask(NamedTuple):
    """One container's request."""

    size: int
    available: Ids
    reused: Ids  # From the pod's init containers; the answer must include them.


def unserved(tenants: Iterable[Tenant], listing: Listing) -> list[Tenant]:
    """The listed pods with a container that shows no devices."""
    return [
        t
        for t in tenants
        if t.pod.namespaced_name in listing and _lacks(t, listing[t.pod.namespaced_name])
    ]


def candidates(tenants: Iterable[Tenant], listing: Listing, ask: Ask) -> list[Tenant]:
    """The pods that may be asking, likeliest first.

    There are several where an older kubelet still lists a pod that it has rejected. That one shows
    no devices, so a pod that has some of its own is in the middle of its admission.
    """

    def likelihood(tenant: Tenant) -> tuple[bool, bool, bool, int, bool, int]:
        on_offer = bool(tenant.promised) and tenant.promised <= ask.available
        fresh = not tenant.pod.started
        begun = bool(listing[tenant.pod.namespaced_name] or ask.reused & tenant.given)
        return not tenant.refused, fresh, begun, tenant.first_listed, on_offer, tenant.seniority

    matching = [t for t in unserved(tenants, listing) if _asks_next(t, listing, ask)]
    return sorted(matching, key=likelihood, reverse=True)


def guess(tenants: Iterable[Tenant], ask: Ask) -> Tenant | None:
    """With no List to go by, the oldest waiting pod that fits. A swap leaves both sets valid."""
    waiting = [
        tenant
        for tenant in tenants
        if not (tenant.given or tenant.refused or tenant.pod.started)
        if [need.size for need in tenant.pod.demand.needs[:1]] == [ask.size]
    ]
    return min(waiting, key=lambda t: (not t.promised <= ask.available, t.seniority), default=None)


def claimant(tenants: Iterable[Tenant], devices: Ids) -> Tenant | None:
    """The pod behind an Allocate that no preference came before. One that runs asks no more."""
    waiting = [
        tenant
        for tenant in tenants
        if devices <= tenant.devices and not tenant.pod.started
        if any(need.size == len(devices) for need in tenant.pod.demand.needs)
        if not tenant.given or len(tenant.pod.demand.needs) > 1
    ]
    return min(waiting, key=lambda tenant: tenant.seniority, default=None)


def stranger_goes_on(roster: Roster, before: Listing, listing: Listing) -> bool:
    """Whether a pod that we do not know asks for another container, one List after the last.

    Its devices have just grown, and no pod has come since.
    """
    return listing.keys() <= before.keys() and any(
        containers.keys() - before[title].keys() and roster.uid_of(title) is None
        for title, containers in listing.items()
    )


def _lacks(tenant: Tenant, served: Mapping[str, Ids]) -> bool:
    lasting = {need.container for need in tenant.pod.demand.needs if need.role is not Role.INIT}
    return not lasting <= served.keys() if lasting else not tenant.given


def _asks_next(tenant: Tenant, listing: Listing, ask: Ask) -> bool:
    served = listing[tenant.pod.namespaced_name]
    needs = [need for need in tenant.pod.demand.needs if need.container not in served]
    if not served and not ask.reused:
        needs = needs[:1]
    elif tenant.given and not ask.reused <= tenant.given:
        return False
    return any(need.size == ask.size for need in needs)
