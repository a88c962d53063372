"""The whole fleet as people see it: in the terminal, as JSON, on the page and in the metrics.

Every list is cut to a limit and says how long it really is. Only what is shown is described,
so the status of a large fleet costs little more than that of a small fleet.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from heapq import nsmallest
from operator import attrgetter
from typing import Generic, TypeVar

from extender.core.holds import gang_owner
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.status.gangs import GangStatus, gang_status, waiting_gangs
from extender.core.status.nodes import (
    HoldStatus,
    RestrictionStatus,
    hold_status,
    pod_words,
    restriction_status,
)
from extender.core.status.summary import Closure, DomainStatus, Summary
from extender.core.status.supply import Supply, supplies
from extender.core.status.waits import Reasons, WaitingPod
from extender.core.steps import Steps

T = TypeVar("T")
Source = TypeVar("Source")


@dataclass(frozen=True, slots=True)
class Query:
    limit: int
    namespace: str | None = None  # Of the pods and gangs.
    text: str = ""  # In lower case; to be found in a name.

    def finds(self, *names: str) -> bool:
        return not self.text or self.text in "\n".join(names).lower()


@dataclass(frozen=True)
class Listing(Generic[T]):
    total: int
    items: list[T]


@dataclass(frozen=True, slots=True)
class NodeCounts:
    open: int
    closed: dict[Closure, int]
    unmanaged: int


@dataclass(frozen=True, slots=True)
class FleetStatus:
    node_counts: NodeCounts
    resources: list[Supply]
    waiting: Listing[WaitingPod]
    holds: Listing[HoldStatus]
    restrictions: Listing[RestrictionStatus]
    gangs: Listing[GangStatus]
    domains: Listing[DomainStatus]
    gated: Listing[WaitingPod]


def fleet_status(reasons: Reasons, query: Query) -> Steps[FleetStatus]:
    """Bring the observer's summary up to date first."""
    ledger, summary, now = reasons.observer.ledger, reasons.observer.summary, reasons.now
    without_room = yield from reasons.gangs.without_room()
    yield
    counts, resources = node_counts(summary, ledger), supplies(summary, ledger, without_room)
    yield
    waiting = yield from _list_pods(list(ledger.pending.values()), query, reasons)
    holds, restrictions = _list_holds(ledger, query, now), _list_restrictions(ledger, query, now)
    yield
    gangs = yield from _list_gangs(reasons, query)
    domains = _list_domains(summary, query)
    yield
    behind_gates = [pod for pod in ledger.pods.values() if pod.gated and pod.size]
    gated = yield from _list_pods(behind_gates, query, reasons)
    return FleetStatus(counts, resources, waiting, holds, restrictions, gangs, domains, gated)


def node_counts(summary: Summary, ledger: Ledger) -> NodeCounts:
    closed = {closure: summary.closed[closure] for closure in Closure}
    return NodeCounts(len(summary.shapes) - summary.closed.total(), closed, len(ledger.unmanaged))


def _list_pods(pods: list[Pod], query: Query, reasons: Reasons) -> Steps[Listing[WaitingPod]]:
    """The longest wait first."""
    if query.namespace:
        pods = [pod for pod in pods if pod.namespace == query.namespace]
    if query.text:
        pods = [pod for pod in pods if query.text in pod_words(pod)]
    items = []
    for pod in nsmallest(query.limit, pods, key=attrgetter("created", "name")):
        yield
        items.append((yield from reasons.describe(pod)))
    return Listing(len(pods), items)


def _list_holds(ledger: Ledger, query: Query, now: float) -> Listing[HoldStatus]:
    holds = [
        (info, hold)
        for info, hold in ledger.holds()
        if query.finds(info.node.name, hold.holder, hold.why)
    ]
    return _listing(holds, query, lambda found: hold_status(*found, now))


def _list_restrictions(ledger: Ledger, query: Query, now: float) -> Listing[RestrictionStatus]:
    restrictions = [
        (ledger.node_infos[name], restriction)
        for name in sorted(ledger.held_or_restricted)
        for restriction in ledger.node_infos[name].restrictions
        if query.finds(name, restriction.source)
    ]
    return _listing(restrictions, query, lambda found: restriction_status(*found, now))


def _list_gangs(reasons: Reasons, query: Query) -> Steps[Listing[GangStatus]]:
    """Those with a waiting member first."""
    ledger = reasons.observer.ledger
    waiting = {group.key.name for group in waiting_gangs(ledger)}
    keys = [*sorted(waiting), *sorted(ledger.gangs.keys() - waiting)]
    if query.namespace:
        keys = [
            key
            for key in keys
            if any(pod.namespace == query.namespace for pod in ledger.gangs[key].values())
        ]
    if query.text:
        keys = list(filter(query.finds, keys))
    items = []
    for key in keys[: query.limit]:
        yield
        gang, group = gang_status(ledger, key), ledger.groups.get(gang_owner(key))
        if gang and group and group.waiting:
            pod = min(group.waiting.values(), key=attrgetter("name"))
            _, reason = yield from reasons.why(pod)
            gang = replace(gang, waiting_pod=pod.namespaced_name, reason=reason)
        items += [gang] if gang else []
    return Listing(len(keys), items)


def _list_domains(summary: Summary, query: Query) -> Listing[DomainStatus]:
    """The one with the most idle nodes first, since it bounds the next gang."""
    found = [domain for domain in summary.domains.values() if query.finds(domain.name)]
    found.sort(key=lambda domain: (-domain.idle_nodes, -domain.free, domain.name))
    return _listing(found, query, copy)  # The summary goes on changing its own.


def _listing(found: Sequence[Source], query: Query, describe: Callable[[Source], T]) -> Listing[T]:
    return Listing(len(found), [describe(each) for each in found[: query.limit]])
