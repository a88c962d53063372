"""Which sets will come clear by themselves, with nobody evicted."""

from extender.core.board import union
from extender.core.room.candidates import FREE, Candidate, Price, cheapest
from extender.core.room.node_view import NodeView, RunningPod

_SETTLING = 600.0  # A pod that has just started is not about to end, whatever its age suggests.


def coming_set(view: NodeView, size: int) -> Candidate | None:
    """A set that is free, or in which every pod is already leaving."""
    return cheapest(view, size, lambda running: FREE if running.leaving else None)


def last_chance(view: NodeView, size: int, waiting_since: float, seat: int) -> Candidate | None:
    """The half-drained set that a larger pod would lose if a smaller one took this seat.

    The larger pod's prospects are the sets that nobody has entered since it began to wait, since
    only those drain in the ordinary course. The seat does no harm while it leaves one on the node.
    """

    def price(running: RunningPod) -> Price | None:
        if running.leaving:
            return FREE
        return Price(0, running.workload.size) if running.since < waiting_since else None

    if cheapest(view.without(seat), size, price):
        return None
    prospect = cheapest(view, size, price)
    if prospect is None:
        return None
    in_use = prospect.mask & union(each.mask for each in prospect.victims)
    return prospect if 2 * in_use.bit_count() <= size else None


def first_to_drain(view: NodeView, size: int, now: float) -> Candidate | None:
    """The set whose last pod is expected to end soonest."""
    return cheapest(view, size, lambda running: _wait_for(running, now))


def may_hold(held: int, size: int, fleet: int, share: float) -> bool:
    """Whether one more set keeps within this share of the fleet. A small fleet still gets one."""
    return share > 0 and (not held or held + size <= share * fleet)


def time_left(running: RunningPod, now: float) -> float:
    """What the pod declared, if that may still be true; else as long again as it has run."""
    workload, age = running.workload, max(0.0, now - running.since)
    left = (
        workload.duration - age
        if workload.duration and workload.duration > age
        else age + _SETTLING
    )
    return min(left, workload.limit - age) if workload.limit and workload.limit > age else left


def _wait_for(running: RunningPod, now: float) -> Price:
    return FREE if running.leaving else Price(time_left(running, now), 1)
