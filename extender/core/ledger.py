"""The one record of which devices are promised to whom.

It is updated per event and never awaits, so on one event loop every method is atomic. The API
server's objects arrive both from watches and from the replies to our own writes, in any order;
a version older than the one known is ignored.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from extender.core.account import Account
from extender.core.claims import Claim, Stage
from extender.core.fleet import Fleet
from extender.core.marks import Edit, Edits, Hold, Mark, edited
from extender.core.node import Node
from extender.core.placement.placer import Placer
from extender.core.pod import Pod
from extender.core.tally import Tally

_MOST_TALLIES = 16


class Ledger:
    """Read the attributes freely; change them only through the methods."""

    def __init__(self, placer: Placer | None = None) -> None:
        self.placer = placer or Placer()
        self.nodes: dict[str, Node] = {}
        self.accounts: dict[str, Account] = {}  # The managed nodes.
        self.unmanaged: set[str] = set()
        self.shunned: set[str] = set()  # Nodes with a PreferNoSchedule taint.
        self.marked: set[str] = set()  # Nodes with a hold or a restriction.
        self.fleets: defaultdict[str, Fleet] = defaultdict(Fleet)  # By resource.
        self.pods: dict[str, Pod] = {}  # Unfinished, by UID.
        self.pending: dict[str, Pod] = {}  # Those of them that wait for a node.
        self.gangs: dict[str, dict[str, Pod]] = {}  # Those of them in each gang.
        self.finished: set[str] = set()  # Finished but not yet deleted.
        self.claims: dict[str, Claim] = {}
        self.reservations: dict[str, Claim] = {}
        self.edits: dict[str, dict[Hashable, Edit]] = {}  # Marks in force but not yet stored.
        self.revision = 0  # Grows whenever an account changes.
        self.on_change: Callable[[], None] = lambda: None  # Must not read the ledger.
        self._claims_on: dict[str, dict[str, Claim]] = {}
        self._held_on: dict[str, dict[str, None]] = {}  # Hold key to node names.
        self._tallies: dict[tuple[str, int], Tally] = {}  # By resource and size.

    # What the API server says.

    def observe_node(self, node: Node) -> None:
        known = self.nodes.get(node.name)
        if known and node.version < known.version:
            return
        self.nodes[node.name] = node
        if node != known:
            self._rebuild(node.name)

    def forget_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self.edits.pop(name, None)
        self._rebuild(name)

    def observe_pod(self, pod: Pod, now: float) -> None:
        known = self.pods.get(pod.uid)
        if pod.uid in self.finished or (known and pod.version < known.version):
            return
        if pod.finished:
            self._retire(pod, now)
            self.finished.add(pod.uid)
            return
        if known:
            self._unlist(known)
        self._list(pod)
        if pod.node and pod.size:
            self._settle_claim(pod, pod.node, now)

    def forget_pod(self, uid: str, now: float) -> None:
        self.finished.discard(uid)
        if pod := self.pods.get(uid):
            self._retire(pod, now)
        self.release(uid)

    # What the extender promises.

    def reserve(self, pod: Pod, node: str, devices: tuple[str, ...], now: float) -> Claim:
        """Promise a free set to a pod that has no claim."""
        claim = self.reservations[pod.uid] = Claim(pod, node, devices, Stage.RESERVED, now)
        self._file(claim)
        return claim

    def advance(self, claim: Claim, stage: Stage) -> None:
        """Move a claim to another stage, unless the watch has already settled or ended it."""
        if self.claims.get(claim.pod.uid) is claim and claim.stage is not Stage.BOUND:
            claim.stage = stage
            self.reservations.pop(claim.pod.uid, None)
            if stage is Stage.RESERVED:
                self.reservations[claim.pod.uid] = claim

    def abandon(self, claim: Claim) -> None:
        """End a claim, unless the watch has shown that its pod is bound after all."""
        if self.claims.get(claim.pod.uid) is claim and claim.stage is not Stage.BOUND:
            self.release(claim.pod.uid)

    def release(self, uid: str) -> None:
        self.reservations.pop(uid, None)
        if claim := self.claims.pop(uid, None):
            del self._claims_on[claim.node][uid]
            if not self._claims_on[claim.node]:
                del self._claims_on[claim.node]
            self._rebuild(claim.node)

    def mark(self, node: str, mark: Mark) -> None:
        """Put a hold or restriction in force at once. It is stored in the background."""
        self._edit(node, Edit(mark, present=True))

    def unmark(self, node: str, mark: Mark) -> None:
        self._edit(node, Edit(mark, present=False))

    def discard_edits(self, node: str, edits: Edits) -> None:
        """Drop edits that have been stored or given up, but none that was made since."""
        current = self.edits.pop(node, {})
        if later := {key: edit for key, edit in current.items() if edits.get(key) is not edit}:
            self.edits[node] = later
        self._rebuild(node)

    def holds_for(self, key: str) -> list[tuple[Account, Hold]]:
        accounts = (self.accounts[name] for name in self._held_on.get(key, ()))
        return [(each, hold) for each in accounts for hold in each.holds if hold.key == key]

    def holds(self) -> Iterator[tuple[Account, Hold]]:
        for name in sorted(self.marked):
            account = self.accounts[name]
            yield from ((account, hold) for hold in account.holds)

    def tally(self, resource: str, size: int) -> Tally:
        if (resource, size) not in self._tallies:
            if len(self._tallies) == _MOST_TALLIES:
                del self._tallies[next(iter(self._tallies))]
            self._tallies[resource, size] = Tally(self.accounts, resource, size)
        return self._tallies[resource, size]

    # Bookkeeping.

    def _list(self, pod: Pod) -> None:
        self.on_change()
        self.pods[pod.uid] = pod
        if pod.gang:
            self.gangs.setdefault(pod.gang.key, {})[pod.uid] = pod
        if pod.waits and pod.size:
            self.pending[pod.uid] = pod
            self.fleets[pod.demand.resource].waiting[pod.size] += 1

    def _unlist(self, pod: Pod) -> None:
        self.on_change()
        del self.pods[pod.uid]
        if pod.gang:
            del self.gangs[pod.gang.key][pod.uid]
            if not self.gangs[pod.gang.key]:
                del self.gangs[pod.gang.key]
        if self.pending.pop(pod.uid, None):
            waiting = self.fleets[pod.demand.resource].waiting
            waiting[pod.size] -= 1
            if not waiting[pod.size]:
                del waiting[pod.size]

    def _settle_claim(self, pod: Pod, node: str, now: float) -> None:
        claim = self.claims.get(pod.uid)
        devices = pod.devices
        if claim and claim.node == node and claim.stage is Stage.BOUND:
            # The first assignment seen stands, whatever is edited later.
            devices = claim.devices or devices
        if claim and (claim.node, claim.devices) == (node, devices):
            claim.pod = pod
            self.advance(claim, Stage.BOUND)
            return
        self.release(pod.uid)
        self._file(Claim(pod, node, devices, Stage.BOUND, pod.bound_at or now))

    def _retire(self, pod: Pod, now: float) -> None:
        ended = pod.finished_at or (now if pod.uid in self.pods else None)
        if pod.size and pod.started and pod.bound_at and ended:
            self.placer.learn(pod.job, max(0.0, ended - pod.bound_at))
        if known := self.pods.get(pod.uid):
            self._unlist(known)
        self.release(pod.uid)

    def _file(self, claim: Claim) -> None:
        self.claims[claim.pod.uid] = claim
        self._claims_on.setdefault(claim.node, {})[claim.pod.uid] = claim
        self._rebuild(claim.node)

    def _edit(self, node: str, edit: Edit) -> None:
        if node in self.accounts:
            self.edits.setdefault(node, {})[edit.mark.identity] = edit
            self._rebuild(node)

    def _rebuild(self, name: str) -> None:
        self.revision += 1
        self.on_change()
        self._unindex(name)
        node = self.nodes.get(name)
        if node is None:
            return
        if any(taint.effect == "PreferNoSchedule" for taint in node.taints):
            self.shunned.add(name)
        if not node.managed:
            self.unmanaged.add(name)
            return
        marks = edited(node.marks, self.edits[name]) if name in self.edits else node.marks
        account = self.accounts[name] = Account(node, self._claims_on.get(name, {}), marks)
        if account.closed is None:
            self.fleets[account.layout.resource].put(account.host)
        if marks:
            self.marked.add(name)
        for hold in account.holds:
            self._held_on.setdefault(hold.key, {})[name] = None

    def _unindex(self, name: str) -> None:
        for names in (self.unmanaged, self.shunned, self.marked):
            names.discard(name)
        for tally in self._tallies.values():
            tally.forget(name)
        if account := self.accounts.pop(name, None):
            if account.closed is None:
                self.fleets[account.layout.resource].remove(name)
            for key in {hold.key for hold in account.holds}:
                del self._held_on[key][name]
                if not self._held_on[key]:
                    del self._held_on[key]
