"""Where a gang goes when there is room, and when it takes nothing."""

from collections import Counter
from dataclasses import replace

import pytest

from extender.core.gangs.leaders import best_for_workers
from extender.core.gangs.members import gang_members
from extender.core.policies.actions import Evict, OpenHolds, Tell
from extender.core.policies.handle import Handle, NoFabric
from extender.records.boards import board_topology
from extender.records.nodes import DOMAIN_LABEL
from tests.core.policies.world import World, apart, gang_of, near, spread
from tests.simulation.boards import crossing


def racks(**counts):
    world = World()
    world.racks(**counts)
    return world


def placed(world, sizes, **options):
    world.gang("g", sizes, **options)
    world.settle()
    return world.nodes_of("g")


@pytest.mark.parametrize(("size", "rack"), [(2, "two"), (3, "three"), (4, "five"), (6, None)])
def test_a_gang_takes_the_domain_with_the_least_room_that_is_enough(size, rack):
    nodes = placed(racks(five=5, three=3, two=2), [8] * size)
    assert nodes == ([f"{rack}{number}" for number in range(size)] if rack else [])


def test_a_gang_that_fits_nowhere_learns_the_nearest_domain():
    world = racks(five=5, three=3)
    placed(world, [8] * 6)
    assert world.says("g").endswith(
        "6 pods at once in one domain; the largest, five, has room for 5"
    )


def test_members_bind_only_once_the_whole_plan_is_stored():
    world = racks(a=2)
    world.gang("g", [8, 8])
    assert world.schedule("g0") is None
    world.settle()
    assert len(world.did(OpenHolds)) == 1
    assert {world.schedule("g0")[0], world.schedule("g1")[0]} == {"a0", "a1"}


def test_a_gang_fills_an_empty_board_whose_sets_cross():
    for sizes in ([2, 2, 2], [3, 2, 1], [4, 2]):
        world = World()
        world.node("a", crossing())
        assert placed(world, sizes) == ["a"] * len(sizes)


def test_a_choosy_member_gets_its_only_node():
    world = racks(a=2)
    world.wait("g0", 8, annotations=gang_of("g", 2))
    world.wait("g1", 1, annotations=gang_of("g", 2), nodeSelector={"kubernetes.io/hostname": "a0"})
    world.settle()
    assert world.planned("g") == {"g0": ("a1", "01234567"), "g1": ("a0", "0")}


def test_a_replacement_stays_in_its_domain():
    world = racks(five=5, one=1)
    world.run("g0", "five0", "01234567", annotations=gang_of("g", 2))
    world.wait("g1", 8, annotations=gang_of("g", 2))
    world.settle()
    assert world.nodes_of("g") == ["five1"]


def test_rack_nodes_that_lost_their_label_are_no_domain_but_other_hardware_is_one_pool():
    world = racks(rack=1)
    for name in ("lost0", "lost1"):
        world.node(name)
    assert placed(world, [8, 8]) == []
    for name in ("hgx0", "hgx1"):
        world.node(name, layout=board_topology("hgx-b200").to_layout())
    world.settle()
    world.refuse("g0")
    world.settle()
    assert world.nodes_of("g") == ["hgx0", "hgx1"]


def test_the_controller_can_split_a_label():
    world, fabric = racks(a=3), NoFabric()
    fabric.island = {"a0": "x", "a1": "y", "a2": "x"}.get
    world.handle = Handle(world.ledger, world.handle.options, fabric)
    assert placed(world, [8, 8]) == ["a0", "a2"]


@pytest.mark.parametrize("flaw", [{"cordoned": True}, {"blocked": "why"}, {"withheld": {"3": ""}}])
def test_a_node_that_cannot_serve_is_not_counted(flaw):
    world = racks(a=2)
    world.change_node("a1", **flaw)
    assert placed(world, [8, 8]) == []


@pytest.mark.parametrize(
    ("notes", "size", "spans"),
    [
        ({"domain": "required"}, 6, None),
        ({"domain": "preferred"}, 3, {"b": 3}),
        ({"domain": "preferred"}, 7, {"a": 5, "c": 2}),
        ({"domain": "none"}, 10, {"a": 5, "b": 3, "c": 2}),
    ],
)
def test_a_gang_that_may_span_domains_takes_the_fewest(notes, size, spans):
    nodes = placed(racks(a=5, b=3, c=2), [8] * size, notes=notes)
    assert Counter(node[0] for node in nodes) == (spans or {})


def test_a_gang_that_spans_domains_takes_the_fewest_of_each_level_above():
    world = World(topology_labels=["row"])
    for rack, row, count in [("a", "1", 3), ("b", "2", 2), ("c", "2", 2), ("d", "3", 1)]:
        for number in range(count):
            world.node(f"{rack}{number}", domain=rack, labels={"row": row})
    assert placed(world, [8] * 4, notes={"domain": "preferred"}) == ["b0", "b1", "c0", "c1"]


@pytest.mark.parametrize(("counts", "fits"), [({"a": 3, "b": 2}, True), ({"a": 3, "b": 1}, False)])
def test_each_segment_shares_a_domain(counts, fits):
    world = racks(**counts)
    for number in range(4):
        labels = {"batch.kubernetes.io/job-completion-index": str(number)}
        world.wait(f"g{number}", 8, annotations=gang_of("g", 4, segment=2), labels=labels)
    world.settle()
    rack = [node[0] for _, (node, _) in sorted(world.planned("g").items())]
    assert rack in ([[*"aabb"], [*"bbaa"]] if fits else [[]])


@pytest.mark.report(54)
@pytest.mark.parametrize(
    ("rules", "sizes", "nodes"),
    [
        pytest.param({"affinity": near("g")}, [4, 4], "bb", id="together on a host"),
        pytest.param({"affinity": near("g")}, [4, 4, 4], "", id="no host is enough"),
        pytest.param({"affinity": near("g", "zone")}, [4, 4, 4], "abb", id="together in a zone"),
        pytest.param({"affinity": apart("g")}, [1, 1, 1], "abc", id="a host each"),
        pytest.param({"affinity": apart("g", "zone")}, [1, 1, 1], "", id="too few zones"),
        pytest.param({"topologySpreadConstraints": spread("g")}, [1, 1, 1], "abc", id="spread"),
        pytest.param({"topologySpreadConstraints": spread("g", "zone")}, [4] * 4, "", id="skewed"),
        pytest.param({"cpu": 40}, [1, 1, 1], "abc", id="cpu"),
    ],
)
def test_rules_between_members_are_planned_for(rules, sizes, nodes):
    world = World()
    for node, zone in zip("abc", "xxy", strict=True):
        world.node(node, labels={"zone": zone})
    world.fill("a", "0123")
    world.fill("c", "0123")
    assert placed(world, sizes, **rules) == [*nodes]


@pytest.mark.report(53)
def test_workers_take_nothing_until_their_member_without_gpus_has_a_node():
    world = racks(a=2)
    assert placed(world, [0, 8, 8]) == []
    assert world.says("g") == "waits for its pod g0, which has no node yet"
    world.change_pod("g0", node="a0")
    world.settle()
    assert world.nodes_of("g") == ["a0", "a1"]


@pytest.mark.parametrize(
    ("owners_of_the_done", "missing"),
    [([], 2), ([None], 1), ([None] * 2, 0), (["earlier"] * 3, 2), (["job"] * 3, 0)],
)
def test_members_that_succeeded_count_unless_they_are_an_earlier_run(owners_of_the_done, missing):
    world, notes = World("a"), gang_of("g", 3)
    world.wait("g0", 1, annotations=notes, owner="job")
    done = replace(world.ledger.pods["g0"], node="a", finished=True, succeeded=True)
    for number, owner in enumerate(owners_of_the_done):
        world.ledger.observe_pod(replace(done, uid=f"done{number}", owner=owner), world.now)
    assert gang_members(world.ledger, "default/g", lambda _: True).missing == missing


@pytest.mark.report(55)
def test_a_retry_runs_although_the_members_that_succeeded_were_deleted():
    world, member = racks(a=3), {"annotations": gang_of("g", 3), "owner": "job"}
    for number in range(3):
        world.run(f"g{number}", f"a{number}", "01234567", **member)
    for number in range(3):
        world.change_pod(f"g{number}", finished=True, succeeded=number < 2)
    world.delete("g0", "g1", "g2")
    world.wait("retry", 8, **member)
    world.settle()
    assert list(world.planned("g")) == ["retry"]


def test_a_member_that_exits_cleanly_when_it_is_evicted_has_not_done_its_work():
    world, member = racks(a=2), {"annotations": gang_of("g", 2), "owner": "set"}
    world.run("evicted", "a0", "01234567", terminating=True, **member)
    world.change_pod("evicted", finished=True, succeeded=True)
    world.wait("g0", 8, **member)
    world.settle()
    assert world.says("g") == "has 1 of its 2 pods"


@pytest.mark.report(55)
def test_a_running_gang_can_grow():
    world = racks(a=3)
    for number in range(2):
        world.run(f"g{number}", f"a{number}", "01234567", age=60, annotations=gang_of("g", 2))
    world.wait("g2", 8, annotations=gang_of("g", 3))
    world.settle()
    assert world.nodes_of("g") == ["a2"]


@pytest.mark.report(56)
def test_a_change_in_the_fleet_is_told_to_few_members():
    world = racks(a=20)
    world.gang("g", [8] * 64)
    world.settle(60)
    assert len(world.did(Tell)) == 64
    for number in range(5):
        world.run("small", f"a{number}", "0")
        world.settle(100)
        world.delete("small")
        world.settle(100)
    assert 64 < len(world.did(Tell)) <= 64 + 10


@pytest.mark.report(57)
def test_a_gang_whose_bindings_are_denied_gives_up_its_sets():
    world = racks(a=2)
    assert placed(world, [8, 8])
    (key,) = world.ledger.groups
    world.ledger.deny(key, "a policy forbids it")
    world.settle()
    assert not world.holds()
    assert world.says("g").endswith("the API server refuses to bind its pods: a policy forbids it")


def test_a_wrong_annotation_stops_only_its_own_gang():
    world = racks(a=2)
    world.wait("bad0", 1, annotations=gang_of("bad", 1, domain="nearby"))
    assert placed(world, [8, 8]) == ["a0", "a1"]
    assert "fabricfit.io/gang-domain" in world.says("bad")


def test_a_gang_that_could_start_only_in_part_is_evicted_in_the_end():
    world = racks(a=2)
    assert placed(world, [8, 8])
    node, _ = world.schedule("g0")
    world.ledger.forget_node("a1" if node == "a0" else "a0")
    world.settle(299)
    assert not world.did(Evict)
    world.settle(2)
    assert world.evicted == {"g0"}


@pytest.mark.parametrize(("workers", "rack"), [(1, "b"), (3, "a"), (5, "c")])
def test_a_leader_without_gpus_goes_where_its_workers_have_room(workers, rack):
    world = racks(a=3, b=2, c=4)
    world.wait("leader", 0, annotations=gang_of("g", workers + 1))
    pod = world.ledger.pods["leader"]
    assert best_for_workers(world.ledger, pod, world.ledger.nodes) == set()
    pod.gang = pod.gang._replace(leader=True, exclusive_label=DOMAIN_LABEL)
    assert {node[0] for node in best_for_workers(world.ledger, pod, world.ledger.nodes)} == {rack}
