"""The nodes open to new pods, indexed by what a pod of each size would destroy there."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.board import Board, Damage
from extender.core.placement.outlook import Occupant, Outlook

__all__ = ["Fleet", "Host", "Occupant", "Tier"]

_FEW = 32  # So few allowed nodes are quicker to sort afresh than to find in the index.


@dataclass(slots=True, eq=False)
class Host:
    """A node as placement sees it. After changing one, `Fleet.put` it again."""

    name: str
    board: Board
    busy: int = 0  # Everything not on offer: in use, withheld or held.
    occupants: Sequence[Occupant] = ()
    domain: str | None = None
    outlook: Outlook | None = field(default=None, init=False, repr=False)  # The placer's memo.


class Tier(NamedTuple):
    damage: Damage
    idle: bool


Tiers = dict[Tier, dict[str, Host]]
"""Within a tier, the host that has gone longest without a change comes first."""


class _Index:
    """The hosts that can take one size, by tier. It catches up only when asked."""

    def __init__(self, size: int, names: Iterable[str]) -> None:
        self.size = size
        self.tiers: Tiers = {}
        self.tier_of: dict[str, Tier] = {}
        self.stale = dict.fromkeys(names)

    def catch_up(self, hosts: dict[str, Host]) -> None:
        for name in self.stale:
            if (tier := self.tier_of.pop(name, None)) is not None:
                del self.tiers[tier][name]
                if not self.tiers[tier]:
                    del self.tiers[tier]
            host = hosts.get(name)
            if host and (choices := host.board.choices(host.busy, self.size)):
                tier = self.tier_of[name] = Tier(choices[0].damage, not host.busy)
                self.tiers.setdefault(tier, {})[name] = host
        self.stale.clear()


class Fleet:
    """The hosts of one resource."""

    LARGEST_SET = 64

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.waiting: Counter[int] = Counter()  # Pods with no node yet, by size.
        self.idle_by_domain: dict[str | None, dict[str, Host]] = {}  # Hosts with nothing busy.
        self._idle_in: dict[str, str | None] = {}
        self._domains_by_spare: dict[int, dict[str | None, None]] = {}
        self._indexes: dict[int, _Index] = {}

    def put(self, host: Host) -> None:
        self._invalidate(host.name)
        self.hosts[host.name] = host
        host.outlook = None
        if not host.busy:
            self._idle_in[host.name] = host.domain
            self._unrank(host.domain)
            self.idle_by_domain.setdefault(host.domain, {})[host.name] = host
            self._rank(host.domain)

    def remove(self, name: str) -> None:
        if self.hosts.pop(name, None):
            self._invalidate(name)

    def fits(self, size: int) -> bool:
        return bool(self._tiers(size))

    def tiers(
        self, size: int, allowed: Collection[str] | None = None
    ) -> Iterator[tuple[Damage, Iterable[Host]]]:
        """The allowed hosts that can take this size, by damage, least first, used before idle.

        The groups are lazy and may be empty. Use them before changing the fleet.
        """
        for tier, by_name in self.index(size, allowed):
            hosts = by_name.values()
            yield tier.damage, hosts if allowed is None else (h for h in hosts if h.name in allowed)

    def index(
        self, size: int, allowed: Collection[str] | None = None
    ) -> list[tuple[Tier, dict[str, Host]]]:
        """The tiers in order, to be read at once. They may include hosts that are not allowed."""
        if allowed is not None and len(allowed) <= _FEW:
            index = _Index(size, sorted(allowed))
            index.catch_up(self.hosts)
            return sorted(index.tiers.items())
        return sorted(self._tiers(size).items())

    def spare(self, domain: str | None) -> int:
        """How many idle hosts a gang could have in this NVLink domain."""
        return 0 if domain is None else len(self.idle_by_domain.get(domain, ()))

    def idle_names(self) -> Iterator[str]:
        """The idle hosts, from the domain with the fewest to spare to that with the most."""
        for spare in sorted(self._domains_by_spare):
            for domain in self._domains_by_spare[spare]:
                yield from self.idle_by_domain[domain]

    def _tiers(self, size: int) -> Tiers:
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
            self._unrank(domain)
            del self.idle_by_domain[domain][name]
            if self.idle_by_domain[domain]:
                self._rank(domain)
            else:
                del self.idle_by_domain[domain]

    def _rank(self, domain: str | None) -> None:
        self._domains_by_spare.setdefault(self.spare(domain), {})[domain] = None

    def _unrank(self, domain: str | None) -> None:
        if domain in self.idle_by_domain:
            spare = self.spare(domain)
            del self._domains_by_spare[spare][domain]
            if not self._domains_by_spare[spare]:
                del self._domains_by_spare[spare]
