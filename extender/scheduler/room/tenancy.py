"""All the pods of one node, GPU or not, for judging which of the scheduler's victims may stay."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from extender.core.pod import Pod, Workload
from extender.core.room.node_view import RunningPod
from extender.core.room.victims import eviction_price
from extender.kube.api import node_path
from extender.records.base import Json, read_time
from extender.records.constraints import (
    Amounts,
    PodConstraints,
    read_amounts,
    read_constraints,
    total,
)
from extender.scheduler.room.budgets import PodDisruptionBudgets
from extender.scheduler.room.state import Room
from extender.scheduler.room.wants import Want


@dataclass(frozen=True)
class Tenancy:
    allocatable: Amounts
    footprints: dict[str, PodConstraints]
    residents: dict[str, RunningPod]
    promised: Amounts  # What the scheduler keeps here for other nominees.
    now: float

    @classmethod
    async def read(
        cls, room: Room, node: str, pod: Pod, budgets: PodDisruptionBudgets
    ) -> "Tenancy":
        api = room.extender.api
        status = (await api.find(node_path(node)) or {}).get("status") or {}
        pods = {obj["metadata"]["uid"]: obj for obj in await api.pods_on(node)}
        nominees = [
            want
            for want in room.wants.by_uid.values()
            if want.pod.nominated == node and want.pod.priority >= pod.priority
        ]
        for want in nominees:
            await room.surveyor.read_pod(want)
        others = (want.footprint for want in nominees if want.pod.uid not in (pod.uid, *pods))
        return cls(
            read_amounts(status.get("allocatable")),
            {uid: read_constraints(obj) for uid, obj in pods.items()},
            {uid: _resident(obj, room, budgets) for uid, obj in pods.items()},
            total(footprint.requests for footprint in others if footprint),
            room.clock(),
        )

    def still_needed(
        self, want: Want, proposed: Collection[str], blockers: Collection[str]
    ) -> list[RunningPod]:
        """The proposed victims that must go even though the blockers do.

        One without devices was not chosen for devices, so it goes. Of the others, as many stay as
        the pod's other requests allow, the dearest first.
        """
        present = [self.residents[uid] for uid in proposed if uid in self.residents]
        going = {each.key: each for each in present if each.key not in blockers}
        needed = self._to_free(want, [each.key for each in present])
        for running in sorted(going.values(), key=self._dearness, reverse=True):
            if running.workload.size and not (running.leaving or self._clashes(want, running.key)):
                freed = self._requests({*going, *blockers} - {running.key})
                if all(freed.get(name, 0) >= amount for name, amount in needed.items()):
                    del going[running.key]
        return list(going.values())

    def would_miss(self, want: Want, victims: Sequence[RunningPod]) -> bool:
        """Whether one of the victims is a pod that the preemptor must be near."""
        seeks = want.footprint.seeks if want.footprint else ()
        present = (self.footprints.get(each.key) for each in victims)
        return any(selector.matches(each.labels) for each in present if each for selector in seeks)

    def _to_free(self, want: Want, proposed: Iterable[str]) -> Amounts:
        """What the scheduler's victims would free is enough, and often more than enough."""
        enough = self._requests(proposed)
        if want.footprint is None:
            return enough | {want.pod.demand.resource: 0, "pods": 0}
        wanted = want.footprint.requests
        used = total([self._requests(self.footprints), self.promised])
        return {
            name: min(amount, used[name] + wanted[name] - self.allocatable.get(name, 0))
            for name, amount in enough.items()
            if wanted.get(name)
        }

    def _requests(self, uids: Iterable[str]) -> Amounts:
        """Of those among these pods that are not leaving anyway."""
        staying = (uid for uid in uids if uid in self.residents and not self.residents[uid].leaving)
        return total(self.footprints[uid].requests for uid in staying)

    def _clashes(self, want: Want, uid: str) -> bool:
        ours, theirs = want.footprint, self.footprints[uid]
        if ours is None:
            return False
        shared = ours.namespace == theirs.namespace and ours.volume_claims & theirs.volume_claims
        return bool(shared) or ours.clashes_with(theirs)

    def _dearness(self, running: RunningPod) -> tuple[object, ...]:
        return bool(running.budgets), eviction_price(running, self.now)


def _resident(obj: Json, room: Room, budgets: PodDisruptionBudgets) -> RunningPod:
    metadata = obj["metadata"]
    uid, known = metadata["uid"], room.ledger.pods.get(metadata["uid"])
    return RunningPod(
        uid,
        0,
        known.workload if known else Workload(0),
        read_time((obj.get("status") or {}).get("startTime") or metadata["creationTimestamp"]) or 0,
        priority=obj["spec"].get("priority") or 0,
        leaving=bool(metadata.get("deletionTimestamp")),
        in_gang=bool(known and known.gang),
        budgets=budgets.covering(metadata["namespace"], metadata.get("labels") or {}),
    )
