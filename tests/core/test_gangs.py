from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.core import allocate
from extender.core.demand import Demand
from extender.core.gangs.domains import Domains
from extender.core.gangs.holds import holds_by_gang, staged_hold, without_own_holds
from extender.core.gangs.members import gang_members
from extender.core.gangs.packing import Member, Seater
from extender.core.ledger import Ledger
from extender.core.membership import Gang
from extender.core.node import Node
from extender.core.pod import Pod, Workload
from extender.records.boards import board_topology
from extender.records.topology import Topology
from tests.simulation.boards import crossing

H100 = board_topology("hgx-h100").to_layout()
B200 = board_topology("hgx-b200").to_layout()
ALL = H100.ids(H100.board.everything)


def fleet(**racks):
    ledger = Ledger()
    for rack, count in racks.items():
        add_nodes(ledger, rack, count, domain=rack)
    return ledger


def add_nodes(ledger, prefix, count, layout=H100, **more):
    for number in range(count):
        ledger.observe_node(Node(name=f"{prefix}{number}", layout=layout, **more))


def pod(name, size=8, **more):
    demand, gang = Demand(H100.resource, size, ()), Gang("g", 3, "fabricfit")
    return Pod(
        uid=name,
        namespace="ml",
        name=name,
        demand=demand,
        workload=Workload(size),
        gang=gang,
        **more,
    )


def plan(ledger, sizes, offers=None, may_share=lambda *_: True, anchor=None, island=lambda _: None):
    members = [
        Member(str(index), pod(str(index), size), offers and offers[index])
        for index, size in enumerate(sizes)
    ]
    domains = Domains(ledger.node_infos.values(), H100.resource, island).seen_by({}, anchor, None)
    return Seater(ledger.placer, may_share, 0).plan(domains, members)


def nodes(made):
    return sorted(place.node for place in made.places)


def test_a_gang_fills_an_empty_board_whose_pairs_cross():
    layout = Topology.from_document(crossing()).to_layout()
    ledger = Ledger()
    add_nodes(ledger, "n", 1, layout)
    assert plan(ledger, [2, 2, 2]).complete


def test_a_gang_takes_the_domain_with_the_least_room_that_is_enough():
    ledger = fleet(five=5, three=3, two=2)
    assert plan(ledger, [8] * 3).domain.name == "three"
    assert plan(ledger, [8] * 4).domain.name == "five"

    for number in range(3):
        ledger.reserve(pod(f"single{number}"), f"five{number}", ALL, 0)
    assert plan(ledger, [8] * 3).domain.name == "three"
    ledger.release("single0")
    ledger.release("single1")
    assert plan(ledger, [8] * 4).domain.name == "five"


def test_a_gang_that_fits_nowhere_learns_the_most_that_its_offers_leave_it():
    ledger = fleet(five=5, three=3)
    made = plan(ledger, [8] * 6)
    assert (made.complete, made.domain.name, len(made.places)) == (False, "five", 5)

    made = plan(ledger, [8] * 6, [{"five0", "three0", "three1"}] * 6)
    assert (made.complete, made.domain.name, len(made.places)) == (False, "three", 2)


def test_a_replacement_stays_in_its_domain():
    assert plan(fleet(five=5, one=1), [8], anchor="five0").domain.name == "five"


def test_a_choosy_member_gets_its_only_node():
    made = plan(fleet(a=2), [8, 1], [{"a0", "a1"}, {"a0"}])
    assert {place.member.key: place.node for place in made.places} == {"0": "a1", "1": "a0"}


def test_members_pack_unless_they_may_not_share():
    assert len(set(nodes(plan(fleet(a=3), [2, 2, 2])))) == 1
    assert (
        len(set(nodes(plan(fleet(a=3), [2, 2, 2], may_share=lambda _, pods: len(pods) < 3)))) == 2
    )
    assert not plan(fleet(a=2), [2, 2, 2], may_share=lambda *_: False).complete


def test_rack_nodes_that_lost_their_label_are_not_a_domain_but_other_hardware_is_one_pool():
    ledger = fleet(rack=1)
    add_nodes(ledger, "lost", 2)
    assert not plan(ledger, [8, 8]).complete

    add_nodes(ledger, "hgx", 2, B200)
    assert nodes(plan(ledger, [8, 8])) == ["hgx0", "hgx1"]


def test_the_controller_can_split_a_label():
    islands = {"a0": "x", "a1": "y", "a2": "x"}
    assert nodes(plan(fleet(a=3), [8, 8], island=islands.get)) == ["a0", "a2"]


@pytest.mark.parametrize("flaw", [{"cordoned": True}, {"blocked": "why"}, {"withheld": {"3": ""}}])
def test_a_node_that_cannot_serve_is_not_counted(flaw):
    ledger = fleet(a=2)
    ledger.observe_node(replace(ledger.nodes["a1"], **flaw))
    assert nodes(plan(ledger, [8, 8])) == ["a0"]


@given(
    st.lists(st.sets(st.sampled_from(ALL)), min_size=6, max_size=6),
    st.lists(st.sampled_from([1, 2, 4, 8]), min_size=1, max_size=6),
)
def test_plans_are_valid_disjoint_and_in_one_domain_and_miss_no_gang_of_equals(withheld, sizes):
    ledger = fleet(a=3, b=3)
    for node, chips in zip(list(ledger.nodes.values()), withheld, strict=True):
        ledger.observe_node(replace(node, withheld=dict.fromkeys(chips, "")))
    taken = {name: info.withheld for name, info in ledger.node_infos.items()}
    free = [
        name[0]
        for name, busy in taken.items()
        for mask in H100.board.partitions
        if mask.bit_count() == sizes[0] and not mask & busy
    ]

    made = plan(ledger, sizes)

    assert len({node[0] for node in nodes(made)}) <= 1
    for member, node, mask in made.places:
        assert mask in H100.board.partitions
        assert mask.bit_count() == member.pod.size
        assert not mask & taken[node]
        taken[node] |= mask
    enough = max(map(free.count, "ab")) >= len(sizes)
    assert plan(ledger, sizes[:1] * len(sizes)).complete == enough


def test_a_staged_set_is_kept_from_everybody_until_it_is_opened():
    ledger, member = fleet(a=1), pod("m")
    ledger.add_hold("a0", staged_hold("g", member.uid, ALL, 10))
    assert allocate.find_placement(ledger, member, None, 0) is None
    assert not without_own_holds(ledger.node_infos["a0"], "g").on_hold
    assert without_own_holds(ledger.node_infos["a0"], "other").on_hold

    (held,) = holds_by_gang(ledger)["g"]
    ledger.remove_hold(*held)
    ledger.add_hold("a0", held.opened(10))
    assert allocate.held_placement(ledger, member, None) == ("a0", ALL)


@pytest.mark.parametrize(
    ("owners_of_the_done", "missing"),
    [([], 2), ([None], 1), ([None] * 2, 0), (["earlier"] * 3, 2), (["job"] * 3, 0)],
)
def test_members_that_succeeded_count_unless_they_are_an_earlier_run(owners_of_the_done, missing):
    ledger = fleet()
    for member in (pod("a", owner="job"), pod("b", gated=True), pod("c", terminating=True)):
        ledger.observe_pod(member, 0)
    done = [pod("done", owner=owner) for owner in owners_of_the_done]

    assert gang_members(ledger, "g", 3, {"a"}, done).missing == missing
