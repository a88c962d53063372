"""Makes room in a replay, by giving waiting jobs the turns that `serve` gives them."""

import heapq
import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import inf
from typing import Annotated

from pydantic import BeforeValidator, Field

from extender.core.allocate import Placement
from extender.core.board import union
from extender.core.expiry import end_holds
from extender.core.holds import Owner, Purpose, edited
from extender.core.pending import Cycle
from extender.core.policies import defrag, lookahead
from extender.core.policies.actions import Action, PlaceHolds, RetryAt, apply
from extender.core.policies.handle import Options
from extender.core.policies.reconcile import reconcile
from extender.core.room.moves import MoveLimits
from extender.core.units import parse_duration
from extender.runtime.settings import Seconds, Section
from extender.simulate.cluster import Cluster, Job
from extender.simulate.trace import HOUR

_SERVE = Options()
_WAITED_FOR = (Purpose.LOOK_AHEAD, Purpose.STARVATION)
_Span = Annotated[float, BeforeValidator(parse_duration)]


class Way(StrEnum):
    DEFAULT = "default"  # Those that `serve` has on.
    PREEMPTION = "preemption"
    LOOK_AHEAD = "look-ahead"
    STARVATION = "starvation"
    DEFRAG = "defrag"


class Terms(Section):
    """What is under trial: serve's `room` section, and how pods end and restart."""

    patience: Seconds = _SERVE.patience
    starvation_after: Seconds = _SERVE.starvation_after
    starvation_hold: Seconds = _SERVE.starvation_hold
    starvation_share: float = Field(default=_SERVE.starvation_share, ge=0, le=1)
    max_moves: int = Field(default=_SERVE.move_limits.per_hour, ge=0)
    cooldown: _Span = _SERVE.move_limits.cooldown
    defrag_every: Seconds = _SERVE.defrag_every
    grace: _Span = 30.0
    """For how long before its end a pod is seen to be terminating."""
    redo: _Span = 600.0
    """The most work that a pod loses when it is evicted or moved."""


@dataclass(frozen=True)
class Room:
    """The ways of making room that a replay has on, and a count of what they did."""

    ways: Collection[Way] = ()
    terms: Terms = field(default_factory=Terms)
    tally: Counter[str] = field(default_factory=Counter)

    def options(self) -> Options:
        def is_on(way: Way, by_default: bool) -> bool:
            return way in self.ways or (by_default and Way.DEFAULT in self.ways)

        terms = self.terms
        return Options(
            preemption=is_on(Way.PREEMPTION, _SERVE.preemption),
            look_ahead=is_on(Way.LOOK_AHEAD, _SERVE.look_ahead),
            patience=terms.patience,
            starvation_after=terms.starvation_after,
            starvation_hold=terms.starvation_hold,
            starvation_share=terms.starvation_share if is_on(Way.STARVATION, True) else 0,
            defrag=is_on(Way.DEFRAG, _SERVE.defrag),
            move_limits=MoveLimits(terms.max_moves, terms.cooldown),
            defrag_every=terms.defrag_every,
            max_size=sys.maxsize,
        )


class Controller:
    """Stands in for the extender's controllers, with writes that take no time and never fail."""

    def __init__(self, cluster: Cluster, tally: Counter[str]) -> None:
        self._cluster, self._handle, self._ledger = cluster, cluster.handle, cluster.ledger
        self._tally = tally
        self._nodes = frozenset(cluster.ledger.nodes)
        self._retry_at: dict[Owner, float] = {}
        self._retries: list[tuple[float, Owner]] = []
        self._deadlines: list[tuple[float, str]] = []  # Of holds, with their nodes.

    def next_alarm(self) -> float:
        retries = self._retries
        while retries and self._retry_at.get(retries[0][1]) != retries[0][0]:
            heapq.heappop(retries)
        return min(heap[0][0] if heap else inf for heap in (retries, self._deadlines))

    def hear_of_refusal(self, job: Job, now: float) -> None:
        """Only GPUs are modelled, so kube-scheduler vouches for every node."""
        group = self._ledger.groups[job.key]
        for pod in job.pods:
            pod.unschedulable, pod.lacks_gpus = "no free set", True
            group.record(Cycle(pod, now, True, self._nodes, self._nodes))
        self._ledger.touch_group(job.key)

    def hear_of_start(self, job: Job, now: float) -> None:
        self._retry_at.pop(job.key, None)
        if self._ledger.held_or_restricted:
            nodes = [held.node for held in self._ledger.holds_of(job.key)]
            for node in dict.fromkeys([*nodes, *(pod.node or "" for pod in job.pods)]):
                end_holds(self._ledger, node, now)

    def protect(self, job: Job, placement: Placement, now: float) -> bool:
        """Whether look-ahead has just held a set that this placement would spoil."""
        found = lookahead.protect(self._handle, job.pods[0], placement, now)
        if found:
            key, actions = found
            for action in actions:
                apply(self._handle, self._ledger.groups[key], action, now)
                self._note(key, action)
        return bool(found)

    def expire(self, now: float) -> None:
        while self._deadlines and self._deadlines[0][0] <= now:
            end_holds(self._ledger, heapq.heappop(self._deadlines)[1], now)
        moves, limits = self._ledger.recent_moves, self._handle.options.move_limits
        while moves and moves[0].at < now - max(HOUR, limits.cooldown):
            moves.popleft()

    def due(self, now: float) -> set[Owner]:
        """The groups whose turn it is."""
        self._store_holds()
        keys = set(filter(None, self._handle.queue.due(now, self._may_gain)))
        while self._retries and self._retries[0][0] <= now:
            moment, key = heapq.heappop(self._retries)
            if self._retry_at.get(key) == moment:
                del self._retry_at[key]
                keys.add(key)
        return keys

    def turn(self, key: Owner, now: float) -> list[Action]:
        """What has been decided. Evicting and waking pods are left to the caller."""
        if key not in self._ledger.groups:
            self._handle.queue.file(key, None)
            return []
        actions = list(filter(None, reconcile(self._handle, key, now)))
        for action in actions:
            self._note(key, action)
        return actions

    def _may_gain(self, key: Owner, changed: list[str]) -> bool:
        """Whether a turn could do anything for a group, now that these nodes have changed.

        This only saves time. With nothing but GPUs in a replay, most changes help nobody.
        """
        ledger, options = self._ledger, self._handle.options
        if (group := ledger.groups.get(key)) is None or group.progress.kept_since is not None:
            return True
        pod = next(iter(group.waiting.values()))
        gpus, resource = pod.size * len(group.waiting), pod.demand.resource
        if options.preemption and pod.priority > ledger.bound.lowest_priority:
            return True
        if options.defrag and 1 < gpus <= defrag.spare_gpus(ledger, key, resource, pod.priority):
            return True
        leaving = ledger.bound.leaving if gpus > 1 else ()
        for info in map(ledger.node_infos.__getitem__, changed):
            staying = union([mask for uid, mask in info.owners.items() if uid not in leaving])
            if info.host.board.choices(staying | info.withheld, pod.size):
                return True
        return False

    def _note(self, key: Owner, action: Action) -> None:
        match action:
            case RetryAt(moment) if moment < self._retry_at.get(key, inf):
                self._retry_at[key] = moment
                heapq.heappush(self._retries, (moment, key))
            case PlaceHolds(holds, _, reason):
                for node, hold in holds:
                    heapq.heappush(self._deadlines, (hold.deadline, node))
                if reason and holds[0].hold.purpose in _WAITED_FOR:
                    self._tally["holds"] += 1

    def _store_holds(self) -> None:
        ledger = self._ledger
        for name, edits in list(ledger.edits.items()):
            stored = edited(ledger.nodes[name].holds_and_restrictions, edits)
            ledger.observe_node(replace(ledger.nodes[name], holds_and_restrictions=stored))
            ledger.discard_edits(name, edits)
