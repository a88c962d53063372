"""Every pod that has a node, with GPUs or without, indexed for `fit` and for preemption."""

from collections import Counter
from typing import TypeVar

from extender.core.pod import Pod
from extender.core.selector import Selector


class BoundPods:
    """Read the attributes freely; change them only through the methods."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Pod] = {}
        self.by_node: dict[str, dict[str, Pod]] = {}
        self.leaving: dict[str, float] = {}  # Since when each has been terminating or evicted.
        self.spared: set[str] = set()  # The API server has lately refused to evict these.
        self._priorities: Counter[int] = Counter()
        self._by_label: dict[str, dict[str, dict[str, Pod]]] = {}  # For the keys asked about.

    @property
    def lowest_priority(self) -> float:
        return min(self._priorities, default=float("inf"))

    def matching(self, selector: Selector) -> list[Pod]:
        """At least the pods that the selector matches."""
        for key, operator, values in selector.requirements:
            if operator == "In":
                if key not in self._by_label:
                    self._by_label[key] = {}
                    for pod in self.by_uid.values():
                        self._index_label(pod, key)
                found = (self._by_label[key].get(value, {}) for value in values)
                return [pod for pods in found for pod in pods.values()]
        return list(self.by_uid.values())

    def put(self, pod: Pod, node: str, now: float) -> None:
        known = self.by_uid.get(pod.uid)
        if known is None or known.node != node:
            self.drop(pod.uid)
            self._priorities[pod.priority] += 1
        else:
            self._unindex_labels(known)
        for key in self._by_label:
            self._index_label(pod, key)
        self.by_uid[pod.uid] = pod
        self.by_node.setdefault(node, {})[pod.uid] = pod
        if pod.terminating:
            self.leaving.setdefault(pod.uid, now)
        elif known and known.terminating:  # etcd has been restored.
            self.leaving.pop(pod.uid, None)

    def drop(self, uid: str) -> Pod | None:
        pod = self.by_uid.pop(uid, None)
        if pod:
            unindex(self.by_node, pod.node or "", uid)
            self._unindex_labels(pod)
            self.leaving.pop(uid, None)
            self.spared.discard(uid)
            self._priorities[pod.priority] -= 1
            if not self._priorities[pod.priority]:
                del self._priorities[pod.priority]
        return pod

    def _index_label(self, pod: Pod, key: str) -> None:
        if key in pod.labels:
            self._by_label[key].setdefault(pod.labels[key], {})[pod.uid] = pod

    def _unindex_labels(self, pod: Pod) -> None:
        for key, index in self._by_label.items():
            if key in pod.labels:
                unindex(index, pod.labels[key], pod.uid)


K = TypeVar("K")
V = TypeVar("V")


def unindex(index: dict[K, dict[str, V]], key: K, name: str) -> None:
    """Remove one entry, and its bucket if that is then empty."""
    del index[key][name]
    if not index[key]:
        del index[key]
