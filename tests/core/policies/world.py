"""A ledger under the policies, with no control plane.

A set is written as its device ids in a row, such as "0123". On the default board the valid sets
are all eight, two halves, four adjacent pairs and the singles.
"""

from dataclasses import replace

from extender.core import allocate
from extender.core.disruption import Budget
from extender.core.expiry import end_holds
from extender.core.holds import edited, group_of
from extender.core.ledger import Ledger
from extender.core.pending import Cycle
from extender.core.policies import lookahead
from extender.core.policies.actions import Evict, RetryAt, apply
from extender.core.policies.handle import Handle, Options
from extender.core.policies.reconcile import needs_turn, reconcile
from extender.core.selector import Selector
from extender.lab import h100, manifests
from extender.records.nodes import DOMAIN_LABEL, read_node
from extender.records.pods import read_neighbour, read_pod

START = 1_800_000_000.0
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MOVABLE = {"fabricfit.io/movable": "true"}


def gang_of(name, size, **more):
    notes = {"gang": name, "gang-size": size} | {f"gang-{k}": v for k, v in more.items()}
    return {f"fabricfit.io/{key}": str(value) for key, value in notes.items()}


def term(app, key=HOST, **more):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}


def near(app, key=HOST, **more):
    return {"podAffinity": {REQUIRED: [term(app, key, **more)]}}


def apart(app, key=HOST, **more):
    return {"podAntiAffinity": {REQUIRED: [term(app, key, **more)]}}


def spread(app, key=HOST, skew=1):
    return [term(app, key, maxSkew=skew, whenUnsatisfiable="DoNotSchedule")]


class World:
    def __init__(self, *nodes, **options):
        self.now, self.ledger = START, Ledger()
        self.handle = Handle(self.ledger, Options(**options))
        self.actions, self.turns = [], 0
        self._retries = {}
        for name in nodes:
            self.node(name)

    # What the API server says.

    def node(self, name, topology=None, *, domain=None, cpu=64, labels=None, **changes):
        labels = (labels or {}) | ({DOMAIN_LABEL: domain} if domain else {})
        obj = manifests.node(name, topology or h100(), labels=labels, allocatable={"cpu": cpu})
        self.ledger.observe_node(replace(read_node(obj), **changes), self.now)

    def racks(self, **counts):
        for rack, count in counts.items():
            for number in range(count):
                self.node(f"{rack}{number}", domain=rack)

    def change_node(self, name, **changes):
        self.ledger.observe_node(replace(self.ledger.nodes[name], **changes), self.now)

    def run(self, name, node, devices="", *, age=0, ready=True, terminating=False, **options):
        pod = self._pod(name, len(devices), node=node, **options)
        pod.created = pod.bound_at = self.now - age
        pod.devices, pod.terminating = (*devices,) or None, terminating
        pod.started, pod.running, pod.ready = True, True, ready
        self.ledger.observe_pod(pod, self.now)

    def fill(self, node, sets, **options):
        """Pods named for their node and set, such as "a-01"."""
        for devices in sets.split():
            self.run(f"{node}-{devices}", node, devices, **options)

    def wait(self, name, gpus, *, age=0, feasible=None, nominated=None, **options):
        """A pod that kube-scheduler passes on these nodes, by default on all that it selects."""
        pod = self._pod(name, gpus, **options)
        pod.created, pod.nominated = self.now - age, nominated
        pod.unschedulable, pod.lacks_gpus = "no free set", bool(gpus)
        self.ledger.observe_pod(pod, self.now)
        if gpus:
            self.refuse(name, feasible)

    def gang(self, name, sizes, *, notes=None, **options):
        notes = gang_of(name, len(sizes), **(notes or {}))
        for number, size in enumerate(sizes):
            self.wait(f"{name}{number}", size, annotations=notes, labels={"app": name}, **options)

    def budget(self, app, allowed, **more):
        selector = Selector.parse(f"app={app}")
        self.ledger.observe_budget(
            "default", app, Budget("default", app, selector, allowed, **more)
        )

    def change_pod(self, name, **changes):
        self.ledger.observe_pod(replace(self.ledger.known_pod(name), **changes), self.now)

    def delete(self, *names):
        for name in names:
            self.ledger.forget_pod(name, self.now)

    def _pod(self, name, gpus, *, cpu=0, owner=None, **options):
        controller = {"kind": "ReplicaSet", "uid": owner or f"{name}-owner", "controller": True}
        obj = manifests.pod(
            name, gpus, metadata={"uid": name, "ownerReferences": [controller]}, **options
        )
        obj["spec"]["containers"][0]["resources"]["requests"] = {"cpu": str(cpu)}
        return read_pod(obj) or read_neighbour(obj)

    # What kube-scheduler does.

    def refuse(self, name, feasible=None):
        pod = self.ledger.pending[name]
        if feasible is None:
            feasible = self.ledger.node_labels.eligible(pod.constraints.node_rules)
        group = self.ledger.groups[group_of(pod)]
        group.record(Cycle(pod, self.now, True, set(feasible), set(feasible)))
        self.ledger.touch_group(group.key)

    def schedule(self, name):
        """As filter and bind do. Gives the node and the set, or None if the pod is refused."""
        pod, ledger, now = self.ledger.pending[name], self.ledger, self.now
        nodes = ledger.node_labels.eligible(pod.constraints.node_rules)
        found = allocate.held_placement(ledger, pod, nodes, now)
        while not (found or pod.gang) and (
            free := allocate.open_placement(ledger, pod, nodes, now)
        ):
            key, actions = lookahead.protect(self.handle, pod, free, now) or (None, [])
            for action in actions:
                apply(self.handle, ledger.groups[key], action, now)
            found = None if actions else free
        if found is None:
            self.refuse(name)
            return None
        self.change_pod(name, node=found.node, devices=found.devices, bound_at=now, running=True)
        return found.node, "".join(found.devices)

    # What the controllers do.

    def settle(self, seconds=0):
        """Let this much time pass, and give turns until none is due. Returns the actions."""
        before, end = len(self.actions), self.now + seconds
        while True:
            self._take_turns()
            if self.now >= end:
                return self.actions[before:]
            deadlines = [hold.deadline for _, hold in self.ledger.holds()]
            self.now = min([end, *self._retries.values(), *deadlines])

    def _take_turns(self):
        for _ in range(50):
            self._store_holds()
            keys = {key for key in self.handle.queue.due(self.now) if key}
            keys |= {key for key, moment in self._retries.items() if moment <= self.now}
            if not keys:
                return
            for key in sorted(keys, key=self._order):
                self._retries.pop(key, None)
                if needs_turn(self.handle, key):
                    self._turn(key)
        raise AssertionError(f"the policies do not come to rest: {self.actions[-5:]}")

    def _order(self, key):
        group = self.ledger.groups.get(key)
        return min((pod.queue_order for pod in group.waiting.values()), default=()) if group else ()

    def _turn(self, key):
        self.turns += 1
        for action in filter(None, reconcile(self.handle, key, self.now)):
            self.actions.append(action)
            if isinstance(action, RetryAt):
                self._retries[key] = min(action.moment, self._retries.get(key, action.moment))
            elif isinstance(action, Evict):
                for victim in action.victims:
                    self._charge(victim)
                    self.change_pod(victim.uid, terminating=True)

    def _charge(self, victim):
        for budget in self.ledger.budgets.charged_for(victim):
            self.ledger.observe_budget(*budget[:2], budget._replace(allowed=budget.allowed - 1))

    def _store_holds(self):
        ledger = self.ledger
        for name in sorted(ledger.held_or_restricted):
            end_holds(ledger, name, self.now)
        for name, edits in list(ledger.edits.items()):
            stored = edited(ledger.nodes[name].holds_and_restrictions, edits)
            self.change_node(name, holds_and_restrictions=stored)
            ledger.discard_edits(name, edits)

    def restart(self):
        self.ledger.begin_term(self.now)
        self.handle, self._retries = Handle(self.ledger, self.handle.options), {}

    # What came of it.

    def did(self, kind):
        return [action for action in self.actions if isinstance(action, kind)]

    @property
    def evicted(self):
        return {pod.name for action in self.did(Evict) for pod in action.victims}

    def holds(self, purpose=None):
        """Each as "node:devices"."""
        return sorted(
            f"{info.node.name}:{''.join(hold.devices)}"
            for info, hold in self.ledger.holds()
            if purpose in (None, hold.purpose)
        )

    def planned(self, gang):
        """Each member's node and set, whether its hold is open or not."""
        return {
            hold.owner.name: (info.node.name, "".join(hold.devices))
            for info, hold in self.ledger.holds()
            if hold.gang == f"default/{gang}"
        }

    def nodes_of(self, gang):
        return sorted(node for node, _ in self.planned(gang).values())

    def says(self, gang):
        (group,) = (it for key, it in self.ledger.groups.items() if key.name == f"default/{gang}")
        return group.wait.text
