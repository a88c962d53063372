"""Reads the cluster once into a ledger, for commands that run without the extender."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from extender.core.holds import OwnerKind
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.selector import Selector
from extender.kube.api import NODES, PODS, UNFINISHED, Api, node_path
from extender.kube.gang_lookup import look_up_gang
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
        """Read the sizes of those that wait."""
        keys = [key.name for key in self.ledger.groups if key.kind is OwnerKind.GANG]
        await for_each(keys, partial(look_up_gang, api, self.ledger))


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
