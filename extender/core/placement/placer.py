"""Chooses the node and the set. The extender and the simulator both call this.

docs/placement.md explains the rules.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from math import inf
from operator import itemgetter
from typing import NamedTuple

from extender.core.fleet import Fleet, Host, Tier
from extender.core.placement.cost import CostModel
from extender.core.placement.lifetimes import Lifetimes
from extender.core.placement.outlook import Outlook
from extender.core.placement.sampler import AgeSampler
from extender.core.pod import Workload

TOP_GRADE = 10
_LOWEST_USED_GRADE = 5

_SHORTLIST = 32  # The most hosts that are weighed for one pod.
_NEWEST = 2  # Of each tier's places on the shortlist, these go to the hosts changed last.
_FEW_IDLE = 32
_BURST = 5.0  # Seconds after a pod's start in which more of its burst may follow.
_ALIKE = 0.06  # Pods whose reaches differ by less are expected to last about equally long.


class HostSet(NamedTuple):
    host: Host
    mask: int


class Placer:
    """Puts a pod where it least delays the clearing of large sets."""

    def __init__(self) -> None:
        self._lifetimes = Lifetimes()
        self._sampler = AgeSampler()

    def place(
        self, fleet: Fleet, workload: Workload, now: float, allowed: Collection[str] | None = None
    ) -> HostSet | None:
        """The best set on the allowed nodes; None only if none of them has a free set."""
        tiers = fleet.index(workload.size, allowed)
        idle: Host | None = None
        for position, (tier, hosts) in enumerate(tiers):
            if tier.idle:
                found = filter(None, (idle, _idle_host(fleet, hosts, allowed)))
                idle = min(found, key=lambda host: _idle_peers(fleet, host), default=None)
                if idle and not _idle_peers(fleet, idle):
                    break
            elif any(_among(hosts, allowed)):
                used = [hosts for tier, hosts in tiers[position:] if not tier.idle]
                return self._weigh(fleet, workload, now, *_shortlist(used, allowed))
        return HostSet(idle, idle.board.choices(0, workload.size)[0].mask) if idle else None

    def grade(
        self, fleet: Fleet, workload: Workload, now: float, allowed: Collection[str]
    ) -> dict[str, int]:
        """A score up to TOP_GRADE for each allowed node that has a free set."""
        best = self.place(fleet, workload, now, allowed)
        if best is None:
            return {}
        grades: dict[str, int] = {}
        idle: dict[tuple[int, Tier, int], list[str]] = {}
        next_grade = TOP_GRADE - 1
        for tier, hosts in fleet.index(workload.size, allowed):
            names = [name for name in hosts if name in allowed]
            if tier.idle:
                for name in names:
                    spare = fleet.spare(hosts[name].domain)
                    idle.setdefault((spare if spare > 1 else 0, tier, spare), []).append(name)
            elif names:
                grades.update(dict.fromkeys(names, next_grade))
                next_grade = max(_LOWEST_USED_GRADE, next_grade - 1)
        classes = [idle[key] for key in sorted(idle)]
        # Idle hosts of one class are interchangeable, so they share the top grade.
        winners = [best.host.name] if best.host.busy else classes.pop(0)
        for rank, names in enumerate(classes, 1):
            grades.update(
                dict.fromkeys(names, max(0, min(_LOWEST_USED_GRADE, len(classes)) - rank))
            )
        return grades | dict.fromkeys(winners, TOP_GRADE)

    def learn(self, workload: Workload, lifetime: float) -> None:
        """Hear how long a finished pod held its devices."""
        self._lifetimes.learn(workload, lifetime)

    def _weigh(
        self, fleet: Fleet, workload: Workload, now: float, tightest: list[Host], others: list[Host]
    ) -> HostSet:
        """The cheapest of the closest sets on these used hosts. The tightest offer least damage."""
        if (running := self._sampler.step(fleet, now)) is not None:
            self._lifetimes.count_running(running)
        candidates = [(host, self._outlook(host, now)) for host in tightest]
        # Least damage packs a burst perfectly whatever its order, and nothing else does.
        least_damage = _burst_waits(fleet, workload) or any(
            now - outlook.newest < _BURST for _, outlook in candidates
        )
        if not least_damage:
            candidates += [(host, self._outlook(host, now)) for host in others]
            if least_damage := _alike(outlook for _, outlook in candidates):
                del candidates[len(tightest) :]

        model = CostModel(workload, self._lifetimes.curve(workload, 0.0), now)
        priced = [(model.node_cost(*each), *each) for each in candidates]
        lowest, best = (inf, inf), HostSet(tightest[0], 0)
        for node_cost, host, outlook in sorted(priced, key=itemgetter(0)):
            if (0, node_cost) >= lowest:
                break
            spread, set_cost, mask = model.best_set(host, outlook, least_damage=least_damage)
            if (spread, node_cost + set_cost) < lowest:
                lowest, best = (spread, node_cost + set_cost), HostSet(host, mask)
        return best

    def _outlook(self, host: Host, now: float) -> Outlook:
        if host.outlook is None or now > host.outlook.expires:
            host.outlook = Outlook(host.busy, host.occupants, self._lifetimes, now)
        return host.outlook


def _among(names: Iterable[str], allowed: Collection[str] | None) -> Iterator[str]:
    return iter(names) if allowed is None else filter(allowed.__contains__, names)


def _shortlist(
    tiers: list[dict[str, Host]], allowed: Collection[str] | None
) -> tuple[list[Host], list[Host]]:
    """Some hosts of the first tier, and some of the others.

    A host that has long been unchanged has old pods, and is likely to stay in use. The ones
    changed last are those that a burst is filling.
    """
    picks: list[list[Host]] = []
    room = _SHORTLIST
    for position, hosts in enumerate(tiers):
        if room <= 0:
            break
        share = room // (len(tiers) - position)
        kept_back = sum(min(share, len(later)) for later in tiers[position + 1 :])
        places = max(_NEWEST + 1, room - kept_back)
        names = list(islice(_among(hosts, allowed), places))
        if len(names) == places < len(hosts):
            names[-_NEWEST:] = islice(_among(reversed(hosts), allowed), _NEWEST)
        picks.append([hosts[name] for name in names])
        room -= len(names)
    return picks[0], [host for hosts in picks[1:] for host in hosts]


def _idle_host(
    fleet: Fleet, hosts: dict[str, Host], allowed: Collection[str] | None
) -> Host | None:
    """The one whose NVLink domain has the fewest to spare, so that whole domains stay whole."""
    if len(hosts) <= _FEW_IDLE:
        offered = (hosts[name] for name in _among(hosts, allowed))
        return min(offered, key=lambda host: fleet.spare(host.domain), default=None)
    name = next(filter(hosts.__contains__, _among(fleet.idle_names(), allowed)), None)
    return None if name is None else hosts[name]


def _idle_peers(fleet: Fleet, host: Host) -> int:
    """The other idle hosts of its NVLink domain. Opening it shrinks the gang that fits there."""
    return max(0, fleet.spare(host.domain) - 1)


def _burst_waits(fleet: Fleet, workload: Workload) -> bool:
    """Whether a larger pod that fits is queued too, and could lose its set to this one."""
    return any(
        pods and size > workload.size and fleet.fits(size) for size, pods in fleet.waiting.items()
    )


def _alike(outlooks: Iterable[Outlook]) -> bool:
    """Whether nothing suggests that any of these pods will end much before another."""
    shortest, longest = 1.0, 0.0
    for outlook in outlooks:
        for reach in outlook.reaches():
            shortest, longest = min(shortest, reach), max(longest, reach)
            if longest - shortest > _ALIKE:
                return False
    return True
