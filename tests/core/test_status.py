import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.core.holds import Restriction
from extender.core.selector import Selector
from extender.core.status.fleet import Query, fleet_status
from extender.core.status.groups import arrange
from extender.core.status.nodes import mentions, node_status
from extender.core.steps import run
from extender.kube.snapshot import Scope
from extender.records.boards import TABLES, board_topology
from tests.doubles.holds import make_hold
from tests.doubles.pictured import NOW, World, busy_day, gang_of, pinned_to, scattered, withholding


def look(world, limit=50, **query):
    return run(fleet_status(world.reasons(), Query(limit, **query)))


def sizes(world, field):
    return {each.size: getattr(each, field) for each in look(world).resources[0].sizes}


@pytest.mark.report(40)
def test_scattered_gpus_are_free_but_stranded():
    world = scattered()
    (supply,) = look(world).resources
    assert (supply.gpus["free"], supply.stranded) == (4, 4)
    assert sizes(world, "fits") == {1: 4, 2: 1, 4: 0, 8: 0}
    (pod,) = look(world).waiting.items
    assert (pod.cause, pod.reason) == ("fragmented", "4 GPUs free, but none usable as a set of 4")


@pytest.mark.parametrize("size", [2, 3, 8])
def test_nothing_is_stranded_for_a_pod_that_fits_or_that_no_rearranging_would_fit(size):
    world = scattered()
    world.ledger.forget_pod("uid-big", NOW)
    world.pod("other", size)
    assert look(world).resources[0].stranded == 0


def test_a_pod_with_a_set_reserved_or_kept_clear_is_not_unplaceable():
    world = World()
    world.node("a")
    for name in ("binding", "kept", "left-out"):
        world.pod(name, 4)
    assert sizes(world, "unplaceable")[4] == 1
    world.ledger.reserve(world.ledger.pods["uid-binding"], "a", ("0", "1", "2", "3"), NOW)
    world.hold("a", "4567", "kept")
    assert (sizes(world, "fits")[4], sizes(world, "unplaceable")[4]) == (0, 1)


@pytest.mark.report(58)
def test_pods_whose_rules_keep_them_off_the_free_sets_are_unplaceable():
    world = World()
    world.node("split")
    world.running("left", "split", "0")
    world.running("right", "split", "4")
    world.node("idle", labels={"pool": "x"})
    world.node("tainted", taints=[{"key": "team", "effect": "NoSchedule"}])
    world.pod("pinned", 4, **pinned_to("split"))
    world.pod("tolerant", 8, tolerations=[{"key": "team", "operator": "Exists"}])
    assert (sizes(world, "unplaceable"), look(world).resources[0].stranded) == (
        {1: 0, 2: 0, 4: 1, 8: 0},
        4,
    )
    world.pod("first", 8)
    world.pod("second", 8)
    world.ledger.forget_pod("uid-tolerant", NOW)
    world.pod("nowhere", 1, nodeSelector={"pool": "y"})
    assert sizes(world, "unplaceable") == {1: 1, 2: 0, 4: 1, 8: 1}
    world.ledger.reserve(world.ledger.pods["uid-first"], "idle", (*"01234567",), NOW)
    assert sizes(world, "unplaceable")[8] == 1


@pytest.mark.parametrize(("members", "unplaceable", "stranded"), [(2, 0, 0), (3, 3, 24)])
def test_every_member_of_a_gang_that_fits_no_domain_is_unplaceable(members, unplaceable, stranded):
    world = World()
    for name in ("x0", "x1", "y0", "y1"):
        world.node(name, domain=name[0])
    for number in range(members):
        world.member(f"m{number}", 8, "g", members)
    assert sizes(world, "unplaceable")[8] == unplaceable
    assert look(world).resources[0].stranded == stranded


def test_gangs_that_are_alike_but_for_their_domain_rule_do_not_share_an_answer():
    world = World()
    for name in "xy":
        world.node(name, domain=name)
    for gang, rule in {"a": "required", "b": "preferred", "c": "required"}.items():
        for number in range(2):
            notes = gang_of(gang, 2) | {"fabricfit.io/gang-domain": rule}
            world.pod(f"{gang}{number}", 8, annotations=notes)
    assert ["in one domain" in gang.reason for gang in look(world).gangs.items] == [
        True,
        False,
        True,
    ]


def test_each_gpu_is_in_one_state_and_a_withheld_one_in_use_still_counts_as_withheld():
    world = World()
    world.node("a", annotations=withholding("0,2"))
    world.running("p", "a", "01")
    world.hold("a", "0123", "next")
    world.node("b", cordoned=True)
    (supply,) = look(world).resources
    assert supply.gpus == {"used": 2, "withheld": 1, "held": 1, "closed": 8, "free": 4}
    assert (supply.total, supply.withheld) == (16, 2)


def test_closed_nodes_are_counted_by_cause_and_offer_nothing():
    world = World(Scope(Selector.parse("!other")))
    world.node("cpu", {})
    world.node("garbled", annotations={"fabricfit.io/topology": "{"})
    world.node("blocked", annotations={"fabricfit.io/status": {"version": 1, "blocked": "x"}})
    world.node("down", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}])
    world.node("cordoned", cordoned=True)
    world.node("theirs", labels={"other": "yes"})
    counts = look(world).node_counts
    assert (counts.open, counts.unmanaged) == (0, 1)
    assert list(counts.closed.values()) == [1, 1, 1, 1, 1]
    assert set(sizes(world, "fits").values()) == {0}


def test_a_hold_names_its_victims_apart_from_the_pods_that_stay():
    world = World()
    world.node("a")
    world.running("victim", "a", "01", terminating=True)
    world.running("stubborn", "a", "2")
    world.running("bystander", "a", "45", terminating=True)
    world.pod("urgent", 4)
    world.hold("a", "0123", "urgent")
    (hold,) = look(world).holds.items
    assert (hold.leaving, hold.staying) == (["default/victim"], ["default/stubborn"])
    assert (hold.why, hold.expires_in) == ("preemption", 300)
    assert look(world).waiting.items[0].cause == "making_room"


def test_a_change_in_flight_shows_its_source_its_effect_and_its_deadline():
    world = World()
    world.node("a")
    mark = Restriction(source="composable", withheld=(("7", "attaching"),), deadline=NOW + 9)
    world.ledger.add_restriction("a", mark)
    (shown,) = look(world).restrictions.items
    assert (shown.source, shown.withheld, shown.expires_in) == ("composable", {"7": "attaching"}, 9)
    assert node_status(world.ledger.node_infos["a"], NOW).devices[7].withheld == "attaching"


def test_gangs_that_wait_come_first_and_each_says_how_far_it_is():
    world = World()
    world.node("a", domain="rack-1")
    world.node("b", domain="rack-2")
    world.running("done-0", "a", "01", annotations=gang_of("done", 2))
    world.member("few-0", 2, "few", 3)
    world.member("kept-0", 8, "kept", 1)
    plan = {"why": "gang", "holder": "gang default/kept", "deadline": NOW + 60}
    world.ledger.add_hold("b", make_hold("uid-kept-0", "01234567", **plan))
    assert [(gang.state, gang.members, gang.domains) for gang in look(world).gangs.items] == [
        ("incomplete", 1, []),
        ("held", 1, ["rack-2"]),
        ("placed", 1, ["rack-1"]),
    ]


def test_the_domain_with_the_most_idle_nodes_comes_first():
    world = World()
    for name, domain in {"a": "small", "b": "wide", "c": "wide", "d": "wide", "e": None}.items():
        world.node(name, domain=domain)
    world.running("p", "b", "0")
    domains = [(d.name, d.nodes, d.idle_nodes, d.gpus, d.free) for d in look(world).domains.items]
    assert domains == [("wide", 3, 2, 24, 23), ("small", 1, 1, 8, 8)]


def test_a_list_is_cut_to_the_longest_waits_and_says_how_long_it_is():
    world = World()
    for age in range(30):
        world.pod(f"p{age}", 1, age=age, namespace="odd" if age % 2 else "even")
    waiting = look(world, limit=2).waiting
    assert (waiting.total, [pod.pod for pod in waiting.items]) == (30, ["odd/p29", "even/p28"])
    assert look(world, namespace="even").waiting.total == 15
    assert look(world, text="odd/p2").waiting.total == 5


def test_devices_that_only_the_kubelet_accounts_for_are_shown_as_taken():
    world = World()
    world.node("a", annotations={"fabricfit.io/status": {"version": 1, "held": {"u1": ["3"]}}})
    device = node_status(world.ledger.node_infos["a"], NOW).devices[3]
    assert (device.state, device.pod) == ("used", "pod u1")


@pytest.mark.parametrize("text", ["hgx-3", "rack-1", "xid 79"])
def test_a_search_finds_a_node_by_name_domain_or_reason(text):
    node_infos = busy_day(12).ledger.node_infos
    assert mentions(node_infos["hgx-3"], text)
    assert not mentions(node_infos["hgx-8"], text)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 6), st.booleans()), max_size=25))
def test_a_census_kept_up_to_date_equals_a_fresh_one(steps):
    world = World()
    reasons = world.reasons()
    kept = reasons.observer.summary
    for node, action, recount in steps:
        if action < 3:
            world.node(node, domain=["x", "y", None][action], cordoned=recount and action == 1)
        elif action == 3:
            world.ledger.forget_node(node)
        elif action == 4:
            world.running(node, node, "01")
        elif action == 5:
            world.ledger.forget_pod(f"uid-{node}", NOW)
        else:
            world.node(node, {})
        kept.update(world.ledger, most=int(recount))
    kept.update(world.ledger)
    assert run(fleet_status(reasons, Query(50))) == look(world)


@pytest.mark.parametrize("board", TABLES)
def test_an_arrangement_has_each_device_once_and_only_valid_groups(board):
    table = board_topology(board).to_layout().board
    groups = [arrange(table)]
    assert sorted(groups[0].positions()) == list(range(table.width))
    for group in groups:
        assert table.is_valid(group.mask)
        groups += group.parts
    assert len(groups) == 2 * table.width - 1
