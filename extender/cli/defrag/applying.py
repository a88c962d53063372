"""Carries out one set's moves: check, hold, look again, and only then evict."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from extender.cli.defrag.cluster import Cluster, read_history
from extender.cli.defrag.planning import HOUR, Request
from extender.core.holds import Edit, Hold, HoldOrRestriction, edited, owner_key, size_key
from extender.core.pod import Pod
from extender.core.room.defrag import Freed, Move
from extender.core.room.node_view import Why
from extender.kube.api import Annotations, Api
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.snapshot import read_one_node
from extender.records.base import BadRecord, Json
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.records.moves import MoveEntry, Moves
from extender.runtime.errors import UserError
from extender.runtime.loops import Clock

_SETTLE = 0.25  # For the extender to see the holds, and for binds in flight to land.


class Overtaken(Exception):
    """The cluster changed after the plan was made."""


class Applier:
    def __init__(self, api: Api, cluster: Cluster, request: Request, clock: Clock) -> None:
        self._api, self._cluster, self._request, self._clock = api, cluster, request, clock
        self._ledger = cluster.ledger
        self._events = Recorder(api, "fabricfit-defrag", clock)
        self._written: set[tuple[str, Hold]] = set()

    async def apply(self, freed: Freed) -> str | None:
        """None on success; otherwise what stopped it, and how far it got."""
        pods = [self._ledger.pods[move.running.key] for move in freed.moves]
        grace = max(self._cluster.footprints[pod.uid].grace for pod in pods)
        deadline = self._clock() + grace + self._request.hold
        target = freed.node, self._target(freed, deadline)
        landings = [(move.node, self._landing(move, deadline)) for move in freed.moves]
        asked = evicted = 0
        try:
            for pod in pods:
                await self._api.evict(pod.namespace, pod.name, pod.uid, dry_run=True)
            await self._secure([*landings, target], freed)
            for pod, landing in zip(pods, landings, strict=True):
                await self._record(pod, freed.node, landing)
                asked += 1
                await self._api.evict(pod.namespace, pod.name, pod.uid)
                evicted += 1
                self._announce_move(pod, landing, target)
            self._announce_set(freed, target[1])
        except (ApiError, BadRecord, Overtaken, UserError) as error:
            # An eviction that got no answer may have happened, and its pod then needs its landing.
            doubtful = isinstance(error, ApiError) and error.may_have_happened
            for node, hold in [*landings[asked if doubtful else evicted :], target]:
                await self._unhold(node, hold)
            return f"stopped after {evicted} of {len(pods)} moves: {error}"
        finally:
            await self._events.flush()
        return None

    def _target(self, freed: Freed, deadline: float) -> Hold:
        layout = self._ledger.node_infos[freed.node].layout
        pod = self._ledger.pods.get(freed.wish.key)
        return Hold(
            key=pod.uid if pod else size_key(layout.resource, freed.wish.size),
            devices=layout.ids(freed.mask),
            holder=pod.namespaced_name if pod else f"any {freed.wish.size}-GPU pod",
            why=Why.DEFRAG.value,
            deadline=deadline,
            priority=pod.priority if pod else None,
        )

    def _landing(self, move: Move, deadline: float) -> Hold:
        pod = self._ledger.pods[move.running.key]
        return Hold(
            key=owner_key(pod.owner or ""),
            devices=self._ledger.node_infos[move.node].layout.ids(move.mask),
            holder=f"the replacement of {pod.namespaced_name}",
            why=Why.DEFRAG.value,
            deadline=deadline,
        )

    async def _secure(self, holds: list[tuple[str, Hold]], freed: Freed) -> None:
        for node, hold in holds:
            await self._hold(node, hold)
        await asyncio.sleep(_SETTLE)
        moving = {move.running.key for move in freed.moves}
        for node, hold in holds:
            snapshot = await read_one_node(self._api, node, self._clock(), self._cluster.scope)
            ledger = snapshot.ledger
            info = ledger.node_infos.get(node)
            if info is None or info.closed or info.node.cordoned:
                raise Overtaken(f"{node} no longer takes GPU pods")
            mask = info.layout.mask(hold.devices)
            going = moving | {uid for uid, pod in ledger.pods.items() if pod.terminating}
            staying = any(mask & owned for uid, owned in info.owners.items() if uid not in going)
            if staying or mask & info.withheld:
                raise Overtaken(f"GPUs {','.join(hold.devices)} of {node} were taken meanwhile")

    async def _record(self, pod: Pod, source: str, landing: tuple[str, Hold]) -> None:
        """Before the eviction, so that a crash cannot hide a move from the next run's limits."""
        node, hold = landing
        at = datetime.fromtimestamp(int(self._clock()), UTC)
        entry = MoveEntry(owner=pod.owner or "", at=at, node=node, devices=hold.devices)
        await self._api.edit_node(source, lambda obj: self._with_move(obj, entry))

    def _announce_move(self, pod: Pod, landing: tuple[str, Hold], target: tuple[str, Hold]) -> None:
        (source, wanted), (node, hold) = target, landing
        message = (
            f"Moved to free GPUs {','.join(wanted.devices)} of {source} for {wanted.holder}; "
            f"GPUs {','.join(hold.devices)} of {node} are held for its replacement"
        )
        self._events.pod(pod, "Evicted", message, warning=True)
        self._events.node(node, "SetHeld", _held(node, hold))

    def _announce_set(self, freed: Freed, hold: Hold) -> None:
        self._events.node(freed.node, "SetHeld", _held(freed.node, hold))
        if pod := self._ledger.pods.get(freed.wish.key):
            self._events.pod(pod, "SetHeld", _held(freed.node, hold))

    def _with_move(self, node: Json, entry: MoveEntry) -> Annotations:
        oldest = self._clock() - max(HOUR, self._request.cooldown)
        recent = [each for each in read_history(node) if each.at.timestamp() > oldest]
        return {Moves.KEY: Moves(moves=(*recent, entry)).dump()}

    async def _hold(self, node: str, hold: Hold) -> None:
        known = self._ledger.node_infos[node].holds

        def change(obj: Json) -> Annotations:
            entries = _entries_of(obj)
            for other in (each for each in entries if isinstance(each, Hold) and each not in known):
                if set(other.devices) & set(hold.devices):
                    raise Overtaken(f"{node} now holds those GPUs for {other.holder}")
            return write_holds_and_restrictions(
                edited(entries, {hold.identity: Edit(hold, present=True)})
            )

        await self._api.edit_node(node, change)
        self._written.add((node, hold))

    async def _unhold(self, node: str, hold: Hold) -> None:
        """Only what this run wrote: another run may have made the very same plan."""
        if (node, hold) in self._written:
            edits = {hold.identity: Edit(hold, present=False)}
            with suppress(ApiError, BadRecord):  # Its deadline will end it.
                await self._api.edit_node(
                    node, lambda it: write_holds_and_restrictions(edited(_entries_of(it), edits))
                )


def _entries_of(node: Json) -> tuple[HoldOrRestriction, ...]:
    return read_holds_and_restrictions(node["metadata"].get("annotations") or {})


def _held(node: str, hold: Hold) -> str:
    return f"GPUs {','.join(hold.devices)} of {node} are held for {hold.holder}: defragmentation"
