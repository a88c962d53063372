"""The nodes open to new pods, indexed by what a pod of each size would destroy there."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from extender.core.board import Board, Damage
from extender.core.pod import Job

_FEW = 32  # So few allowed nodes are quicker to sort afresh than to find in the index.


class Occupant(NamedTuple):
    mask: int
    job: Job
    since: float


@dataclass(slots=True, eq=False)
class Host:
    """A node as placement sees it. After changing one, `Fleet.put` it again."""

    name: str
    board: Board
    busy: int = 0  # Everything not on offer: in use, withheld or held.
    occupants: Sequence[Occupant] = ()
    domain: str | None = None


class _Index:
    """The hosts that can take one size, by damage. It catches up only when asked."""

    def __init__(self, size: int, names: Iterable[str]) -> None:
        self.size = size
        self.tiers: dict[Damage, dict[str, Host]] = {}
        self.tier_of: dict[str, Damage] = {}
        self.stale = dict.fromkeys(names)

    def catch_up(self, hosts: dict[str, Host]) -> None:
        for name in self.stale:
            if (damage := self.tier_of.pop(name, None)) is not None:
                del self.tiers[damage][name]
                if not self.tiers[damage]:
                    del self.tiers[damage]
            host = hosts.get(name)
            if host and (choices := host.board.choices(host.busy, self.size)):
                damage = self.tier_of[name] = choices[0].damage
                self.tiers.setdefault(damage, {})[name] = host
        self.stale.clear()


class Fleet:
    """The hosts of one resource."""

    LARGEST_SET = 64

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.waiting: Counter[int] = Counter()  # Pods with no node yet, by size.
        self.idle_by_domain: dict[str | None, dict[str, Host]] = {}  # Hosts with nothing busy.
        self._idle_in: dict[str, str | None] = {}
        self._indexes: dict[int, _Index] = {}

    def put(self, host: Host) -> None:
        self._invalidate(host.name)
        self.hosts[host.name] = host
        if not host.busy:
            self._idle_in[host.name] = host.domain
            self.idle_by_domain.setdefault(host.domain, {})[host.name] = host

    def remove(self, name: str) -> None:
        if self.hosts.pop(name, None):
            self._invalidate(name)

    def fits(self, size: int) -> bool:
        return bool(self._tiers(size))

    def tiers(
        self, size: int, allowed: Collection[str] | None = None
    ) -> Iterator[tuple[Damage, Iterable[Host]]]:
        """The allowed hosts that can take this size, grouped by damage, least first.

        The groups are lazy and may be empty. Use them before changing the fleet.
        """
        if allowed is not None and len(allowed) <= _FEW:
            index = _Index(size, sorted(allowed))
            index.catch_up(self.hosts)
            tiers, allowed = index.tiers, None
        else:
            tiers = self._tiers(size)
        for damage in sorted(tiers):
            hosts = tiers[damage].values()
            yield damage, hosts if allowed is None else (h for h in hosts if h.name in allowed)

    def _tiers(self, size: int) -> dict[Damage, dict[str, Host]]:
        if size > self.LARGEST_SET:
            return {}
        index = self._indexes.get(size)
        if index is None:
            index = self._indexes[size] = _Index(size, self.hosts)
        if index.stale:
            index.catch_up(self.hosts)
        return index.tiers

    def _invalidate(self, name: str) -> None:
        for index in self._indexes.values():
            index.stale[name] = None
        if name in self._idle_in:
            domain = self._idle_in.pop(name)
            del self.idle_by_domain[domain][name]
            if not self.idle_by_domain[domain]:
                del self.idle_by_domain[domain]
