"""Feeds the ledger with the API server's nodes and pods."""

from collections.abc import Callable
from collections.abc import Set as AbstractSet

from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.selector import Selector
from extender.records.base import Json
from extender.records.nodes import read_node
from extender.records.pods import read_pod
from extender.runtime.loops import Clock
from extender.scheduler.settings import SchedulerSettings


class NodeHandler:
    def __init__(self, ledger: Ledger, settings: SchedulerSettings) -> None:
        self.observers: list[Callable[[str, NodeInfo | None, Json | None], None]] = []
        """Told, after the ledger, of a node's name, last account and new object, if it has one."""
        self._ledger = ledger
        self._managed = Selector.parse(settings.node_selector)
        self._domain_label = settings.domain_label

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def known(self) -> AbstractSet[str]:
        return set(self._ledger.nodes)

    def put(self, obj: Json) -> None:
        node = read_node(obj, self._managed, self._domain_label)
        before = self._ledger.node_infos.get(node.name)
        self._ledger.observe_node(node)
        for observer in self.observers:
            observer(node.name, before, obj)

    def put_reply(self, obj: Json) -> None:
        """A reply can arrive after the watch has seen the deletion, and must not undo it."""
        if self.key(obj) in self._ledger.nodes:
            self.put(obj)

    def drop(self, key: str) -> None:
        before = self._ledger.node_infos.get(key)
        self._ledger.forget_node(key)
        for observer in self.observers:
            observer(key, before, None)


class PodHandler:
    def __init__(self, ledger: Ledger, settings: SchedulerSettings, clock: Clock) -> None:
        self.observers: list[Callable[[Pod | None, Pod], None]] = []
        """Told of a pod's previous unfinished version and its new one, before the ledger is."""
        self._ledger, self._resources, self._clock = ledger, settings.resources, clock

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def known(self) -> AbstractSet[str]:
        return {*self._ledger.pods, *self._ledger.allocations, *self._ledger.finished}

    def put(self, obj: Json) -> None:
        pod = read_pod(obj, self._resources)
        if pod is None:
            if (uid := self.key(obj)) in self._ledger.pods:  # It has left its gang.
                self.drop(uid)
            return
        for observer in self.observers:
            observer(self._ledger.pods.get(pod.uid), pod)
        self._ledger.observe_pod(pod, self._clock())

    def put_reply(self, uid: str, obj: Json | None) -> None:
        """A reply can arrive after the watch has seen the deletion, and must not undo it."""
        if obj is None:
            self.drop(uid)
        elif uid in self._ledger.pods or uid in self._ledger.allocations:
            self.put(obj)

    def drop(self, key: str) -> None:
        self._ledger.forget_pod(key, self._clock())
