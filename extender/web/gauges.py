"""The fleet's gauges. No label holds the name of a node, a pod or a domain."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from extender.core.fleet import Fleet
from extender.core.holds import Purpose
from extender.core.ledger import Ledger
from extender.core.status.fleet import node_counts
from extender.core.status.gangs import lacks_room, waiting_gangs
from extender.core.status.summary import Summary
from extender.core.status.supply import SizeSupply, Supply, supplies
from extender.runtime.loops import Clock

OTHER = "other"
_WHYS = tuple(purpose.value for purpose in Purpose if purpose is not Purpose.OTHER)
_MOST_VALUES = 8  # Of a label whose values come from annotations.
_MOST_NAMESPACES = 50
_STRIDE = 256
_OTHER_NAMESPACES = "_other"  # No namespace can have this name.

_Samples = Iterable[tuple[Sequence[str], float]]


class FleetCollector(Collector):
    """Collect on the ledger's event loop, never from another thread."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self._summary = Summary()

    async def catch_up(self) -> None:
        """Count the nodes that have changed, a few at a time, so that `collect` finds few left."""
        for _ in range(0, len(self._ledger.node_infos), _STRIDE):
            if self._summary.update(self._ledger, _STRIDE).revision == self._ledger.revision:
                return
            await asyncio.sleep(0)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        summary = self._summary.update(self._ledger)
        # Planning takes too long for a scrape, so only the leader knows that a gang has no room.
        gangs = waiting_gangs(self._ledger)
        resources = supplies(summary, self._ledger, (g for g in gangs if lacks_room(g.wait)))
        yield from _gpus(resources)
        yield _namespaces(resources, self._ledger)
        yield from _sizes(resources)
        yield from _nodes(summary, self._ledger)
        yield from _marks(self._ledger)
        yield from _waits(self._ledger, len(gangs), self._clock())
        yield from _domains(summary)


def _gauge(name: str, text: str, labels: Sequence[str], samples: _Samples) -> GaugeMetricFamily:
    """Samples with the same labels are added up."""
    sums: dict[tuple[str, ...], float] = {}
    for values, amount in samples:
        sums[tuple(values)] = sums.get(tuple(values), 0) + amount
    family = GaugeMetricFamily(f"fabricfit_{name}", text, labels=labels)
    for values, amount in sums.items():
        family.add_metric(values, amount)
    return family


def _single(name: str, text: str, value: float) -> GaugeMetricFamily:
    return _gauge(name, text, (), [((), value)])


def _by(name: str, text: str, label: str, counts: Mapping[str, int]) -> GaugeMetricFamily:
    return _gauge(name, text, [label], (([value], count) for value, count in counts.items()))


def _labelled(resources: list[Supply]) -> list[tuple[str, Supply]]:
    return [(s.resource if rank < _MOST_VALUES else OTHER, s) for rank, s in enumerate(resources)]


def _gpus(resources: list[Supply]) -> Iterator[GaugeMetricFamily]:
    labelled = _labelled(resources)
    yield _gauge(
        "gpus",
        "GPUs by state. The states add up to the fleet.",
        ["resource", "state"],
        (([name, state], count) for name, s in labelled for state, count in s.gpus.items()),
    )
    yield _gauge(
        "stranded_gpus",
        "Free GPUs that waiting pods could use if the fleet were one pool.",
        ["resource"],
        (([name], supply.stranded) for name, supply in labelled),
    )
    yield _gauge(
        "withheld_gpus",
        "Chips that no new pod may get, with those that a pod still has.",
        ["resource"],
        (([name], supply.withheld) for name, supply in labelled),
    )


def _namespaces(resources: list[Supply], ledger: Ledger) -> GaugeMetricFamily:
    label = {supply.resource: name for name, supply in _labelled(resources)}
    pods = (each.pod for each in ledger.allocations.values() if each.node in ledger.node_infos)
    counts = Counter((pod.namespace, pod.demand.resource, pod.demand.size) for pod in pods)
    totals: Counter[str] = Counter()
    for (namespace, _, size), count in counts.items():
        totals[namespace] += size * count
    named = set(sorted(totals, key=lambda name: (-totals[name], name))[:_MOST_NAMESPACES])
    samples = [([name, _OTHER_NAMESPACES], 0) for name in label.values()]
    for (namespace, resource, size), count in counts.items():
        shown = namespace if namespace in named else _OTHER_NAMESPACES
        samples.append(([label.get(resource, OTHER), shown], size * count))
    return _gauge(
        "namespace_gpus",
        f"GPUs that pods have, for the {_MOST_NAMESPACES} namespaces with most, and for the rest.",
        ["resource", "namespace"],
        samples,
    )


def _size_label(each: SizeSupply) -> str:
    return str(each.size) if each.size <= Fleet.LARGEST_SET else OTHER


def _sizes(resources: list[Supply]) -> Iterator[GaugeMetricFamily]:
    labels = ["resource", "size"]
    sizes = [([name, _size_label(e)], e) for name, s in _labelled(resources) for e in s.sizes]
    yield _gauge(
        "free_sets",
        "How many more pods of this size fit, were all of this size.",
        labels,
        ((values, each.fits) for values, each in sizes if each.offered),
    )
    yield _gauge(
        "waiting_pods",
        "GPU pods that wait for a node.",
        labels,
        ((values, each.waiting) for values, each in sizes),
    )
    yield _gauge(
        "unplaceable_pods",
        "Waiting pods beyond the free sets on the nodes they allow, or in a gang with no room.",
        labels,
        ((values, each.unplaceable) for values, each in sizes),
    )
    yield _gauge(
        "unplaceable_gpus",
        "GPUs asked for by the unplaceable pods that more nodes of the fleet's kind could take.",
        ["resource"],
        ((values[:1], each.size * each.unplaceable * each.offered) for values, each in sizes),
    )


def _nodes(summary: Summary, ledger: Ledger) -> Iterator[GaugeMetricFamily]:
    counts = node_counts(summary, ledger)
    states = {"open": counts.open, "closed": summary.closed.total(), "unmanaged": counts.unmanaged}
    yield _by("nodes", "Nodes by whether they take new GPU pods.", "state", states)
    causes = {closure.value: count for closure, count in counts.closed.items()}
    yield _by("closed_nodes", "Managed nodes that take no new GPU pods.", "cause", causes)


def _marks(ledger: Ledger) -> Iterator[GaugeMetricFamily]:
    holds = dict.fromkeys((*_WHYS, OTHER), 0)
    held_gpus = dict(holds)
    sources: Counter[str] = Counter()
    for name in ledger.held_or_restricted:
        info = ledger.node_infos[name]
        for restriction in info.restrictions:
            sources[restriction.source.partition(":")[0]] += 1  # What follows is a name.
        for hold in info.holds:
            why = hold.why if hold.why in _WHYS else OTHER
            holds[why] += 1
            held_gpus[why] += len(hold.devices)
    yield _by("holds", "Sets that are kept for somebody.", "why", holds)
    yield _by("held_gpus", "GPUs in those sets, in use or not.", "why", held_gpus)
    yield _gauge(
        "restrictions",
        "Nodes that are rested, or whose NVLink or composable GPUs are changing.",
        ["source"],
        (
            ([source if rank < _MOST_VALUES else OTHER], count)
            for rank, (source, count) in enumerate(sources.most_common())
        ),
    )


def _waits(ledger: Ledger, gangs: int, now: float) -> Iterator[GaugeMetricFamily]:
    oldest = min([pod.created for pod in ledger.pending.values()], default=now)
    yield _single(
        "longest_wait_seconds", "The age of the oldest waiting pod.", max(0, now - oldest)
    )
    yield _single("gangs", "Gangs with an unfinished member.", len(ledger.gangs))
    yield _single("waiting_gangs", "Gangs with a waiting member.", gangs)


def _domains(summary: Summary) -> Iterator[GaugeMetricFamily]:
    found = summary.domains.values()
    states = dict.fromkeys(("idle", "partial", "full"), 0)
    for each in found:
        states["idle" if each.free == each.gpus else "partial" if each.free else "full"] += 1
    yield _by("domains", "NVLink domains by how much of them is free.", "state", states)
    yield _single(
        "domain_most_idle_nodes",
        "The most idle nodes in one domain, which bounds the next gang.",
        max((each.idle_nodes for each in found), default=0),
    )
