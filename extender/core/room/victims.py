"""Chooses whom to preempt: the lowest priority, then the fewest pods, then the least work lost."""

from extender.core.room.clearing import FREE, Clearing, Consent, Price, cheapest
from extender.core.room.sites import Allowance, Resident, Site, overdrawn

_GANG = 1 << 33  # Above any priority: evicting one member wastes the work of them all.


def choose_victims(
    site: Site, size: int, priority: int, now: float, consent: Consent | None = None
) -> Clearing | None:
    """The cheapest set that pods of lower priority stand in. Those that are leaving are free."""

    def price(resident: Resident) -> Price | None:
        if resident.leaving:
            return FREE
        return eviction_price(resident, now) if resident.priority < priority else None

    return cheapest(site, size, price, consent)


def eviction_price(resident: Resident, now: float) -> Price:
    work = resident.job.size * max(0.0, now - resident.since)
    return Price(resident.priority + _GANG * resident.in_gang, 1, work)


def within(allowance: Allowance) -> Consent | None:
    """Consent to what the disruption budgets allow."""
    return (lambda residents: not overdrawn(allowance, residents)) if allowance else None
