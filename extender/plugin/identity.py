"""Works out which pod the kubelet is admitting, since its calls do not say. No I/O.

The kubelet admits one pod at a time, and lists that pod and earlier ones but never a later one.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from extender.core.demand import Role
from extender.plugin.pod_cache import PodAllocation, PodCache
from extender.plugin.pod_resources import Ids, Listing


class ContainerRequest(NamedTuple):
    """One container's request."""

    size: int
    available: Ids
    reused: Ids  # From the pod's init containers; the answer must include them.


def unserved(allocations: Iterable[PodAllocation], listing: Listing) -> list[PodAllocation]:
    """The listed pods with a container that shows no devices."""
    return [
        each
        for each in allocations
        if each.pod.namespaced_name in listing and _lacks(each, listing[each.pod.namespaced_name])
    ]


def replaced(allocations: Iterable[PodAllocation], listing: Listing) -> list[str]:
    """The UIDs of started pods that are listed with no devices: ended, or a name passed on."""
    started = (each for each in unserved(allocations, listing) if each.pod.started)
    return [each.pod.uid for each in started if not listing[each.pod.namespaced_name]]


def candidates(
    allocations: Iterable[PodAllocation], listing: Listing, request: ContainerRequest
) -> list[PodAllocation]:
    """The pods that may be asking, likeliest first.

    There are several where an older kubelet still lists a pod that it has rejected. That one shows
    no devices, so a pod that has some of its own is in the middle of its admission.
    """

    def likelihood(allocation: PodAllocation) -> tuple[bool, bool, bool, int, bool, int]:
        on_offer = bool(allocation.assigned) and allocation.assigned <= request.available
        fresh = not allocation.pod.started
        begun = bool(
            listing[allocation.pod.namespaced_name] or request.reused & allocation.allocated
        )
        return (
            not allocation.refused,
            fresh,
            begun,
            allocation.first_listed,
            on_offer,
            allocation.first_version,
        )

    matching = [
        each for each in unserved(allocations, listing) if _requests_next(each, listing, request)
    ]
    return sorted(matching, key=likelihood, reverse=True)


def guess(allocations: Iterable[PodAllocation], request: ContainerRequest) -> PodAllocation | None:
    """With no List to go by, the oldest waiting pod that fits. A swap leaves both sets valid."""
    waiting = [
        allocation
        for allocation in allocations
        if not (allocation.allocated or allocation.refused or allocation.pod.started)
        if [need.size for need in allocation.pod.demand.needs[:1]] == [request.size]
    ]
    return min(
        waiting,
        key=lambda each: (not each.assigned <= request.available, each.first_version),
        default=None,
    )


def owner_of(allocations: Iterable[PodAllocation], devices: Ids) -> PodAllocation | None:
    """The pod behind an Allocate that no preference came before. One that runs asks no more."""
    waiting = [
        allocation
        for allocation in allocations
        if devices <= allocation.devices and not allocation.pod.started
        if any(need.size == len(devices) for need in allocation.pod.demand.needs)
        if not allocation.allocated or len(allocation.pod.demand.needs) > 1
    ]
    return min(waiting, key=lambda allocation: allocation.first_version, default=None)


def unknown_pod_continues(pod_cache: PodCache, before: Listing, listing: Listing) -> bool:
    """Whether a pod that we do not know asks for another container, one List after the last.

    Its devices have just grown, and no pod has come since.
    """
    return listing.keys() <= before.keys() and any(
        containers.keys() - before[name].keys() and pod_cache.uid_of(name) is None
        for name, containers in listing.items()
    )


def _lacks(allocation: PodAllocation, served: Mapping[str, Ids]) -> bool:
    lasting = {need.container for need in allocation.pod.demand.needs if need.role is not Role.INIT}
    return not lasting <= served.keys() if lasting else not allocation.allocated


def _requests_next(allocation: PodAllocation, listing: Listing, request: ContainerRequest) -> bool:
    served = listing[allocation.pod.namespaced_name]
    needs = [need for need in allocation.pod.demand.needs if need.container not in served]
    if not served and not request.reused:
        needs = needs[:1]
    elif allocation.allocated and not request.reused <= allocation.allocated:
        return False
    return any(need.size == request.size for need in needs)
