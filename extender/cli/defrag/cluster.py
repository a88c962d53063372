"""The cluster as `fabricfit defrag` reads it, with what limits each pod apart from devices."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from http import HTTPStatus

from extender.core.allocate import held_against
from extender.core.room.defrag import Rules
from extender.kube.api import NODES, PODS, UNFINISHED, Api
from extender.kube.errors import ApiError
from extender.kube.snapshot import Scope, Snapshot
from extender.records.base import BadRecord, Json
from extender.records.constraints import (
    Amounts,
    PodConstraints,
    Term,
    read_amounts,
    read_constraints,
    read_terms,
    welcomes,
)
from extender.records.moves import MoveEntry, Moves
from extender.runtime.errors import UserError
from extender.scheduler.room.budgets import PodDisruptionBudgets


class Cluster(Rules):
    def __init__(self, scope: Scope, now: float) -> None:
        self.scope, self.now = scope, now
        self.snapshot = Snapshot()
        self.ledger = self.snapshot.ledger
        self.budgets = PodDisruptionBudgets()
        self.history: list[MoveEntry] = []
        self.footprints: dict[str, PodConstraints] = {}
        self._spare: dict[str, Amounts] = {}
        self._pods_on: defaultdict[str, list[str]] = defaultdict(list)
        self._volumes: dict[tuple[str, str], tuple[Term, ...]] | None = {}  # None: may not read.
        self._matching: dict[object, frozenset[str]] = {}

    @classmethod
    async def read(cls, api: Api, scope: Scope, now: float) -> "Cluster":
        cluster = cls(scope, now)
        async for node in api.items(NODES):
            cluster.add_node(node)
        async for pod in api.items(PODS, {"fieldSelector": UNFINISHED}):
            cluster.add_pod(pod)
        cluster.budgets = await PodDisruptionBudgets.read(api)
        concerned = (pod for pod in cluster.ledger.pods.values() if pod.movable or pod.waits)
        if any(cluster.footprints[pod.uid].volume_claims for pod in concerned):
            cluster._volumes = await _read_volumes(api)
        return cluster

    def add_node(self, obj: Json) -> None:
        self.snapshot.add_node(obj, self.scope)
        self._spare[obj["metadata"]["name"]] = read_amounts(obj["status"].get("allocatable"))
        self.history += read_history(obj)

    def add_pod(self, obj: Json) -> None:
        """After the nodes."""
        self.snapshot.add_pod(obj, self.now)
        footprint = self.footprints[obj["metadata"]["uid"]] = read_constraints(obj)
        node = obj["spec"].get("nodeName")
        if (spare := self._spare.get(node)) is not None:
            self._pods_on[node].append(footprint.uid)
            for name, amount in footprint.requests.items():
                spare[name] = spare.get(name, 0) - amount

    def why_unknowable(self, uid: str) -> str | None:
        """Why there is no telling where this pod can run."""
        footprint = self.footprints[uid]
        if footprint.reaches_beyond_node:
            return "its pod affinity, spreading or resource claims cannot be checked"
        if footprint.volume_claims and self._volumes is None:
            return "it has volumes; allow defrag to list persistentvolumes"
        return None

    def kind_of(self, uid: str) -> object:
        """Equal for pods that fit the same nodes."""
        it = self.footprints[uid]
        needs = self._demands(it), it.tolerations, it.shuns, it.spreads, it.ports
        return needs, frozenset(it.requests.items()), self.ledger.pods[uid].priority

    def nodes_for(self, key: str) -> Collection[str]:
        """A key that is no pod's stands for any pod, and needs only an uncordoned node."""
        footprint = self.footprints.get(key)
        demands = self._demands(footprint) if footprint else ()
        likeness = demands, footprint and footprint.tolerations
        if likeness not in self._matching:
            labels = self.snapshot.labels
            self._matching[likeness] = frozenset(
                name
                for name, node in self.ledger.nodes.items()
                if (welcomes(node, footprint) if footprint else not node.cordoned)
                and all(any(term.matches(name, labels[name]) for term in each) for each in demands)
            )
        return self._matching[likeness]

    def has_room(self, key: str, node: str, joining: Sequence[str], parting: Sequence[str]) -> bool:
        if (footprint := self.footprints.get(key)) is None:
            return True
        coming, going = self._known(joining), self._known(parting)
        for name, amount in footprint.requests.items():
            spare = self._spare[node].get(name, 0)
            spare += sum(each.requests.get(name, 0) for each in going)
            if amount and amount > spare - sum(each.requests.get(name, 0) for each in coming):
                return False
        staying = self._known([uid for uid in self._pods_on[node] if uid not in parting])
        return not any(footprint.clashes_with(each) for each in staying + coming)

    def held_against(self, key: str | None, node: str) -> int:
        info, pod = self.ledger.node_infos[node], self.ledger.pods.get(key or "")
        return held_against(info, pod) if pod else info.on_hold

    def _known(self, keys: Sequence[str]) -> list[PodConstraints]:
        return [self.footprints[key] for key in keys if key in self.footprints]

    def _demands(self, footprint: PodConstraints) -> tuple[tuple[Term, ...], ...]:
        """A node must match a term of each."""
        volumes = self._volumes or {}
        claims = sorted(footprint.volume_claims)
        of_volumes = (volumes.get((footprint.namespace, claim)) for claim in claims)
        return tuple(terms for terms in (footprint.terms, *of_volumes) if terms)


def read_history(node: Json) -> tuple[MoveEntry, ...]:
    try:
        record = Moves.find(node["metadata"].get("annotations") or {})
    except BadRecord as error:
        raise UserError(f"node {node['metadata']['name']}: {error}") from error
    return record.moves if record else ()


async def _read_volumes(api: Api) -> dict[tuple[str, str], tuple[Term, ...]] | None:
    """Where each bound claim's volume can be reached, by namespace and claim."""
    try:
        specs = [volume["spec"] async for volume in api.items("/api/v1/persistentvolumes")]
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return None
        raise
    return {
        (claim.get("namespace"), claim.get("name")): read_terms(required)
        for spec in specs
        if (claim := spec.get("claimRef"))
        and (required := (spec.get("nodeAffinity") or {}).get("required"))
    }
