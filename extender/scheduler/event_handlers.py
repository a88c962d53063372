"""Feeds the ledger with the API server's nodes and pods. Observers hear only after it has."""

import logging
from collections.abc import Callable
from collections.abc import Set as AbstractSet

from extender.core.allocation import Allocation, Stage
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.selector import Selector
from extender.kube.events import Recorder
from extender.records.base import Json, read_version
from extender.records.nodes import read_node
from extender.records.pods import read_neighbour, read_pod
from extender.runtime.loops import Clock
from extender.scheduler.settings import SchedulerSettings

log = logging.getLogger(__name__)

NodeObserver = Callable[[str, NodeInfo | None, Json | None], None]
"""Told of a node's name, its last NodeInfo and its new object, if it has one."""
PodObserver = Callable[[Pod | None, Pod], None]
"""Told of a pod's previous unfinished version and its new one, if it has GPUs or a gang."""


class NodeHandler:
    def __init__(self, ledger: Ledger, settings: SchedulerSettings, clock: Clock) -> None:
        self.observers: list[NodeObserver] = []
        self._ledger, self._clock = ledger, clock
        self._managed = Selector.parse(settings.node_selector)
        self._domain_label = settings.domain_label

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["name"])

    def known(self) -> AbstractSet[str]:
        return set(self._ledger.nodes)

    def put(self, obj: Json) -> None:
        node = read_node(obj, self._managed, self._domain_label)
        before = self._ledger.node_infos.get(node.name)
        self._ledger.observe_node(node, self._clock())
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
    def __init__(
        self, ledger: Ledger, settings: SchedulerSettings, clock: Clock, events: Recorder
    ) -> None:
        self.observers: list[PodObserver] = []
        self._events = events
        self._ledger, self._settings, self._clock = ledger, settings, clock

    def read(self, obj: Json) -> Pod | None:
        """None for a pod that has neither GPUs nor a gang."""
        known = self._known_waiting(obj)
        if known and known.nominated and known.uid in self._ledger.reservations:
            return known  # In a burst nearly every filter call is for such a planned pod.
        return self._parse(obj)

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def known(self) -> AbstractSet[str]:
        ledger = self._ledger
        return {*ledger.pods, *ledger.bound.by_uid, *ledger.allocations, *ledger.finished}

    def put(self, obj: Json) -> None:
        ledger, uid = self._ledger, self.key(obj)
        if self._known_waiting(obj):
            return  # Both the reply to a write and the watch bring this version.
        if (pod := self._parse(obj)) is None:
            if neighbour := read_neighbour(obj):
                ledger.observe_pod(neighbour, self._clock())
            elif ledger.known_pod(uid):
                self.drop(uid)
            return
        before, allocation = ledger.pods.get(uid), ledger.allocations.get(uid)
        is_news = before is None or before.resource_version <= pod.resource_version
        ledger.observe_pod(pod, self._clock())
        self._log_if_freed(allocation)
        for observer in self.observers if is_news else ():
            try:
                observer(before, pod)
            except Exception:
                log.exception("an observer failed on %s", pod.namespaced_name)

    def put_reply(self, uid: str, obj: Json | None) -> None:
        """A reply can arrive after the watch has seen the deletion, and must not undo it."""
        if obj is None:
            self.drop(uid)
        elif uid in self._ledger.pods or uid in self._ledger.allocations:
            self.put(obj)

    def drop(self, key: str) -> None:
        allocation = self._ledger.allocations.get(key)
        self._ledger.forget_pod(key, self._clock())
        self._events.forget(key)
        self._log_if_freed(allocation)

    def _parse(self, obj: Json) -> Pod | None:
        gangs = self._settings.gangs
        pod = read_pod(obj, self._settings.resources, gangs.infer)
        if pod and not gangs.enabled:
            pod.gang = None
        return pod if pod and (pod.size or pod.gang or pod.demand.problem) else None

    def _known_waiting(self, obj: Json) -> Pod | None:
        """The ledger's own pod, if it has read this very version."""
        metadata = obj.get("metadata") or {}
        pod = self._ledger.pending.get(metadata.get("uid", ""))
        return pod if pod and pod.resource_version == read_version(metadata) > 0 else None

    def _log_if_freed(self, allocation: Allocation | None) -> None:
        was_bound = allocation and allocation.stage is Stage.BOUND
        if allocation and was_bound and allocation.pod.uid not in self._ledger.allocations:
            info = self._ledger.node_infos.get(allocation.node)
            reported = info and info.node.reported_allocations.get(allocation.pod.uid)
            fields = {
                "pod": allocation.pod.namespaced_name,
                "node": allocation.node,
                "devices": reported or allocation.devices,
                "seconds": round(self._clock() - allocation.since),
            }
            log.info("freed", extra=fields)
