"""What must hold once the faults are healed: nothing is stuck, and in the end nothing is left.

Each function yields what is still wrong, in words.
"""

from collections import defaultdict

from extender.records.nodes import DOMAIN_LABEL
from tests.simulation import rules
from tests.simulation.admission import is_protected
from tests.simulation.apiserver import is_finished, is_terminating, node_of, uid_of
from tests.simulation.auditor import inherited_chips, record_of, typed_chips
from tests.simulation.boards import spell
from tests.simulation.rules import may_run_on, pods_on, priority_of, size_of

EVERY_NOTICE = object()
"""A notice is a hold, a restriction or a plugin's report that keeps a free set from use."""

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


def needless_waits(world, *, despite):
    """`despite` has the notices that are no excuse: purposes of holds, or EVERY_NOTICE."""
    # A move may hold an idle set for its whole term, so the wait counts afresh from each.
    moves = world.room_auditor.holds_for_moves() if despite is EVERY_NOTICE else 0
    note = f" after {moves} holds for moves" if moves else ""
    yield from _waits(world, despite, lambda obj, other: False, note)


def needless_deference(world):
    """Of pods and gangs that would fit once those of lower priority had gone."""

    def may_go(obj, other):
        return priority_of(other) < priority_of(obj) and not is_protected(other)

    yield from _waits(world, (), may_go, " that it may preempt")


def partial_gangs(world):
    for gang in world.room_auditor.partial_gangs():
        yield f"gang {gang} runs in part"


def _waits(world, despite, may_go, note):
    residents, free = {name: pods_on(world.api, name) for name in world.api.nodes}, {}

    def room(obj):
        """By node, the free sets of its size."""
        for name, node in world.api.nodes.items():
            staying = [each for each in residents[name] if not may_go(obj, each)]
            if (key := (name, *map(uid_of, staying))) not in free:
                free[key] = _free_sets(world, name, staying, despite)
            if free[key] and may_run_on(obj, node, staying):
                yield name, _of_size(free[key], size_of(obj))

    gangs = defaultdict(list)
    for obj in world.api.pods.values():
        if gang := rules.gang_of(obj):
            gangs[gang].append(obj)
        elif not node_of(obj) and (found := [(name, sets) for name, sets in room(obj) if sets]):
            yield f"{uid_of(obj)} waits beside {spell(found[0][1][0])} of {found[0][0]}{note}"
    for gang, members in gangs.items():
        first, notes = members[0], members[0]["metadata"]["annotations"]
        whole = len(members) == int(notes[rules.GANG_SIZE])
        alike = len(set(map(size_of, members))) == 1 and rules.GANG_SEGMENT not in notes
        if whole and alike and not any(map(node_of, members)):
            shares_nodes = first["metadata"]["labels"].keys().isdisjoint(["cpu", "apart"])
            seats = defaultdict(int)
            for name, sets in room(first):
                domain = world.api.nodes[name]["metadata"]["labels"].get(DOMAIN_LABEL)
                count = _most_disjoint(sets) if shares_nodes else bool(sets)
                seats[None if rules.GANG_DOMAIN in notes else domain] += count
            if max(seats.values(), default=0) >= len(members):
                yield f"gang {gang} waits although there is room{note}"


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


def _free_sets(world, name, staying, despite):
    machine, node = world.machines[name], world.api.nodes[name]
    going = {uid_of(obj) for obj in pods_on(world.api, name)} - set(map(uid_of, staying))
    running = [devices for uid, devices in machine.running.items() if uid not in going]
    given = [machine.given(uid_of(obj)) for obj in staying]
    busy = typed_chips(node).union(inherited_chips(node), machine.faulty_since, *running, *given)
    if despite is not EVERY_NOTICE:
        status = record_of(node, "status")
        if record_of(node, "restrictions") or status.keys() & {"blocked", "unavailable"}:
            return []
        holds = [h for h in record_of(node, "hold").get("holds", ()) if h["why"] not in despite]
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
