"""The whole fleet as people see it: in the terminal, as JSON, on the page and in the metrics.

Every list is cut to a limit and says how long it really is. Only what is shown is described,
so a picture of a large fleet costs little more than one of a small fleet.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from heapq import nsmallest
from operator import attrgetter
from typing import Generic, TypeVar

from extender.core.ledger import Ledger
from extender.core.picture.census import Census, Closure, DomainPicture
from extender.core.picture.nodes import (
    HoldPicture,
    RestrictionPicture,
    hold_picture,
    restriction_picture,
)
from extender.core.picture.supply import Supply, supplies
from extender.core.picture.waits import GangPicture, Reasons, WaitingPod, waiting_gangs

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
class Picture:
    node_counts: NodeCounts
    resources: list[Supply]
    waiting: Listing[WaitingPod]
    holds: Listing[HoldPicture]
    restrictions: Listing[RestrictionPicture]
    gangs: Listing[GangPicture]
    domains: Listing[DomainPicture]


def picture(census: Census, ledger: Ledger, query: Query, now: float) -> Picture:
    return Picture(
        node_counts(census, ledger),
        supplies(census, ledger),
        list_waiting(census, ledger, query, now),
        list_holds(ledger, query, now),
        list_restrictions(ledger, query, now),
        list_gangs(census, ledger, query, now),
        list_domains(census, query),
    )


def node_counts(census: Census, ledger: Ledger) -> NodeCounts:
    closed = {closure: census.closed[closure] for closure in Closure}
    return NodeCounts(len(census.shapes) - census.closed.total(), closed, len(ledger.unmanaged))


def list_waiting(census: Census, ledger: Ledger, query: Query, now: float) -> Listing[WaitingPod]:
    """The longest wait first."""
    pods = list(ledger.pending.values())
    if query.namespace:
        pods = [pod for pod in pods if pod.namespace == query.namespace]
    if query.text:  # Kubernetes allows only lower case in these names.
        pods = [pod for pod in pods if query.text in f"{pod.namespace}/{pod.name}"]
    oldest = nsmallest(query.limit, pods, key=attrgetter("created"))
    return Listing(len(pods), list(map(Reasons(census, ledger, now).of, oldest)))


def list_holds(ledger: Ledger, query: Query, now: float) -> Listing[HoldPicture]:
    holds = [
        (account, hold)
        for account, hold in ledger.holds()
        if query.finds(account.node.name, hold.holder, hold.why)
    ]
    return _listing(holds, query, lambda found: hold_picture(*found, now))


def list_restrictions(ledger: Ledger, query: Query, now: float) -> Listing[RestrictionPicture]:
    restrictions = [
        (ledger.accounts[name], restriction)
        for name in sorted(ledger.marked)
        for restriction in ledger.accounts[name].restrictions
        if query.finds(name, restriction.source)
    ]
    return _listing(restrictions, query, lambda found: restriction_picture(*found, now))


def list_gangs(census: Census, ledger: Ledger, query: Query, now: float) -> Listing[GangPicture]:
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
    return _listing(keys, query, Reasons(census, ledger, now).gang)


def list_domains(census: Census, query: Query) -> Listing[DomainPicture]:
    """The one with the most idle nodes first, since it bounds the next gang."""
    found = [domain for domain in census.domains.values() if query.finds(domain.name)]
    found.sort(key=lambda domain: (-domain.idle_nodes, -domain.free, domain.name))
    return _listing(found, query, copy)  # The census goes on changing its own.


def _listing(found: Sequence[Source], query: Query, describe: Callable[[Source], T]) -> Listing[T]:
    return Listing(len(found), [describe(each) for each in found[: query.limit]])
