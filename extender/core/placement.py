"""Chooses the node and the set. The extender and the simulator both call this."""

from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

from extender.core.fleet import Fleet, Host
from extender.core.pod import Job

TOP_GRADE = 10
_SHORTLIST = 64


class Spot(NamedTuple):
    host: Host
    mask: int


class Placer:
    """Takes the set that destroys the least, and among equals the fullest node."""

    def place(
        self, fleet: Fleet, job: Job, now: float, allowed: Collection[str] | None = None
    ) -> Spot | None:
        """The best spot on the allowed nodes; None only if none of them has a free set."""
        for _, hosts in fleet.tiers(job.size, allowed):
            if shortlist := list(islice(hosts, _SHORTLIST)):
                host = max(shortlist, key=lambda host: host.busy.bit_count())
                return Spot(host, host.board.choices(host.busy, job.size)[0].mask)
        return None

    def choose_set(self, host: Host, job: Job, now: float) -> int | None:
        """The best set on a node that somebody else chose."""
        return host.board.best(host.busy, job.size)

    def grade(self, fleet: Fleet, job: Job, now: float, allowed: Collection[str]) -> dict[str, int]:
        """A score up to TOP_GRADE for each allowed node that has a free set."""
        tiers = [names for _, hosts in fleet.tiers(job.size, allowed) if (names := list(hosts))]
        step = TOP_GRADE / max(1, len(tiers) - 1)
        return {
            host.name: round(TOP_GRADE - rank * step)
            for rank, hosts in enumerate(tiers)
            for host in hosts
        }

    def learn(self, job: Job, lifetime: float) -> None:
        """Hear how long a finished pod held its devices."""
