"""Chooses whom to preempt: the lowest priority, then the fewest pods, then the least work lost."""

from extender.core.room.candidates import FREE, Candidate, Consent, Price, cheapest
from extender.core.room.node_view import Allowance, NodeView, RunningPod, overdrawn

_GANG = 1 << 33  # Above any priority: evicting one member wastes the work of them all.


def choose_victims(
    view: NodeView, size: int, priority: int, now: float, consent: Consent | None = None
) -> Candidate | None:
    """The cheapest set that pods of lower priority stand in. Those that are leaving are free."""

    def price(running: RunningPod) -> Price | None:
        if running.leaving:
            return FREE
        return eviction_price(running, now) if running.priority < priority else None

    return cheapest(view, size, price, consent)


def eviction_price(running: RunningPod, now: float) -> Price:
    work = running.workload.size * max(0.0, now - running.since)
    return Price(running.priority + _GANG * running.in_gang, 1, work)


def within(allowance: Allowance) -> Consent | None:
    """Consent to what the disruption budgets allow."""
    return (lambda residents: not overdrawn(allowance, residents)) if allowance else None
