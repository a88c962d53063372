"""Feeds a ledger with the objects that planning needs besides nodes and pods."""

from collections.abc import Set as AbstractSet

from extender.core.constraints import NodeTerm
from extender.core.ledger import Ledger
from extender.records.base import Json
from extender.records.budgets import read_budget
from extender.records.constraints import read_node_terms

BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
NAMESPACES = "/api/v1/namespaces"
VOLUMES = "/api/v1/persistentvolumes"


class BudgetSink:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def key(self, obj: Json) -> str:
        return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"

    def known(self) -> AbstractSet[str]:
        by_namespace = self._ledger.budgets.by_namespace.items()
        return {f"{namespace}/{name}" for namespace, names in by_namespace for name in names}

    def put(self, obj: Json) -> None:
        budget = read_budget(obj)
        self._ledger.observe_budget(budget.namespace, budget.name, budget)

    def drop(self, key: str) -> None:
        namespace, _, name = key.partition("/")
        self._ledger.observe_budget(namespace, name, None)


class NamespaceSink:
    def __init__(self, ledger: Ledger) -> None:
        self._labels = ledger.namespaces

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def known(self) -> AbstractSet[str]:
        return set(self._labels)

    def put(self, obj: Json) -> None:
        self._labels[self.key(obj)] = obj["metadata"].get("labels") or {}

    def drop(self, key: str) -> None:
        self._labels.pop(key, None)


class VolumeSink:
    """Give the ledger `by_claim` once all are listed."""

    def __init__(self) -> None:
        self.by_claim: dict[tuple[str, str], tuple[NodeTerm, ...] | None] = {}
        self._claims: dict[str, tuple[str, str]] = {}  # By volume.

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def known(self) -> AbstractSet[str]:
        return set(self._claims)

    def put(self, obj: Json) -> None:
        spec = obj["spec"]
        self.drop(self.key(obj))
        if (ref := spec.get("claimRef")) and (obj.get("status") or {}).get("phase") != "Released":
            claim = self._claims[self.key(obj)] = ref.get("namespace"), ref.get("name")
            self.by_claim[claim] = read_node_terms((spec.get("nodeAffinity") or {}).get("required"))

    def drop(self, key: str) -> None:
        if claim := self._claims.pop(key, None):
            self.by_claim.pop(claim, None)
