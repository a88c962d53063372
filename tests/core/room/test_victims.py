from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.core.board import union
from extender.core.room.victims import choose_victims, within
from tests.core.room.worlds import CROSSED, MESH, NESTED, PAIRED_MESH, fleets, running, view

NOW = 100.0


def victims(where, size, priority=10, allowance=None):
    candidate = choose_victims(where, size, priority, NOW, within(allowance or {}))
    return candidate and {each.key for each in candidate.victims}


def cost(pods):
    return (
        max(((each.in_gang, each.priority) for each in pods), default=(False, -1)),
        len(pods),
        sum(each.workload.size * (NOW - each.since) for each in pods),
    )


def fits_without(where, gone, size):
    staying = (each.mask for each in where.residents if not each.leaving and each not in gone)
    return where.board.fits(where.barred | union(staying), size)


def every_way(where, size, priority, spare):
    lower = [each for each in where.residents if each.priority < priority and not each.leaving]
    for count in range(len(lower) + 1):
        for pods in combinations(lower, count):
            if sum(bool(each.budgets) for each in pods) <= spare and fits_without(
                where, pods, size
            ):
                yield pods


@pytest.mark.report(28, 29)
@pytest.mark.parametrize(
    ("board", "budgets"),
    [(NESTED, ["web"]), (CROSSED, ["web"]), (MESH, []), (PAIRED_MESH, [])],
    ids=["nested", "crossed", "mesh", "paired mesh"],
)
@settings(max_examples=120)
@given(data=st.data(), priority=st.integers(1, 4), spare=st.integers(0, 2))
def test_victims_are_the_cheapest_of_all_and_none_goes_in_vain(
    board, budgets, data, priority, spare
):
    fleet = data.draw(fleets(board, budgets, "ab"))
    for size in board.sizes:
        found = [
            choose_victims(each, size, priority, NOW, within({"web": spare})) for each in fleet
        ]
        best = min(filter(None, found), default=None)
        costs = [cost(pods) for each in fleet for pods in every_way(each, size, priority, spare)]
        assert (best and cost(best.victims)) == min(costs, default=None)
        if best:
            where = next(each for each in fleet if each.name == best.node)
            assert board.is_valid(best.mask) and best.mask.bit_count() == size
            assert not best.mask & where.barred
            assert set(best.blockers) == {each for each in where.residents if each.mask & best.mask}
            for spared in best.victims:
                assert not fits_without(where, set(best.victims) - {spared}, size)


@given(fleet=fleets(MESH, ["web"], "a"), size=st.sampled_from(MESH.sizes), spare=st.integers(0, 2))
def test_no_set_of_a_mesh_overdraws_a_budget(fleet, size, spare):
    candidate = choose_victims(fleet[0], size, 10, NOW, within({"web": spare}))
    assert sum(bool(each.budgets) for each in (candidate.victims if candidate else ())) <= spare


def test_two_pods_of_low_priority_go_before_one_of_middling_priority():
    node = view(running("a", 0), running("b", 1), running("c", 4, priority=5))
    assert victims(node, 4) == {"a", "b"}


def test_among_equals_the_pod_that_has_run_least_goes():
    assert victims(view(running("old", 0), running("new", 4, since=90)), 4) == {"new"}


def test_a_gang_member_goes_last():
    node = view(running("member", 0, in_gang=True), running("other", 4, priority=9))
    assert victims(node, 4) == {"other"}


def test_a_budget_that_can_spare_each_of_two_pods_cannot_spare_both():
    pods = [running(key, position, budgets=("web",)) for position, key in enumerate("ab")]
    node = view(*pods, running("peer", 4, priority=10))
    assert victims(node, 4, allowance={"web": 1}) is None
    assert victims(node, 4, allowance={"web": 2}) == {"a", "b"}
