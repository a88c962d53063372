"""Carries out one plan's moves: check, hold, look again, and only then evict."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from extender.cli.defrag.planning import Freed, Proposal
from extender.core.holds import Edit, Hold, HoldOrRestriction, NodeHold, edited
from extender.core.node import PastMove
from extender.core.policies.defrag import Move
from extender.core.room.moves import HOUR, MoveLimits
from extender.kube.api import Annotations, Api
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.snapshot import Scope, read_one_node
from extender.records.base import BadRecord, Json
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.records.moves import with_move
from extender.runtime.errors import UserError
from extender.runtime.loops import Clock

_SETTLE = 0.25  # For the extender to see the holds, and for binds in flight to land.


class Overtaken(Exception):
    """The cluster changed after the plan was made."""


class Applier:
    def __init__(
        self, api: Api, scope: Scope, proposal: Proposal, limits: MoveLimits, clock: Clock
    ) -> None:
        self._api, self._scope, self._limits, self._clock = api, scope, limits, clock
        self._nodes = proposal.nodes
        self._events = Recorder(api, "fabricfit-defrag", clock)
        self._written: set[tuple[str, Hold]] = set()

    async def apply(self, freed: Freed) -> str | None:
        """None on success; otherwise what stopped it, and how far it got."""
        targets, moves = freed.plan
        landings = [move.landing for move in moves]
        asked = evicted = 0
        try:
            for pod, _ in moves:
                await self._api.evict(pod.namespace, pod.name, pod.uid, dry_run=True)
            await self._secure([*landings, *targets], {move.pod.uid for move in moves})
            for move in moves:
                await self._record(move)
                asked += 1
                await self._api.evict(move.pod.namespace, move.pod.name, move.pod.uid)
                evicted += 1
                self._announce_move(move, targets)
            self._announce_sets(freed)
        except (ApiError, BadRecord, Overtaken, UserError) as error:
            # An eviction that got no answer may have happened, and its pod then needs its landing.
            doubtful = isinstance(error, ApiError) and error.may_have_happened
            for node, hold in [*landings[asked if doubtful else evicted :], *targets]:
                await self._unhold(node, hold)
            return f"stopped after {evicted} of {len(moves)} moves: {error}"
        finally:
            await self._events.flush()
        return None

    async def _secure(self, holds: Sequence[NodeHold], moving: set[str]) -> None:
        for node, hold in holds:
            await self._hold(node, hold)
        await asyncio.sleep(_SETTLE)
        for node, hold in holds:
            ledger = (await read_one_node(self._api, node, self._clock(), self._scope)).ledger
            info = ledger.node_infos.get(node)
            if info is None or info.closed or info.node.cordoned:
                raise Overtaken(f"{node} no longer takes GPU pods")
            mask, going = info.layout.mask(hold.devices), {*moving, *ledger.bound.leaving}
            staying = any(mask & owned for uid, owned in info.owners.items() if uid not in going)
            if staying or mask & info.withheld:
                raise Overtaken(f"GPUs {','.join(hold.devices)} of {node} were taken meanwhile")

    async def _record(self, move: Move) -> None:
        """Before the eviction, so that a crash cannot hide a move from the next run's limits."""
        pod, (node, hold) = move
        past = PastMove(pod.owner or "", self._clock(), node, hold.devices)
        keep = max(HOUR, self._limits.cooldown)
        await self._api.edit_node(
            pod.node or "",
            lambda obj: with_move(obj["metadata"].get("annotations") or {}, past, keep),
        )

    def _announce_move(self, move: Move, targets: Sequence[NodeHold]) -> None:
        (source, wanted), (node, hold) = move.makes_room_for(targets), move.landing
        message = (
            f"Moved to free GPUs {','.join(wanted.devices)} of {source} for {wanted.holder}; "
            f"GPUs {','.join(hold.devices)} of {node} are held for its replacement"
        )
        self._events.pod(move.pod, "Evicted", message, warning=True)
        self._events.node(node, "SetHeld", _held(node, hold))

    def _announce_sets(self, freed: Freed) -> None:
        pods = {pod.uid: pod for pod in freed.wish.pods}
        for node, hold in freed.plan.holds:
            self._events.node(node, "SetHeld", _held(node, hold))
            if pod := pods.get(hold.owner.name):
                self._events.pod(pod, "SetHeld", _held(node, hold))

    async def _hold(self, node: str, hold: Hold) -> None:
        known = self._nodes[node].holds

        def change(obj: Json) -> Annotations:
            entries = _entries_of(obj)
            for other in (each for each in entries if isinstance(each, Hold) and each not in known):
                is_own = any(other.identity == h.identity for n, h in self._written if n == node)
                if set(other.devices) & set(hold.devices) and not is_own:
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
