"""What composing needs to know of nodes, beyond what the ledger keeps."""

from collections.abc import Callable
from typing import NamedTuple

from cachetools import TTLCache

from extender.core.node_info import NodeInfo
from extender.fabrics.composable.device_health import ORPHAN_TERM
from extender.records.base import Json, read_version
from extender.scheduler.context import Context

MODEL_LABEL = "fabricfit.io/composable-model"

_FABRIC_PROVIDER = "fsas-cdi://"
_MACHINE = "machine.openshift.io/machine"


class Growable(NamedTuple):
    model: str


class Hosts:
    """Handles node events, so that a new GPU is judged before any request can see it."""

    def __init__(self, extender: Context, on_change: Callable[[str], None]) -> None:
        self._on_change = on_change
        self.growable: dict[str, Growable] = {}
        self.arrivals: TTLCache[str, set[str]] = TTLCache(1 << 14, ORPHAN_TERM, extender.clock)
        """By node, the devices that have turned up and are yet to be judged."""
        self.watching_since: float | None = None
        self._ledger, self._clock = extender.ledger, extender.clock
        self._machines: dict[str, str] = {}
        self._familiar: dict[str, set[str]] = {}  # Devices that dropped out with no detach.

    def title(self, node: str) -> str:
        machine = self._machines.get(node)
        return f"node {node} (machine {machine})" if machine else f"node {node}"

    def observe(self, name: str, before: NodeInfo | None, obj: Json | None) -> None:
        if obj is None:
            for table in (self.growable, self.arrivals, self._machines, self._familiar):
                table.pop(name, None)
            return
        self.watching_since = self.watching_since or self._clock()
        if (
            read_version(obj["metadata"]) == self._ledger.nodes[name].resource_version
        ):  # Replies can lag.
            self._note(name, obj)
        after = self._ledger.node_infos.get(name)
        if before and after and before.layout is not after.layout and before.node.layout:
            self._compare(before, after)
        self._on_change(name)

    def _note(self, name: str, obj: Json) -> None:
        metadata = obj["metadata"]
        labels = metadata.get("labels") or {}
        self.growable.pop(name, None)
        if model := labels.get(MODEL_LABEL):
            self.growable[name] = Growable(model)
        provider = (obj.get("spec") or {}).get("providerID", "")
        if provider.startswith(_FABRIC_PROVIDER):
            self._machines[name] = provider.removeprefix(_FABRIC_PROVIDER)
        elif machine := (metadata.get("annotations") or {}).get(_MACHINE):
            self._machines[name] = machine

    def _compare(self, before: NodeInfo, after: NodeInfo) -> None:
        name = after.node.name
        had, has = ({device.id for device in each.layout.devices} for each in (before, after))
        restricted = {device for each in before.restrictions for device, _ in each.withheld}
        if dropped := had - has - restricted:
            self._familiar.setdefault(name, set()).update(dropped)
        if new := has - had - self._familiar.get(name, set()):
            self.arrivals[name] = self.arrivals.get(name, set()) | new
