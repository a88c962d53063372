"""The nodes on which a kind of pod could have a set, kept up as nodes change.

Pods that ask alike share these, so the work follows the change and not the length of the queue.
"""

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from cachetools import LRUCache

from extender.core.pod import Pod
from extender.core.room.candidates import room_for
from extender.core.room.dry_run import DryRun, Rank
from extender.core.room.ways import Waiting
from extender.core.steps import Steps

STRIDE = 16
"""How many nodes are tried between two pauses."""

_MOST_NODES = 100_000  # In all the prospects that are kept.


class Prospect(NamedTuple):
    rank: Rank  # No set of the node is better.
    room: int  # No more such pods fit.


class _Known:
    def __init__(self) -> None:
        self.by_node: dict[str, Prospect] = {}
        self.eligible: set[str] = set()
        self.stale: set[str] = set()
        self.revision = -1
        self.priced_at = -inf


def shape(pod: Pod) -> Hashable:
    return pod.constraints, pod.demand.resource, pod.size, pod.priority


def prospect_on(dry: DryRun, pod: Pod, node: str) -> Prospect | None:
    planned = dry.best_on(pod, node, local=True)
    view = planned and dry.view(pod, node)
    if not (planned and view):
        return None
    return Prospect(planned.rank, room_for(view.board, view.barred, pod.size))


class Prospects:
    def __init__(self) -> None:
        self._known: LRUCache[Hashable, _Known] = LRUCache(
            _MOST_NODES, lambda known: min(_MOST_NODES, 32 + len(known.by_node))
        )

    def of(self, way: Waiting, pod: Pod, *, reprice: bool = False) -> Steps[dict[str, Prospect]]:
        """The caller's own copy. With `reprice`, prices that have aged are worked out again."""
        ledger, key = way.ledger, (way.key, shape(pod))
        known = self._known.get(key) or _Known()
        eligible = ledger.node_labels.eligible(pod.constraints.node_rules)
        if known.revision < 0:
            known.stale, known.priced_at = set(eligible), way.priced_at
        else:
            known.stale.update(eligible.intersection(ledger.changed_since(known.revision)))
        if known.eligible is not eligible:
            known.by_node = {n: each for n, each in known.by_node.items() if n in eligible}
        if reprice and way.prices_keep and way.priced_at != known.priced_at:
            known.stale.update(known.by_node)
            known.priced_at = way.priced_at
        known.eligible, known.revision = eligible, ledger.revision
        if known.stale:
            yield from self._catch_up(known, DryRun(way, None, pod.priority), pod)
            if way.key:
                self._known[key] = known
        return dict(known.by_node)

    def _catch_up(self, known: _Known, dry: DryRun, pod: Pod) -> Steps[None]:
        tried = 0
        while known.stale:
            node = known.stale.pop()
            if prospect := prospect_on(dry, pod, node):
                known.by_node[node] = prospect
            else:
                known.by_node.pop(node, None)
            if (tried := tried + 1) % STRIDE == 0:
                yield
