"""Says which waiting groups to look at when nodes change.

Groups that are alike stand in one line, and what fails for its head would fail for the others. So
a change costs one turn for each line that it concerns, however long the lines are.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.allocate import Placement
from extender.core.board import union
from extender.core.constraints import NodeRules
from extender.core.holds import Owner, group_of
from extender.core.ledger import Ledger
from extender.core.pod import Pod

Order = tuple[int, float, str]
"""The most urgent first."""

HEAD_START = 2.0
"""How long a woken pod has a free set to itself before the next is woken for it."""

_FEW = 8
_STRIDE = 128


class Entry(NamedTuple):
    shape: Hashable
    order: Order
    resource: str
    rules: NodeRules | None  # Of its pods, unless they differ.
    protect_size: int = 0  # Its size, if it is a lone pod for which look-ahead may hold a set.
    awaits_share: bool = False  # Only `starvation_share` keeps sets from draining for it.


@dataclass(slots=True)
class Line:
    entry: Entry  # Of any of its groups.
    groups: list[tuple[Order, Owner]] = field(default_factory=list)


class _Woken(NamedTuple):
    pod: Pod
    mask: int
    at: float


class Queue:
    def __init__(self, ledger: Ledger) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.protected: dict[Hashable, Line] = {}  # Those with a `protect_size`.
        self._ledger = ledger
        self._entries: dict[Owner, Entry] = {}
        self._awaiting_share: defaultdict[str, list[tuple[Order, Owner]]] = defaultdict(list)
        self._new_heads: dict[Hashable, None] = {}
        self._woken: dict[str, dict[str, _Woken]] = {}  # By node and UID.
        self._revision = ledger.revision
        self._draining: Counter[str] = Counter()
        self._share_changed: set[str] = set()  # Resources.

    def order_of(self, key: Owner) -> Order | None:
        return entry.order if (entry := self._entries.get(key)) else None

    def first_for_share(self, resource: str) -> tuple[Order, Owner] | None:
        """The most urgent group that only `starvation_share` keeps from having sets drain."""
        return next(iter(self._awaiting_share[resource]), None)

    def file(self, key: Owner, entry: Entry | None) -> None:
        """Put a group that has just had its turn in its line, or with None in no line."""
        old = self._entries.pop(key, None)
        if (old and old[:2]) != (entry and entry[:2]):
            if old:
                self._leave(key, old)
            if entry:
                self._join(key, entry)
        if entry:  # The head of a line waits for the share on behalf of the others.
            is_head = self.lines[entry.shape].groups[0][1] == key
            self._entries[key] = entry = entry if is_head else entry._replace(awaits_share=False)
        if old != entry:
            self._update_share(key, old, entry)

    def _update_share(self, key: Owner, old: Entry | None, new: Entry | None) -> None:
        if old and old.awaits_share:
            awaiting = self._awaiting_share[old.resource]
            position = bisect_left(awaiting, (old.order, key))
            del awaiting[position]
            self._share_changed.update([old.resource] if position == 0 else [])
        if new and new.awaits_share:
            insort(self._awaiting_share[new.resource], (new.order, key))

    def promise(self, pod: Pod, placement: Placement, now: float) -> None:
        """Note the free set that a pod was woken for, so that one set wakes one pod."""
        mask = self._ledger.node_infos[placement.node].layout.mask(placement.devices)
        self._woken.setdefault(placement.node, {})[pod.uid] = _Woken(pod, mask, now)

    def promised(self, node: str) -> int:
        woken = self._woken.get(node)
        return union(each.mask for each in woken.values()) if woken else 0

    @property
    def nodes_promised(self) -> int:
        return len(self._woken)

    @property
    def has_news(self) -> bool:
        """Whether `due` has something to say, although the ledger may not have changed."""
        return bool(self._new_heads or self._share_changed or self._woken)

    def due(
        self, now: float, may_gain: Callable[[Owner, list[str]], bool] = lambda head, nodes: True
    ) -> Iterator[Owner | None]:
        """The groups that changed, and the heads of the lines that the changed nodes concern.

        None is a good moment to pause. `may_gain` can rule out that the nodes concern a head.
        """
        ledger = self._ledger
        self._end_promises(now)
        for number, key in enumerate(ledger.take_changed_groups(), 1):
            yield key
            if number % _STRIDE == 0:
                yield None
        changed = ledger.changed_since(self._revision) if self.lines else []
        shares = self._share_changed.union(self._draining - ledger.draining_gpus)
        self._revision, self._share_changed = ledger.revision, set()
        self._draining = ledger.draining_gpus.copy()
        yield from [first[1] for each in sorted(shares) if (first := self.first_for_share(each))]
        new_heads, self._new_heads = self._new_heads, {}
        concerns: dict[NodeRules | None, bool] = {None: bool(changed)}
        for number, shape in enumerate(list(self.lines if changed else new_heads), 1):
            if line := self.lines.get(shape):
                rules = line.entry.rules
                if rules is not None and rules not in concerns:
                    concerns[rules] = self._concerns(rules, changed)
                head = line.groups[0][1]
                if shape in new_heads or (concerns[rules] and may_gain(head, changed)):
                    yield head
            if number % _STRIDE == 0:
                yield None

    def _concerns(self, rules: NodeRules, changed: list[str]) -> bool:
        if len(changed) > _FEW:
            return not self._ledger.node_labels.selected(rules).isdisjoint(changed)
        nodes = filter(None, map(self._ledger.nodes.get, changed))
        return any(not rules.mismatch(node.name, node.labels) for node in nodes)

    def _join(self, key: Owner, entry: Entry) -> None:
        line = self.lines.setdefault(entry.shape, Line(entry))
        insort(line.groups, (entry.order, key))
        if entry.protect_size:
            self.protected[entry.shape] = line

    def _leave(self, key: Owner, entry: Entry) -> None:
        groups = self.lines[entry.shape].groups
        position = bisect_left(groups, (entry.order, key))
        del groups[position]
        if not groups:
            del self.lines[entry.shape]
            self.protected.pop(entry.shape, None)
        elif position == 0:
            self._new_heads[entry.shape] = None

    def _end_promises(self, now: float) -> None:
        groups = self._ledger.groups
        for node, woken in list(self._woken.items()):
            for uid, (pod, _, at) in list(woken.items()):
                group = groups.get(group_of(pod))
                if now >= at + HEAD_START or not (group and uid in group.woken_at):
                    del woken[uid]
                    self._ledger.touch(node)
            if not woken:
                del self._woken[node]
