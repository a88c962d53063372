"""What the page's search finds among the nodes and the pods on them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from extender.core.board import bits, union
from extender.core.node_info import NodeInfo
from extender.core.status.nodes import mentions, pod_words
from extender.core.status.summary import Closure, shape_of

_MOST = 500  # Of the marks, and of the nodes that are not drawn.
_NO_TOPOLOGY, _UNMANAGED = "no topology", "not managed"


@dataclass(frozen=True, slots=True)
class Mark:
    """The pods that were found on one node, and their devices."""

    pods: list[str]
    positions: list[int]


@dataclass
class Matches:
    text: str  # In lower case.
    nodes: list[str] = field(default_factory=list)
    marks: dict[str, Mark] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)  # Nodes that the map lacks, and why.

    def add_managed(self, node_infos: Iterable[NodeInfo]) -> None:
        for info in node_infos:
            name = info.node.name
            pods = [e.pod for e in info.allocations.values() if self.text in pod_words(e.pod)]
            if info.closed and shape_of(info).closure is Closure.NO_TOPOLOGY:
                self._add_other(name, _NO_TOPOLOGY, found=bool(pods))
            elif pods or mentions(info, self.text):
                self.nodes.append(name)
            if pods and len(self.marks) < _MOST:
                mask = union(info.owners.get(pod.uid, 0) for pod in pods)
                self.marks[name] = Mark([pod.namespaced_name for pod in pods], list(bits(mask)))

    def add_unmanaged(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            self._add_other(name, _UNMANAGED)

    def _add_other(self, name: str, why: str, *, found: bool = False) -> None:
        if (found or self.text in name or self.text == why) and len(self.others) < _MOST:
            self.others[name] = why
