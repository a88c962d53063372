"""Finds the nodes that a pod's selectors and tolerations allow, without looking at every node."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from cachetools import LRUCache

from extender.core.constraints import NodeRules, NodeTerm
from extender.core.node import Node
from extender.core.selector import Selector

T = TypeVar("T")


class NodeLabels:
    """Every answer stands until `forget` is called. Do not change the sets that it returns."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._answers: LRUCache[Hashable, Any] = LRUCache(256)

    def forget(self) -> None:
        """Call this when a node comes or goes, or its labels, taints or layout change."""
        if self._answers:
            self._answers = LRUCache(self._answers.maxsize)

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._answers:
            self._answers[key] = compute()
        answer: T = self._answers[key]
        return answer

    def eligible(self, rules: NodeRules) -> set[str]:
        return self.memo(rules, lambda: self.selected(rules) & self.tolerated(rules))

    def selected(self, rules: NodeRules) -> set[str]:
        nodes = self._select(rules.selector)
        if rules.affinity is None:
            return nodes
        return nodes & set().union(*map(self._match, rules.affinity))

    def tolerated(self, rules: NodeRules) -> set[str]:
        def compute() -> set[str]:
            by_taints = self._grouped("taints", lambda node: node.all_taints)
            return set().union(*(v for k, v in by_taints.items() if not rules.untolerated(k)))

        return self.memo(("tolerated", rules.tolerations), compute)

    def by_value(self, key: str) -> Mapping[str | None, set[str]]:
        """The nodes by their value of one label, with those that lack it under None."""
        return self._grouped(("label", key), lambda node: node.labels.get(key))

    def resources(self) -> set[str]:
        """Those that some node lists as allocatable."""
        listed = (node.allocatable or () for node in self._nodes.values())
        return self.memo("resources", lambda: set().union(*listed))

    def _match(self, term: NodeTerm) -> set[str]:
        nodes = self._select(term.labels)
        for each in term.fields.requirements:
            nodes = nodes & each.values if each.operator == "In" else nodes - each.values
        return nodes

    def _select(self, selector: Selector) -> set[str]:
        nodes = self.memo("all", lambda: set(self._nodes))
        for each in selector.requirements:
            by_value = self.by_value(each.key)
            values = each.values if each.operator == "In" else filter(each.accepts, by_value)
            nodes = nodes & set().union(*(by_value.get(value, ()) for value in values))
        return nodes

    def _grouped(self, name: Hashable, value_of: Callable[[Node], T]) -> dict[T, set[str]]:
        def compute() -> dict[T, set[str]]:
            groups: defaultdict[T, set[str]] = defaultdict(set)
            for node in self._nodes.values():
                groups[value_of(node)].add(node.name)
            return dict(groups)

        return self.memo(name, compute)
