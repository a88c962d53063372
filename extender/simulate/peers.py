"""Other schedulers' placement rules, restated for whole GPUs and partition tables."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from random import Random

from extender.core.board import Board, bits, union
from extender.core.fleet import Fleet, Host
from extender.core.placement.placer import HostSet, Placer
from extender.core.pod import Workload
from extender.simulate.trace import Trace

Rank = tuple[float, ...]


class Peer(Placer, ABC):
    """A rule for one pod, with the rule for gangs that all the peers share."""

    @abstractmethod
    def choose(self, hosts: Iterable[Host], size: int) -> HostSet | None:
        """Where among these hosts a pod goes; None only if it fits on none."""

    @abstractmethod
    def room(self, board: Board, busy: int, size: int) -> int:
        """How many pods of this size the rule would put on a node, one after another."""

    def may_fit(self, fleet: Fleet, size: int) -> bool:
        """A quick test, which passes whenever some node has room."""
        return fleet.fits(size)

    def place(
        self, fleet: Fleet, workload: Workload, now: float, allowed: Collection[str] | None = None
    ) -> HostSet | None:
        return self.choose(_in_order(fleet, allowed), workload.size)

    def place_gang(
        self, fleet: Fleet, workload: Workload, pods: int, now: float
    ) -> list[HostSet] | None:
        """A set for every pod, or None. `best_fit` picks the domains, and `choose` the nodes."""
        size = workload.size
        hosts: defaultdict[str | None, list[Host]] = defaultdict(list)
        room: Counter[str | None] = Counter()
        for host in _in_order(fleet):
            if fitting := self.room(host.board, host.busy, size):
                hosts[host.domain].append(host)
                room[host.domain] += fitting
        if room.total() < pods:
            return None
        sets = []
        for domain, share in best_fit(room, pods).items():
            copies = [Host(host.name, host.board, host.busy) for host in hosts[domain]]
            for _ in range(share):
                chosen = self.choose(copies, size)
                assert chosen, "room() counts only the pods that choose() can place"
                chosen.host.busy |= chosen.mask
                sets.append(HostSet(fleet.hosts[chosen.host.name], chosen.mask))
        return sets

    def learn(self, workload: Workload, lifetime: float) -> None:
        """It has no use for lifetimes."""


def _in_order(fleet: Fleet, allowed: Collection[str] | None = None) -> list[Host]:
    names = fleet.hosts if allowed is None else fleet.hosts.keys() & allowed
    return [fleet.hosts[name] for name in sorted(names)]


def best_fit(room: Mapping[str | None, int], pods: int) -> dict[str | None, int]:
    """How many pods go to each domain, by the rule that Kueue calls BestFit.

    The roomiest domains are filled until one can hold all the rest, and the rest go to the
    tightest that can. That takes the fewest domains. Nodes in no domain come last.
    """
    domains = {domain: spare for domain, spare in room.items() if domain is not None}
    shares: dict[str | None, int] = {}
    while pods and domains:
        enough = [domain for domain, spare in domains.items() if spare >= pods]
        spare_in = domains.__getitem__
        domain = min(enough, key=spare_in) if enough else max(domains, key=spare_in)
        shares[domain] = min(pods, domains.pop(domain))
        pods -= shares[domain]
    return shares | {None: pods} if pods else shares


class Stock(Peer):
    """kube-scheduler spreads pods by count, and the kubelet takes any free devices."""

    def __init__(self) -> None:
        self._random = Random(0)

    def may_fit(self, fleet: Fleet, size: int) -> bool:
        return True

    def choose(self, hosts: Iterable[Host], size: int) -> HostSet | None:
        roomy = [host for host in hosts if host.board.width - host.busy.bit_count() >= size]
        if not roomy:
            return None
        shares = [host.busy.bit_count() / host.board.width for host in roomy]
        least = min(shares)
        host = self._random.choice([h for h, s in zip(roomy, shares, strict=True) if s == least])
        free = [1 << position for position in bits(host.board.everything & ~host.busy)]
        return HostSet(host, union(self._random.sample(free, size)))

    def room(self, board: Board, busy: int, size: int) -> int:
        return (board.width - busy.bit_count()) // size


class ShapeRule(Peer):
    """A rule that looks only at which devices are free. The first of equal nodes wins."""

    def __init__(self) -> None:
        self._offer = cache(self._best_offer)

    @abstractmethod
    def offer(self, board: Board, busy: int, masks: list[int]) -> tuple[Rank, int]:
        """The node's rank, lowest best, and which of these free sets the pod would get."""

    def choose(self, hosts: Iterable[Host], size: int) -> HostSet | None:
        best, lowest = None, None
        for host in hosts:
            offer = self._offer(host.board, host.busy, size)
            if offer and (lowest is None or offer[0] < lowest):
                best, lowest = HostSet(host, offer[1]), offer[0]
        return best

    def room(self, board: Board, busy: int, size: int) -> int:
        pods = 0
        while offer := self._offer(board, busy, size):
            pods, busy = pods + 1, busy | offer[1]
        return pods

    def _best_offer(self, board: Board, busy: int, size: int) -> tuple[Rank, int] | None:
        masks = sorted(choice.mask for choice in board.choices(busy, size))
        return self.offer(board, busy, masks) if masks else None


class FirstFit(ShapeRule):
    """DRA: the first node that has a free partition, and its first."""

    def offer(self, board: Board, busy: int, masks: list[int]) -> tuple[Rank, int]:
        return (), masks[0]


class Koordinator(ShapeRule):
    """The most-allocated node, then the partition that leaves most intact, large ones first."""

    def offer(self, board: Board, busy: int, masks: list[int]) -> tuple[Rank, int]:
        def intact(mask: int) -> int:
            # Sizes 2, 4 and 8 weigh 1, 100 and 10000, as in its source.
            sizes = (p.bit_count() for p in board.partitions if not p & (busy | mask))
            return sum(100 ** (size.bit_length() - 2) for size in sizes if size > 1)

        return (-busy.bit_count() / board.width,), max(masks, key=intact)


class Buddy(ShapeRule):
    """HiveD: split a larger cell only if no smaller one is free, on the fullest such node."""

    def offer(self, board: Board, busy: int, masks: list[int]) -> tuple[Rank, int]:
        def cell(mask: int) -> int:
            around = (p for p in board.partitions if p & mask == mask and not p & busy)
            return max(map(int.bit_count, around), default=mask.bit_count())

        mask = min(masks, key=cell)
        return (cell(mask), -busy.bit_count()), mask


class Fgd(ShapeRule):
    """The spot that adds least to the free GPUs that a pod drawn from the mix could not use.

    As in its paper, it is told the workload's mix in advance. Ties go to the fullest node.
    """

    def __init__(self, sizes: Iterable[int]) -> None:
        super().__init__()
        self._mix = Counter(sizes)

    def offer(self, board: Board, busy: int, masks: list[int]) -> tuple[Rank, int]:
        after, mask = min((self._unusable(board, busy | mask), mask) for mask in masks)
        return (after - self._unusable(board, busy), -busy.bit_count()), mask

    def _unusable(self, board: Board, busy: int) -> int:
        free, room = board.width - busy.bit_count(), board.capacities(busy)
        return sum(pods * (free - size * room.get(size, 0)) for size, pods in self._mix.items())


DEFAULT_POLICY = "fabricfit"
POLICIES: dict[str, Callable[[Trace], Placer]] = {
    DEFAULT_POLICY: lambda _: Placer(),
    "koordinator": lambda _: Koordinator(),
    "buddy": lambda _: Buddy(),
    "fgd": lambda trace: Fgd(task.workload.size for task in trace.tasks for _ in range(task.pods)),
    "first-fit": lambda _: FirstFit(),
    "stock": lambda _: Stock(),
}
