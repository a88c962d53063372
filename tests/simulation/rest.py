"""What must hold once the faults are healed: nothing is stuck, and in the end nothing is left.

Each function yields what is still wrong, in words.
"""

from collections import defaultdict

from extender.records.nodes import DOMAIN_LABEL
from tests.simulation.apiserver import is_finished, is_terminating, node_of, uid_of
from tests.simulation.auditor import NOTHING, record_of, typed_chips
from tests.simulation.boards import spell
from tests.simulation.workload import GANG, GANG_SIZE, may_run_on, size_of

_MUST_END = {"holds", "restrictions", "withheld", "active", "unavailable", "held", "blocked"}


def unstarted(world):
    for machine in world.machines.values():
        for uid, devices in machine.running.items():
            if machine.fabric and devices not in machine.fabric.active_sets():
                yield f"the partition of {uid} is not active again"
    for obj in world.api.pods.values():
        if node_of(obj) and not is_finished(obj):
            if is_terminating(obj):
                yield f"{uid_of(obj)} is still terminating"
            elif uid_of(obj) not in world.machines[node_of(obj)].running:
                yield f"{uid_of(obj)} is bound to {node_of(obj)} but does not start"


def needless_waits(world, *, despite_notices):
    """A notice is a hold, a restriction or a plugin's report that keeps a free set from use."""
    free = {name: _free_sets(world, name, despite_notices) for name in world.machines}
    gangs = defaultdict(list)
    for obj in world.api.pods.values():
        if gang := obj["metadata"]["annotations"].get(GANG):
            gangs[gang].append(obj)
        elif not node_of(obj):
            for name, node in world.api.nodes.items():
                if may_run_on(obj, node) and (sets := _of_size(free[name], size_of(obj))):
                    yield f"{uid_of(obj)} waits beside {spell(sets[0])} of {name}"
                    break
    for gang, members in gangs.items():
        whole = len(members) == int(members[0]["metadata"]["annotations"][GANG_SIZE])
        if whole and not any(map(node_of, members)):
            room = defaultdict(int)
            for name, node in world.api.nodes.items():
                domain = node["metadata"]["labels"].get(DOMAIN_LABEL)
                room[domain] += _most_disjoint(_of_size(free[name], size_of(members[0])))
            if max(room.values()) >= len(members):
                yield f"gang {gang} waits although one domain has room for it"


def leftovers(world):
    """With every pod deleted and every chip released."""
    for pair in world.pairs:
        extender = pair.service.extender
        ledger = extender.ledger
        for name in (
            "allocations",
            "reservations",
            "pods",
            "pending",
            "gangs",
            "finished",
            "edits",
            "groups",
            "nominees",
            "untried",
        ):
            if left := getattr(ledger, name):
                yield f"extender {pair.name} still has {name}: {sorted(left)}"
        if ledger.bound.by_uid or ledger.bound.leaving or extender.handle.queue.lines:
            yield f"extender {pair.name} still has bound pods, or groups in its queue"
    for name, machine in world.machines.items():
        if machine.fabric and machine.fabric.on:
            yield f"partitions {sorted(machine.fabric.on)} of {name} are still active"
        for key in ("hold", "restrictions", "status"):
            if (record := record_of(world.api.nodes[name], key)).keys() & _MUST_END:
                yield f"{name} still has the {key} {record}"


def _free_sets(world, name, despite_notices):
    machine, node = world.machines[name], world.api.nodes[name]
    busy = NOTHING.union(typed_chips(node), machine.faulty_since, *machine.running.values())
    for obj in world.api.pods.values():
        if node_of(obj) == name and not is_finished(obj):
            busy |= machine.given(uid_of(obj))
    if not despite_notices:
        status = record_of(node, "status")
        if record_of(node, "restrictions") or status.keys() & {"blocked", "unavailable"}:
            return []
        holds = record_of(node, "hold").get("holds", ())
        busy = busy.union(status.get("withheld", ()), *(hold["devices"] for hold in holds))
    return [devices for devices in machine.sets if not devices & busy]


def _of_size(sets, size):
    return [devices for devices in sets if len(devices) == size]


def _most_disjoint(sets):
    if not sets:
        return 0
    first, *others = sets
    apart = [devices for devices in others if not devices & first]
    with_it = 1 + _most_disjoint(apart)
    return with_it if len(apart) == len(others) else max(with_it, _most_disjoint(others))
