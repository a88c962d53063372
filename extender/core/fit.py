"""Whether a pod may run on a node, apart from GPUs, with some pods added and others removed.

This restates kube-scheduler's filters, and serves only to rule a node out before anything is held
or evicted. It never lets a pod past the scheduler, which has the last word.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from extender.core.allocation import Stage
from extender.core.constraints import HOSTNAME, NodeRules, PodTerm, Spread
from extender.core.holds import Hold, Owner, OwnerKind, group_of
from extender.core.ledger import Ledger
from extender.core.node import Node
from extender.core.pod import Pod


class _Query(NamedTuple):
    """Counts, by the value of one node label, the pods that all of the terms select."""

    terms: tuple[PodTerm, ...]
    topology_key: str
    cautious: bool  # Whether to count pods that are only expected, or in an unknown namespace.
    nodes: frozenset[str] | None = None


class Fit:
    """For the pods of one pending group. Those that others of its priority await count too."""

    def __init__(self, ledger: Ledger, group: Owner | None, priority: int) -> None:
        self.added: defaultdict[str, list[Pod]] = defaultdict(list)
        self.removed: dict[str, Pod] = {}
        self._ledger, self._group, self._priority = ledger, group, priority
        self._counts: dict[_Query, Counter[str | None]] = {}

    def add(self, pod: Pod, node: str) -> None:
        self._count(pod, node, 1)
        self.added[node].append(pod)

    def take_back(self, node: str) -> None:
        """Undo the latest `add` on a node."""
        self._count(self.added[node].pop(), node, -1)

    def remove(self, pod: Pod) -> None:
        self._count(pod, pod.node or "", -1)
        self.removed[pod.uid] = pod

    def restore(self, pod: Pod) -> None:
        self._count(self.removed.pop(pod.uid), pod.node or "", 1)

    def objection(self, pod: Pod, name: str) -> str | None:
        node = self._ledger.nodes[name]
        promised = list(self._promised(pod, name))
        others = self._present(pod, name)
        everybody = [*others, *(each for each, _ in promised)]
        return (
            node_objection(self._ledger, pod, node)
            or self._lacks(pod, node, others, promised)
            or self._clashes(pod, node, everybody)
            or self._lacks_company(pod, node)
            or self._skews(pod, node)
        )

    def local_objection(self, pod: Pod, name: str) -> str | None:
        """The part that is equal for pods that ask alike, and changes only with this one node."""
        return self._lacks(pod, self._ledger.nodes[name], self._present(pod, name), ())

    # Who is on a node.

    def _present(self, pod: Pod, name: str) -> list[Pod]:
        ledger = self._ledger
        pods = dict(ledger.bound.by_node.get(name, ()))
        if info := ledger.node_infos.get(name):
            pods.update((uid, each.pod) for uid, each in info.allocations.items())
        nominees = ledger.nominees.get(name, {})
        pods.update((uid, each) for uid, each in nominees.items() if self._is_rival(each))
        staying = (p for uid, p in pods.items() if uid not in self.removed and uid != pod.uid)
        return [*staying, *self.added.get(name, ())]

    def _promised(self, pod: Pod, name: str) -> Iterator[tuple[Pod, list[Pod]]]:
        """The pods for which sets are held here, each with the pods that it will replace."""
        info = self._ledger.node_infos.get(name)
        for hold in info.holds if info else ():
            holder = self._holder(hold)
            if info and holder and holder.nominated != name and holder.uid != pod.uid:
                mask = info.layout.mask(hold.devices)
                replaced = [
                    each.pod
                    for uid, each in info.allocations.items()
                    if info.owners[uid] & mask and uid not in self.removed
                ]
                yield holder, replaced

    def _holder(self, hold: Hold) -> Pod | None:
        ledger, (kind, name) = self._ledger, hold.owner
        if kind is OwnerKind.CONTROLLER:  # The replacement will be like the pod that was moved.
            leaving = map(ledger.bound.by_uid.__getitem__, ledger.bound.leaving)
            return next((pod for pod in leaving if pod.owner == name), None)
        pod = ledger.pending.get(name) if kind is OwnerKind.POD else None
        return pod if pod and self._is_rival(pod) and name not in ledger.allocations else None

    def _is_rival(self, pod: Pod) -> bool:
        return pod.priority >= self._priority and group_of(pod) != self._group

    @cached_property
    def _expected(self) -> list[tuple[Pod, str]]:
        ledger = self._ledger
        expected = [(each.pod, each.node) for each in ledger.reservations.values()]
        for info, hold in ledger.holds():
            if holder := self._holder(hold):
                expected.append((holder, info.node.name))
        return expected

    # The rules.

    def _lacks(
        self,
        pod: Pod,
        node: Node,
        others: Sequence[Pod],
        promised: Sequence[tuple[Pod, list[Pod]]],
    ) -> str | None:
        for port in pod.constraints.ports:
            neighbours = (*others, *(holder for holder, _ in promised))
            if any(port.conflicts_with(used) for p in neighbours for used in p.constraints.ports):
                return f"host port {port.port} is in use"
        for resource, amount in pod.constraints.requests.items() if node.allocatable else ():
            if amount and resource != pod.demand.resource and self._is_counted(resource):
                used = _requested(others, resource)
                for holder, replaced in promised:
                    used += max(0, _requested([holder], resource) - _requested(replaced, resource))
                if used + amount > (node.allocatable or {}).get(resource, 0):
                    return f"not enough {resource}"
        return None

    def _is_counted(self, resource: str) -> bool:
        """The scheduler may be told to ignore an extended resource, which no node then lists."""
        return "/" not in resource or resource in self._ledger.node_labels.resources()

    def _clashes(self, pod: Pod, node: Node, neighbours: Sequence[Pod]) -> str | None:
        for term in pod.constraints.anti_affinity:
            if term.topology_key == HOSTNAME:
                found = any(self.selects(term, other, if_unknown=True) for other in neighbours)
            else:
                counts = self._counted(_Query((term,), term.topology_key, cautious=True))
                found = counts[node.labels.get(term.topology_key)] > 0
            if found:
                return "the pod's anti-affinity excludes it"
        terms = [
            term
            for other in neighbours
            for term in other.constraints.anti_affinity
            if term.topology_key == HOSTNAME
        ]
        terms += [t for t, at in self._repelled.items() if at[node.labels.get(t.topology_key)] > 0]
        if any(self.selects(term, pod, if_unknown=True) for term in terms):
            return "another pod's anti-affinity excludes it"
        return None

    def _lacks_company(self, pod: Pod, node: Node) -> str | None:
        if not (terms := pod.constraints.affinity):
            return None
        keys = [term.topology_key for term in terms]
        counts = {key: self._counted(_Query(terms, key, cautious=False)) for key in keys}
        is_first = not any(each.total() for each in counts.values()) and self.all_select(terms, pod)
        met = all(
            key in node.labels and (is_first or counts[key][node.labels[key]] > 0) for key in keys
        )
        return None if met else "the pod's affinity is not met"

    def _skews(self, pod: Pod, node: Node) -> str | None:
        for spread in pod.constraints.spreads:
            key = spread.pods.topology_key
            nodes, values = self._spread_over(pod, spread)
            counts = self._counted(_Query((spread.pods,), key, cautious=True, nodes=nodes))
            filled = [count for count in counts.values() if count > 0]
            least = min(filled) if len(filled) >= max(values, spread.min_domains) else 0
            count = counts[node.labels.get(key)] + spread.pods.pods.matches(pod.labels)
            if key not in node.labels or count - least > spread.max_skew:
                return "the pod's topology spread constraints exclude it"
        return None

    def _spread_over(self, pod: Pod, spread: Spread) -> tuple[frozenset[str], int]:
        """The nodes that a constraint counts, and how many values of its key they have."""
        labels, rules = self._ledger.node_labels, pod.constraints.node_rules
        keys = tuple(each.pods.topology_key for each in pod.constraints.spreads)

        def compute() -> tuple[frozenset[str], int]:
            nodes = labels.selected(rules if spread.honors_affinity else NodeRules())
            if spread.honors_taints:
                nodes = nodes & labels.tolerated(rules)
            nodes = nodes.difference(*(labels.by_value(key).get(None, ()) for key in keys))
            groups = labels.by_value(spread.pods.topology_key).values()
            return frozenset(nodes), sum(not group.isdisjoint(nodes) for group in groups)

        question: Hashable = rules, keys, spread.pods.topology_key, spread[3:]
        return labels.memo(question, compute)

    # Counting the pods that a term selects.

    def selects(self, term: PodTerm, pod: Pod, *, if_unknown: bool = False) -> bool:
        if not term.pods.matches(pod.labels):
            return False
        selector = term.namespace_selector
        if pod.namespace in term.namespaces or selector is None:
            return pod.namespace in term.namespaces
        labels = self._ledger.namespaces.get(pod.namespace)
        if labels is None and selector.requirements:
            return if_unknown
        return selector.matches(labels or {})

    def all_select(self, terms: Sequence[PodTerm], pod: Pod) -> bool:
        return all(self.selects(term, pod) for term in terms)

    def _counted(self, query: _Query) -> Counter[str | None]:
        if query not in self._counts:
            counts = self._counts[query] = Counter()
            bound = self._ledger.bound.matching(query.terms[0].pods)
            for pod, node in self._placed(bound, expected=query.cautious):
                self._tally(query, counts, pod, node, 1)
        return self._counts[query]

    @cached_property
    def _repelled(self) -> defaultdict[PodTerm, Counter[str | None]]:
        """For each term of anti-affinity that is wider than a host, where its pods are."""
        repelled: defaultdict[PodTerm, Counter[str | None]] = defaultdict(Counter)
        repelling = self._ledger.repelling.values()
        for pod, node in self._placed(repelling, expected=bool(repelling)):
            self._tally_terms(repelled, pod, node, 1)
        return repelled

    def _placed(self, pods: Collection[Pod], *, expected: bool) -> Iterator[tuple[Pod, str]]:
        for pod in pods:
            allocation = self._ledger.allocations.get(pod.uid)
            sent = allocation.node if allocation and allocation.stage is not Stage.RESERVED else ""
            if (node := pod.node or sent) and pod.uid not in self.removed:
                yield pod, node
        for node, added in self.added.items():
            yield from ((pod, node) for pod in added)
        yield from self._expected if expected else ()

    def _count(self, pod: Pod, node: str, change: int) -> None:
        for query, counts in self._counts.items():
            self._tally(query, counts, pod, node, change)
        if pod.constraints.anti_affinity:
            self._tally_terms(self._repelled, pod, node, change)

    def _tally(
        self, query: _Query, counts: Counter[str | None], pod: Pod, node: str, change: int
    ) -> None:
        # A spread leaves out the pods that are terminating.
        if query.nodes is not None and (pod.terminating or node not in query.nodes):
            return
        value = self._label(node, query.topology_key)
        if value and all(self.selects(t, pod, if_unknown=query.cautious) for t in query.terms):
            counts[value] += change

    def _tally_terms(
        self, repelled: defaultdict[PodTerm, Counter[str | None]], pod: Pod, node: str, change: int
    ) -> None:
        for term in pod.constraints.anti_affinity:
            if term.topology_key != HOSTNAME and (value := self._label(node, term.topology_key)):
                repelled[term][value] += change

    def _label(self, name: str, key: str) -> str | None:
        node = self._ledger.nodes.get(name)
        return node.labels.get(key) if node else None


def node_objection(ledger: Ledger, pod: Pod, node: Node) -> str | None:
    """What keeps the pod off a node whatever runs there."""
    rules = pod.constraints.node_rules
    if objection := rules.mismatch(node.name, node.labels) or rules.untolerated(node.all_taints):
        return objection
    for claim in pod.volume_claims if ledger.volumes else ():
        terms = (ledger.volumes or {}).get((pod.namespace, claim))
        if terms is not None and not any(term.matches(node.name, node.labels) for term in terms):
            return "it cannot reach the pod's volume"
    return None


def _requested(pods: Sequence[Pod], resource: str) -> int:
    return sum([pod.constraints.requests.get(resource, 0) for pod in pods])
