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

from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.status.nodes import (
    HoldStatus,
    RestrictionStatus,
    hold_status,
    pod_words,
    restriction_status,
)
from extender.core.status.summary import Closure, DomainStatus, Summary
from extender.core.status.supply import Supply, supplies
from extender.core.status.waits import GangStatus, Reasons, WaitingPod, waiting_gangs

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


def fleet_status(summary: Summary, ledger: Ledger, query: Query, now: float) -> FleetStatus:
    return FleetStatus(
        node_counts(summary, ledger),
        supplies(summary, ledger),
        list_waiting(summary, ledger, query, now),
        list_holds(ledger, query, now),
        list_restrictions(ledger, query, now),
        list_gangs(summary, ledger, query, now),
        list_domains(summary, query),
        list_gated(summary, ledger, query, now),
    )


def node_counts(summary: Summary, ledger: Ledger) -> NodeCounts:
    closed = {closure: summary.closed[closure] for closure in Closure}
    return NodeCounts(len(summary.shapes) - summary.closed.total(), closed, len(ledger.unmanaged))


def list_waiting(summary: Summary, ledger: Ledger, query: Query, now: float) -> Listing[WaitingPod]:
    return _list_pods(list(ledger.pending.values()), query, Reasons(summary, ledger, now).of)


def list_gated(summary: Summary, ledger: Ledger, query: Query, now: float) -> Listing[WaitingPod]:
    reasons = Reasons(summary, ledger, now)
    gated = [pod for pod in ledger.pods.values() if pod.gated and pod.size]
    why = "it has a scheduling gate, so no scheduler looks at it yet"
    return _list_pods(gated, query, lambda pod: replace(reasons.of(pod), cause="gated", reason=why))


def _list_pods(
    pods: list[Pod], query: Query, describe: Callable[[Pod], WaitingPod]
) -> Listing[WaitingPod]:
    """The longest wait first."""
    if query.namespace:
        pods = [pod for pod in pods if pod.namespace == query.namespace]
    if query.text:
        pods = [pod for pod in pods if query.text in pod_words(pod)]
    oldest = nsmallest(query.limit, pods, key=attrgetter("created"))
    return Listing(len(pods), list(map(describe, oldest)))


def list_holds(ledger: Ledger, query: Query, now: float) -> Listing[HoldStatus]:
    holds = [
        (info, hold)
        for info, hold in ledger.holds()
        if query.finds(info.node.name, hold.holder, hold.why)
    ]
    return _listing(holds, query, lambda found: hold_status(*found, now))


def list_restrictions(ledger: Ledger, query: Query, now: float) -> Listing[RestrictionStatus]:
    restrictions = [
        (ledger.node_infos[name], restriction)
        for name in sorted(ledger.held_or_restricted)
        for restriction in ledger.node_infos[name].restrictions
        if query.finds(name, restriction.source)
    ]
    return _listing(restrictions, query, lambda found: restriction_status(*found, now))


def list_gangs(summary: Summary, ledger: Ledger, query: Query, now: float) -> Listing[GangStatus]:
    """Those with a waiting member first."""
    waiting = waiting_gangs(ledger)
    keys = [*sorted(waiting), *sorted(ledger.gangs.keys() - waiting)]
    if query.namespace:
        keys = [
            key
            for key in keys
            if any(pod.namespace == query.namespace for pod in ledger.gangs[key].values())
        ]
    if query.text:
        keys = list(filter(query.finds, keys))
    return _listing(keys, query, Reasons(summary, ledger, now).gang)


def list_domains(summary: Summary, query: Query) -> Listing[DomainStatus]:
    """The one with the most idle nodes first, since it bounds the next gang."""
    found = [domain for domain in summary.domains.values() if query.finds(domain.name)]
    found.sort(key=lambda domain: (-domain.idle_nodes, -domain.free, domain.name))
    return _listing(found, query, copy)  # The summary goes on changing its own.


def _listing(found: Sequence[Source], query: Query, describe: Callable[[Source], T]) -> Listing[T]:
    return Listing(len(found), [describe(each) for each in found[: query.limit]])
