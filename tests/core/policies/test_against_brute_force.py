"""The planner against a search of every arrangement, on small fleets."""

from itertools import combinations
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.policies.world import MOVABLE, World
from tests.simulation.boards import BOARDS, spell, valid_sets

SETS = {name: valid_sets(board()) for name, board in BOARDS.items()}
SIZES = {name: sorted({len(each) for each in sets}) for name, sets in SETS.items()}
boards = pytest.mark.parametrize("board", BOARDS)


class Running(NamedTuple):
    name: str
    node: str  # Its first letter is its rack.
    devices: frozenset
    priority: int
    age: int
    guarded: bool  # By the one PodDisruptionBudget.
    movable: bool


@st.composite
def fleets(draw, board, nodes):
    pods = []
    for node in nodes:
        busy = frozenset()
        for number in range(draw(st.integers(0, 4))):
            size = draw(st.sampled_from([1, 1, *SIZES[board][:3]]))
            if free := [each for each in SETS[board] if len(each) == size and not each & busy]:
                devices = draw(st.sampled_from(free))
                busy |= devices
                facts = st.integers(0, 3), st.integers(0, 99), st.booleans(), st.integers(0, 5)
                pods.append(Running(f"{node}-{number}", node, devices, *map(draw, facts)))
    return pods


def build(board, nodes, pods, allowed=99, **options):
    world = World(**options)
    for node in nodes:
        world.node(node, BOARDS[board](), domain=node[0])
    for pod in pods:
        more = {"labels": {"app": "web"} if pod.guarded else {}, "priority": pod.priority}
        more["annotations"] = MOVABLE if pod.movable else {}
        world.run(pod.name, pod.node, spell(pod.devices), age=pod.age, **more)
    world.budget("web", allowed)
    return world


def busy_sets(nodes, pods):
    return {n: frozenset().union(*(p.devices for p in pods if p.node == n)) for n in nodes}


def can_seat(board, sizes, busy):
    return not sizes or any(
        can_seat(board, sizes[1:], busy | {node: taken | each})
        for node, taken in busy.items()
        for each in SETS[board]
        if len(each) == sizes[0] and not each & taken
    )


def fits_a_rack(board, nodes, pods, sizes):
    busy = busy_sets(nodes, pods)
    by_rack = [{n: b for n, b in busy.items() if n[0] == rack} for rack in {n[0] for n in nodes}]
    return any(can_seat(board, sorted(sizes, reverse=True), each) for each in by_rack)


def assert_seated(board, nodes, pods, sizes, plan):
    busy = busy_sets(nodes, pods)
    assert sorted(len(devices) for _, devices in plan.values()) == sorted(sizes)
    assert len({node[0] for node, _ in plan.values()}) == 1
    for node, devices in plan.values():
        assert frozenset(devices) in SETS[board] and busy[node].isdisjoint(devices)
        busy[node] |= frozenset(devices)


def cost(pods):
    work = sum(len(pod.devices) * pod.age for pod in pods)
    return max((pod.priority for pod in pods), default=-1), len(pods), work


@boards
@settings(max_examples=60)
@given(data=st.data(), priority=st.integers(1, 4), allowed=st.integers(0, 2))
def test_a_lone_pods_victims_are_the_cheapest_of_all(board, data, priority, allowed):
    nodes, size = ["a0", "b0"], data.draw(st.sampled_from(SIZES[board]))
    pods = data.draw(fleets(board, nodes))
    allowed = 99 if board == "mesh" else allowed  # Under a budget, a mesh is searched greedily.
    world = build(board, nodes, pods, allowed)
    world.wait("urgent", size, priority=priority)
    world.settle()
    lower = [pod for pod in pods if pod.priority < priority]
    costs = [
        cost(gone)
        for count in range(len(lower) + 1)
        for gone in combinations(lower, count)
        if sum(pod.guarded for pod in gone) <= allowed
        if fits_a_rack(board, nodes, [pod for pod in pods if pod not in gone], [size])
    ]
    assert cost([p for p in pods if p.name in world.evicted]) == min(costs, default=cost([]))


@boards
@settings(max_examples=120)
@given(data=st.data(), priority=st.integers(0, 4), allowed=st.sampled_from([0, 1, 2, 99]))
def test_a_gang_that_can_be_seated_is_and_no_eviction_is_in_vain(board, data, priority, allowed):
    nodes = ["a0", "a1", "b0"]
    sizes = data.draw(st.lists(st.sampled_from(SIZES[board][:4]), min_size=2, max_size=4))
    pods = data.draw(fleets(board, nodes))
    allowed = 99 if board == "mesh" else allowed
    world = build(board, nodes, pods, allowed)
    world.gang("g", sizes, priority=priority)
    world.settle()

    def fits_without(gone):
        return fits_a_rack(board, nodes, [pod for pod in pods if pod not in gone], sizes)

    gone = [pod for pod in pods if pod.name in world.evicted]
    lower = [pod for pod in pods if pod.priority < priority]
    guarded = [pod for pod in lower if pod.guarded]
    unguarded = [pod for pod in lower if not pod.guarded]
    ways = combinations(guarded, min(allowed, len(guarded)))
    plan = world.planned("g")
    assert bool(plan) == any(fits_without([*unguarded, *w]) for w in ways)
    assert set(gone) <= set(lower) and sum(pod.guarded for pod in gone) <= allowed
    assert not (gone and (fits_without([]) or not plan))
    if plan:
        assert_seated(board, nodes, [pod for pod in pods if pod not in gone], sizes, plan)
    for pod in gone:
        assert any(node == pod.node and pod.devices & {*ids} for node, ids in plan.values())


@boards
@settings(max_examples=40)
@given(data=st.data())
def test_gangs_that_each_fit_an_empty_fleet_all_run_in_the_end_and_never_in_part(board, data):
    nodes = ["a0", "a1", "b0"]
    pods = data.draw(fleets(board, nodes))
    world = build(board, nodes, pods, starvation_after=10, starvation_share=1)
    members = st.lists(st.sampled_from(SIZES[board]), min_size=2, max_size=3)
    gangs = {name: data.draw(members) for name in "ghi"}
    gangs = {name: sizes for name, sizes in gangs.items() if fits_a_rack(board, nodes, [], sizes)}
    for name, sizes in gangs.items():
        world.gang(name, sizes, priority=data.draw(st.integers(0, 2)))
    running = [[pod.name] for pod in data.draw(st.permutations(pods))]
    for _ in range(len(running) + 3 * len(gangs)):
        world.settle(11)
        world.delete(*world.evicted, *(running.pop(0) if running else ()))
        for _ in range(2):
            world.settle()
            for name in list(world.ledger.pending):
                world.refuse(name)
        world.settle()
        for name, sizes in list(gangs.items()):
            names = [f"{name}{number}" for number in range(len(sizes))]
            seated = [bool(world.schedule(each)) for each in names]
            assert len(set(seated)) == 1
            if all(seated):
                running.append(names)
                del gangs[name]
    assert not gangs


@pytest.mark.report(40)
@settings(max_examples=150)
@given(pods=fleets("h100", ["a0", "a1", "a2"]), size=st.sampled_from([2, 4, 8]))
def test_a_set_is_freed_by_the_fewest_moves_that_can_free_one(pods, size):
    nodes, counts = ["a0", "a1", "a2"], []
    busy = busy_sets(nodes, pods)
    for node in nodes:
        for target in (each for each in SETS["h100"] if len(each) == size):
            movers = [pod for pod in pods if pod.node == node and pod.devices & target]
            sizes = sorted((len(pod.devices) for pod in movers), reverse=True)
            may_move = all(pod.movable and len(pod.devices) < size for pod in movers)
            if may_move and can_seat("h100", sizes, busy | {node: busy[node] | target}):
                counts.append(len(movers))
    world = build("h100", nodes, pods, defrag=True)
    world.wait("large", size, preemptionPolicy="Never")
    world.settle()
    assert len(world.evicted) == min(counts, default=0)


@boards
@settings(max_examples=60)
@given(data=st.data(), allowed=st.integers(0, 2))
def test_moves_promise_no_device_twice_and_keep_their_limits(board, data, allowed):
    nodes = ["a0", "a1", "a2"]
    pods = data.draw(fleets(board, nodes))
    world = build(board, nodes, pods, allowed, defrag=True, preemption=False)
    sizes = st.lists(st.sampled_from(SIZES[board][1:]), min_size=2, max_size=2)
    world.gang("g", data.draw(sizes))
    world.wait("lone", data.draw(sizes)[0])
    world.settle()
    moved = [pod for pod in pods if pod.name in world.evicted]
    assert all(pod.movable for pod in moved) and sum(pod.guarded for pod in moved) <= allowed
    taken = busy_sets(nodes, [pod for pod in pods if pod not in moved])
    landings = [hold for _, hold in world.ledger.holds() if hold.owner.kind == "owner"]
    assert sorted(len(h.devices) for h in landings) == sorted(len(p.devices) for p in moved)
    for info, hold in world.ledger.holds():
        devices = frozenset(hold.devices)
        assert devices in SETS[board] and not devices & taken[info.node.name]
        taken[info.node.name] |= devices
