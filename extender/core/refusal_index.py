"""The nodes that cannot take one kind of pod, grouped by the reason.

Filter may need a reason for every node of a fleet, so each stands until its node changes.
"""

from collections.abc import Mapping

from extender.core.node_info import NodeInfo
from extender.core.refusal import UNKNOWN_NODE, Refusal

Refused = dict[Refusal, set[str]]


class RefusalIndex:
    def __init__(self, node_infos: Mapping[str, NodeInfo], resource: str, size: int) -> None:
        self._node_infos, self._resource, self._size = node_infos, resource, size
        self._reasons: dict[str, Refusal] = {}
        self._refused: Refused = {}

    def among(self, nodes: set[str]) -> Refused:
        """The pod must be known to fit on none of them."""
        unknown = set()
        for node in nodes.difference(self._reasons):
            if info := self._node_infos.get(node):
                reason = self._reasons[node] = info.refusal(self._resource, self._size)
                self._refused.setdefault(reason, set()).add(node)
            else:
                unknown.add(node)
        groups = (*self._refused.items(), (UNKNOWN_NODE, unknown))
        return {reason: offered for reason, group in groups if (offered := group & nodes)}

    def forget(self, node: str) -> None:
        if reason := self._reasons.pop(node, None):
            self._refused[reason].remove(node)
            if not self._refused[reason]:
                del self._refused[reason]
