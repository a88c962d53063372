"""Checks valid, exclusive and withheld, from what is stored and what runs. It reads no ledger.

News takes time, so a chip can be withheld just as it is given out. These are the only windows:

- An extender may send a Binding for a chip until the version of the node that withholds it has
  reached its watch. The same goes for a chip that the plugin reports as another pod's.
- The plugin closes that window: it allocates no chip that the operator withheld before the pod's
  admission began. Only if a request of its own fails or is slow during that admission may it go
  by the last version of the node that it was handed.
- A chip that fails by itself may be allocated until the plugin's next survey.
"""

import json
from collections import defaultdict

from tests.plugin.virtual import clock
from tests.simulation.apiserver import is_finished, name_of, node_of, uid_of, version_of
from tests.simulation.boards import spell
from tests.simulation.machine import WITHHOLD
from tests.simulation.rules import containers_of, size_of

NOTHING = frozenset()
_EXCUSES = {"bypass", "force", "withholding", "requests", "outages", "node-crashes", "restarts"}
_EXCUSES.add("node-deletion")


def record_of(obj, key):
    return json.loads(obj["metadata"]["annotations"].get(f"fabricfit.io/{key}", "{}"))


def assigned(obj):
    return frozenset(record_of(obj, "assignment").get("devices", ()))


def typed_chips(node):
    return frozenset(node["metadata"]["annotations"].get(WITHHOLD, "").replace(",", " ").split())


def inherited_chips(node):
    """Those that stay withheld, as the manual says, from before the Node was re-created."""
    reasons = record_of(node, "status").get("withheld", {})
    return frozenset(chip for chip, why in reasons.items() if "re-created" in why)


def withheld_chips(node):
    return typed_chips(node).union(record_of(node, "status").get("withheld", ()))


class Auditor:
    def __init__(self, world):
        self._world, self._fail = world, world.journal.fail
        self._versions = defaultdict(list)  # Of each node.
        self._promises = defaultdict(dict)  # By node and UID: assignments that still stand.
        world.api.followers[self._stored] = None
        world.journal.observers.append(self._check_running)

    def binding_sent(self, link, binding):
        node, uid, devices = binding["target"]["name"], uid_of(binding), assigned(binding)
        heard = link.heard.get(node, 0)
        if chips := devices & self._throughout(node, heard, withheld_chips):
            self._fail("withheld", f"{uid} was assigned {spell(chips)} of {node}, known withheld")

        def others(obj):
            held = record_of(obj, "status").get("held", {})
            return NOTHING.union(*(ids for holder, ids in held.items() if holder != uid))

        if chips := devices & self._throughout(node, heard, others):
            self._fail("exclusive", f"{uid} was assigned {spell(chips)} of {node}, known taken")

    def admitting(self, machine, obj):
        """Returns what to call with each container's devices."""
        uid, node, began = uid_of(obj), machine.name, clock()
        version, link = version_of(self._versions[node][-1]), machine.plugin.link
        heard, last = link.heard.get(node, 0), containers_of(obj)[-1][0]
        resumed = bool(machine.given(uid))

        def allocated(container, ids):
            if not ids <= self._promises[node].get(uid, ids):
                del self._promises[node][uid]
                self._world.journal.tally["moved"] += 1
                self._overruled(uid)
            if container != last:
                return
            devices = machine.given(uid)
            if devices not in machine.sets or len(devices) != size_of(obj):
                self._fail("valid", f"{uid} was allocated {spell(devices)} of {node}")
            known = heard if link.troubled_until >= began else version
            surveyed = began - machine.backend.tick
            faulty = {chip for chip, since in machine.faulty_since.items() if since < surveyed}
            chips = devices & (self._throughout(node, known, typed_chips) | faulty)
            if chips and not resumed:
                self._fail("withheld", f"{uid} was allocated {spell(chips)} of {node}")

        return allocated

    def rejected(self, machine, uid):
        self._promises[machine.name].pop(uid, None)
        self._overruled(uid)

    def _overruled(self, uid):
        """The plugin's guard must not cover up for an extender that is simply wrong."""
        if _EXCUSES.isdisjoint(self._world.features):
            self._fail("exclusive", f"{uid} did not get its set, and no fault explains it")

    def starting(self, machine, uid, devices):
        for other, theirs in machine.running.items():
            if devices & theirs:
                text = f"{uid} starts on {spell(devices)} while {other} has {spell(theirs)} open"
                self._fail("exclusive", text)
        if devices not in machine.sets:
            self._fail("valid", f"{uid} starts on {spell(devices)} of {machine.name}")

    def _check_running(self, kind):
        for machine in self._world.machines.values():
            if machine.fabric and machine.running:
                active = machine.fabric.active_sets()
                for uid, devices in machine.running.items():
                    if devices not in active and uid not in machine.cut_off:
                        self._fail("valid", f"{uid} runs on {spell(devices)}, which is not active")

    def _stored(self, change):
        if change.kind == "nodes" and change.new:
            self._versions[name_of(change.new)].append(change.new)
        elif change.kind == "pods" and (node := node_of(obj := change.new or change.old)):
            if change.new is None or is_finished(obj):
                self._promises[node].pop(uid_of(obj), None)
            elif change.old and not node_of(change.old):
                self._bound(obj, node)

    def _bound(self, obj, node):
        uid, devices = uid_of(obj), assigned(obj)
        self._world.journal.tally["bound"] += 1
        if devices not in self._world.machines[node].sets or len(devices) != size_of(obj):
            self._fail("valid", f"{uid} was bound to {spell(devices)} of {node}")
        for other, theirs in self._promises[node].items():
            if shared := devices & theirs:
                text = f"{spell(shared)} of {node} is promised to both {other} and {uid}"
                self._fail("exclusive", text)
        self._promises[node][uid] = devices

    def _throughout(self, node, version, chips_of):
        """The chips that every version of the node names, from this one on."""
        chips = None
        for obj in reversed(self._versions[node]):
            chips = chips_of(obj) if chips is None else chips & chips_of(obj)
            if not chips or version_of(obj) <= version:
                break
        return chips
