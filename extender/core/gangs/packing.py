"""Seats a whole gang inside one domain. It changes nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from extender.core.fleet import Fleet, Host
from extender.core.gangs.domains import Domain
from extender.core.placement.placer import HostSet, Placer
from extender.core.pod import Pod


class Member(NamedTuple):
    key: str  # Of the hold that will keep its set.
    pod: Pod  # For a member that does not exist yet, one like it.
    allowed: Collection[str] | None  # The nodes that passed kube-scheduler's filters; None for all.


class Place(NamedTuple):
    member: Member
    node: str
    mask: int


class Plan(NamedTuple):
    """If no domain seats everybody, the attempt that seated the most."""

    domain: Domain | None
    places: list[Place]
    complete: bool = False

    def shared_nodes(self) -> dict[str, list[Pod]]:
        pods: dict[str, list[Pod]] = {}
        for place in self.places:
            pods.setdefault(place.node, []).append(place.member.pod)
        return {node: there for node, there in pods.items() if len(there) > 1}


MayShare = Callable[[str, Sequence[Pod]], bool]
"""Whether these pods, each of which could run on this node, can do so together."""


class Seater(NamedTuple):
    placer: Placer
    may_share: MayShare
    now: float

    def plan(self, domains: Collection[Domain], members: Sequence[Member]) -> Plan:
        """The tightest domain that fits, which leaves the roomier ones to larger gangs."""
        size = min(member.pod.size for member in members)
        best = Plan(None, [])
        roomy = [domain for domain in domains if domain.room(size) >= len(members)]
        tight = [domain for domain in domains if 0 < domain.room(size) < len(members)]
        roomy.sort(key=lambda domain: (domain.name is None, domain.room(size), domain.order))
        tight.sort(key=lambda domain: (-domain.room(size), domain.order))
        for domain in (*roomy, *tight):
            if domain.room(size) <= len(best.places):
                break
            places = self._seat(domain, members)
            if len(places) == len(members):
                return Plan(domain, places, complete=True)
            if len(places) > len(best.places):
                best = Plan(domain, places)
        return best

    def _seat(self, domain: Domain, members: Sequence[Member]) -> list[Place]:
        """Greedy, so unlike members get two tries: the largest first, and the choosiest first."""
        offers = {id(member.allowed): member.allowed for member in members}
        nodes = {
            offer: {host.name for host in domain.hosts if allowed is None or host.name in allowed}
            for offer, allowed in offers.items()
        }
        queue = [(member, nodes[id(member.allowed)]) for member in members]
        largest = sorted(queue, key=lambda each: (-each[0].pod.size, len(each[1])))
        choosiest = sorted(queue, key=lambda each: (len(each[1]), -each[0].pod.size))
        places = self._seat_in_turn(domain.hosts, largest)
        if len(places) < len(members) and choosiest != largest:
            return max(places, self._seat_in_turn(domain.hosts, choosiest), key=len)
        return places

    def _seat_in_turn(
        self, hosts: Iterable[Host], queue: Sequence[tuple[Member, set[str]]]
    ) -> list[Place]:
        fleet = Fleet()
        for host in hosts:
            fleet.put(host)
        places: list[Place] = []
        seated: dict[str, list[Pod]] = {}  # On the nodes that are not yet full.
        to_come = Counter(member.pod.size for member, _ in queue)
        for member, allowed in queue:
            pod = member.pod
            to_come[pod.size] -= 1
            barred = {n for n, there in seated.items() if not self.may_share(n, [*there, pod])}
            if spot := self.placer.place(fleet, pod.workload, self.now, allowed - barred):
                mask = _leaving_most_room(spot, pod.size) if to_come[pod.size] else spot.mask
                host = replace(spot.host, busy=spot.host.busy | mask)
                fleet.put(host)
                places.append(Place(member, host.name, mask))
                seated.setdefault(host.name, []).append(pod)
                if host.busy == host.board.everything:
                    del seated[host.name]
        return places


def _leaving_most_room(spot: HostSet, size: int) -> int:
    """Where sets cross, the one that spares the larger sets can spoil two of its own size."""
    board, busy = spot.host.board, spot.host.busy
    masks = (spot.mask, *(choice.mask for choice in board.choices(busy, size)))
    return max(masks, key=lambda mask: board.capacities(busy | mask)[size])
