"""Counts the waiting pods that the free sets cannot serve, without placing any of them.

Each count is a lower bound. Pods with different rules may want the same free set.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from extender.core.constraints import NodeRules
from extender.core.ledger import Ledger
from extender.core.pending import PendingGroup
from extender.core.status.summary import Shape, Summary

Kind = tuple[str, int]
"""A resource and a size."""

# A scrape cannot pause, so its work is bounded: each rule costs its nodes, and a little more.
_EFFORT = 100_000
_PER_RULE = 200

_LIKENESS = attrgetter("constraints", "demand.resource", "demand.size")


class Unmet(NamedTuple):
    pods: int
    stranding: int  # Those of them for which enough GPUs are free, but in the wrong places.


def unmet_demand(
    summary: Summary, ledger: Ledger, gangs: Iterable[PendingGroup]
) -> dict[Kind, Unmet]:
    """Every waiting member of these gangs counts, since none can start without the others."""
    free = {name: _free(shapes, name) for name, shapes in summary.by_resource.items()}
    members: Counter[Kind] = Counter()
    scattered: Counter[Kind] = Counter()
    others = dict(ledger.pending)
    for group in gangs:
        waiting = filter(None, (others.pop(uid, None) for uid in group.waiting))
        kinds = [(pod.demand.resource, pod.demand.size) for pod in waiting]
        members.update(kinds)
        if kinds and sum(size for _, size in kinds) <= free.get(kinds[0][0], 0):
            scattered.update(kinds)
    promised = _promised(ledger)
    pools: defaultdict[NodeRules, Counter[Kind]] = defaultdict(Counter)
    room = {
        (resource, size): _room(summary.by_resource.get(resource, {}), (resource, size))
        + promised[resource, size].total()
        for resource, fleet in ledger.fleets.items()
        for size in fleet.waiting
    }
    alike = Counter(map(_LIKENESS, others.values()))
    # Where the whole fleet has no set, it does not matter which nodes a pod allows.
    worthwhile = [(key, pods) for key, pods in alike.most_common() if room[key[1:]]]
    for (constraints, resource, size), pods in worthwhile[: _EFFORT // _PER_RULE]:
        pools[constraints.node_rules][resource, size] += pods
    confined: Counter[Kind] = Counter()
    for kind, pods, is_scattered in _short_in_pools(summary, ledger, pools, promised):
        confined[kind] += pods
        scattered[kind] += pods * is_scattered
    unmet = {}
    for kind, sets in room.items():
        resource, size = kind
        beyond = max(0, ledger.fleets[resource].waiting[size] - sets)
        stranding = max(scattered[kind], beyond if size <= free.get(resource, 0) else 0)
        unmet[kind] = Unmet(max(beyond, members[kind] + confined[kind]), stranding)
    return unmet


def _short_in_pools(
    summary: Summary,
    ledger: Ledger,
    pools: Mapping[NodeRules, Counter[Kind]],
    promised: Mapping[Kind, Counter[str]],
) -> Iterator[tuple[Kind, int, bool]]:
    """The pods beyond the sets on the nodes that they allow, and whether those have the GPUs."""
    effort = _EFFORT
    for rules, waiting in pools.items():
        if effort <= 0:
            return
        nodes = ledger.node_labels.eligible(rules)
        effort -= _PER_RULE + len(nodes)
        shapes = summary.shapes_of(nodes)
        for kind, pods in waiting.items():
            kept = sum(promised[kind][node] for node in nodes & promised[kind].keys())
            short = max(0, pods - _room(shapes, kind) - kept)
            yield kind, short, _free(shapes, kind[0]) >= kind[1]


def _room(shapes: Mapping[Shape, int], kind: Kind) -> int:
    resource, size = kind
    return sum(n * s.fits.get(size, 0) for s, n in shapes.items() if s.resource == resource)


def _free(shapes: Mapping[Shape, int], resource: str) -> int:
    return sum(n * shape.free for shape, n in shapes.items() if shape.resource == resource)


def _promised(ledger: Ledger) -> defaultdict[Kind, Counter[str]]:
    """On each node, the sets that waiting pods are about to get. They are not free."""
    promised: defaultdict[Kind, Counter[str]] = defaultdict(Counter)
    for uid in ledger.pending.keys() & ledger.allocations.keys():
        pod = ledger.pending[uid]
        promised[pod.demand.resource, pod.size][ledger.allocations[uid].node] += 1
    for name in ledger.held_or_restricted:
        info = ledger.node_infos[name]
        for hold in info.holds:
            if not info.used or not info.layout.mask(hold.devices) & info.used:
                promised[info.layout.resource, len(hold.devices)][name] += 1
    return promised
