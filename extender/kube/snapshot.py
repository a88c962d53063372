"""Reads the cluster once into a ledger, for commands that run without the extender."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from extender.core.gangs.members import gang_members
from extender.core.holds import OwnerKind
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.selector import Selector
from extender.kube.api import NODES, PODS, UNFINISHED, Api, node_path
from extender.kube.errors import ApiError
from extender.kube.gang_lookup import look_up_gang
from extender.kube.sinks import BUDGETS, NAMESPACES, VOLUMES, BudgetSink, NamespaceSink, VolumeSink
from extender.kube.watch import Sink
from extender.records.base import Json
from extender.records.nodes import DOMAIN_LABEL, read_node
from extender.records.pods import RESOURCES, read_neighbour, read_pod
from extender.runtime.errors import UserError
from extender.runtime.loops import for_each


@dataclass(frozen=True)
class Scope:
    """How to read nodes and pods. It should agree with the extender's settings."""

    managed: Selector = field(default_factory=Selector)
    domain_label: str = DOMAIN_LABEL
    infer: Collection[str] = ()


@dataclass
class Snapshot:
    """The extender's reservations last an instant and are stored nowhere, so none are here."""

    scope: Scope = field(default_factory=Scope)
    ledger: Ledger = field(default_factory=Ledger)
    resources: list[str] = field(default_factory=lambda: list(RESOURCES))

    def add_node(self, obj: Json) -> None:
        node = read_node(obj, self.scope.managed, self.scope.domain_label)
        self.ledger.observe_node(node)
        if node.layout and node.layout.resource not in self.resources:
            self.resources.append(node.layout.resource)

    def add_pod(self, obj: Json, now: float) -> None:
        if pod := self.read_pod(obj) or read_neighbour(obj):
            self.ledger.observe_pod(pod, now)

    def read_pod(self, obj: Json) -> Pod | None:
        return read_pod(obj, self.resources, self.scope.infer)

    async def look_up_gangs(self, api: Api) -> None:
        """Read the sizes of those that wait, and how many of their members have succeeded."""
        keys = [key.name for key in self.ledger.groups if key.kind is OwnerKind.GANG]
        await for_each(keys, partial(look_up_gang, api, self.ledger))
        # A member that has succeeded is not missing, and only a Job keeps count of those.
        gangs = (gang_members(self.ledger, key, lambda _: True) for key in keys)
        for namespace in sorted({pod.namespace for g in gangs if g.missing for pod in g.present}):
            path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods"
            async for obj in api.items(path, {"fieldSelector": "status.phase=Succeeded"}):
                if (pod := self.read_pod(obj)) and pod.gang:
                    self.ledger.gangs.finish(pod)

    async def read_for_advice(self, api: Api) -> None:
        """What a waiting gang's remedies depend on, as far as the user may list it."""
        if any(key.kind is OwnerKind.GANG for key in self.ledger.groups):
            await list_into(api, BUDGETS, BudgetSink(self.ledger), optional=True)
            await self.read_for_moves(api)

    async def read_for_moves(self, api: Api) -> None:
        """The namespaces and volumes that decide where pods may go, if there are such pods."""
        ledger, volumes = self.ledger, VolumeSink()
        if ledger.selected_labels:
            await list_into(api, NAMESPACES, NamespaceSink(ledger), optional=True)
        has_volumes = any(p.volume_claims and (p.movable or p.waits) for p in ledger.pods.values())
        if has_volumes and await list_into(api, VOLUMES, volumes, optional=True):
            ledger.trust_volumes(volumes.by_claim)


async def list_into(api: Api, path: str, sink: Sink, *, optional: bool = False) -> bool:
    """False if an optional list is forbidden. The planner then leaves alone whoever needs it."""
    gone = set(sink.known())
    try:
        async for obj in api.items(path):
            gone.discard(sink.key(obj))
            sink.put(obj)
    except ApiError as error:
        if not (optional and error.status == HTTPStatus.FORBIDDEN):
            raise
        return False
    for key in gone:
        sink.drop(key)
    return True


async def read_cluster(api: Api, now: float, scope: Scope | None = None) -> Snapshot:
    """Every node, and every unfinished pod, and the sizes of the gangs that wait."""
    snapshot = Snapshot(scope or Scope())
    async for node in api.items(NODES):
        snapshot.add_node(node)
    async for pod in api.items(PODS, {"fieldSelector": UNFINISHED}):
        snapshot.add_pod(pod, now)
    await snapshot.look_up_gangs(api)
    return snapshot


async def read_one_node(api: Api, name: str, now: float, scope: Scope | None = None) -> Snapshot:
    """One node and the pods that are bound to it."""
    node = await api.find(node_path(name)) if name else None
    if node is None:
        raise UserError(f"there is no node named {name!r}; `kubectl get nodes` lists them")
    snapshot = Snapshot(scope or Scope())
    snapshot.add_node(node)
    for pod in await api.pods_on(name):
        snapshot.add_pod(pod, now)
    return snapshot
