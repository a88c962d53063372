"""Reads the cluster once into a ledger, for commands that run without the extender."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from extender.core.ledger import Ledger
from extender.core.selector import Selector
from extender.kube.api import NODES, PODS, UNFINISHED, Api, node_path
from extender.records.base import Json
from extender.records.nodes import DOMAIN_LABEL, read_node
from extender.records.pods import RESOURCES, read_pod
from extender.runtime.errors import UserError


@dataclass(frozen=True)
class Scope:
    """How to read nodes. It should agree with the extender's settings."""

    managed: Selector = field(default_factory=Selector)
    domain_label: str = DOMAIN_LABEL


@dataclass
class Snapshot:
    """The extender's reservations last an instant and are stored nowhere, so none are here."""

    ledger: Ledger = field(default_factory=Ledger)
    labels: dict[str, Mapping[str, str]] = field(default_factory=dict)  # By node name.
    resources: list[str] = field(default_factory=lambda: list(RESOURCES))

    def add_node(self, obj: Json, scope: Scope) -> None:
        node = read_node(obj, scope.managed, scope.domain_label)
        self.ledger.observe_node(node)
        self.labels[node.name] = obj["metadata"].get("labels") or {}
        if node.layout and node.layout.resource not in self.resources:
            self.resources.append(node.layout.resource)

    def add_pod(self, obj: Json, now: float) -> None:
        if pod := read_pod(obj, self.resources):
            self.ledger.observe_pod(pod, now)


async def read_cluster(api: Api, now: float, scope: Scope | None = None) -> Snapshot:
    """Every node, and every unfinished pod that wants devices or belongs to a gang."""
    snapshot, scope = Snapshot(), scope or Scope()
    async for node in api.items(NODES):
        snapshot.add_node(node, scope)
    async for pod in api.items(PODS, {"fieldSelector": UNFINISHED}):
        snapshot.add_pod(pod, now)
    return snapshot


async def read_one_node(api: Api, name: str, now: float, scope: Scope | None = None) -> Snapshot:
    """One node and the pods that are bound to it."""
    node = await api.find(node_path(name)) if name else None
    if node is None:
        raise UserError(f"there is no node named {name!r}; `kubectl get nodes` lists them")
    snapshot = Snapshot()
    snapshot.add_node(node, scope or Scope())
    for pod in await api.pods_on(name):
        snapshot.add_pod(pod, now)
    return snapshot
