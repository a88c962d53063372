"""Which sets will come clear by themselves, with nobody evicted."""

from extender.core.board import union
from extender.core.room.clearing import FREE, Clearing, Price, cheapest
from extender.core.room.sites import Resident, Site

_SETTLING = 600.0  # A pod that has just started is not about to end, whatever its age suggests.


def coming_set(site: Site, size: int) -> Clearing | None:
    """A set that is free, or in which every pod is already leaving."""
    return cheapest(site, size, lambda resident: FREE if resident.leaving else None)


def last_chance(site: Site, size: int, waiting_since: float, seat: int) -> Clearing | None:
    """The half-drained set that a larger pod would lose if a smaller one took this seat.

    The larger pod's prospects are the sets that nobody has entered since it began to wait, since
    only those drain in the ordinary course. The seat does no harm while it leaves one on the node.
    """

    def price(resident: Resident) -> Price | None:
        if resident.leaving:
            return FREE
        return Price(0, resident.job.size) if resident.since < waiting_since else None

    if cheapest(site.without(seat), size, price):
        return None
    prospect = cheapest(site, size, price)
    if prospect is None:
        return None
    in_use = prospect.mask & union(each.mask for each in prospect.victims)
    return prospect if 2 * in_use.bit_count() <= size else None


def first_to_drain(site: Site, size: int, now: float) -> Clearing | None:
    """The set whose last pod is expected to end soonest."""
    return cheapest(site, size, lambda resident: _wait_for(resident, now))


def may_hold(held: int, size: int, fleet: int, share: float) -> bool:
    """Whether one more set keeps within this share of the fleet. A small fleet still gets one."""
    return share > 0 and (not held or held + size <= share * fleet)


def time_left(resident: Resident, now: float) -> float:
    """What the pod declared, if that may still be true; else as long again as it has run."""
    job, age = resident.job, max(0.0, now - resident.since)
    left = job.duration - age if job.duration and job.duration > age else age + _SETTLING
    return min(left, job.limit - age) if job.limit and job.limit > age else left


def _wait_for(resident: Resident, now: float) -> Price:
    return FREE if resident.leaving else Price(time_left(resident, now), 1)
