import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.core.board import union
from extender.core.room.defrag import Obstacle, Rules, Wish, plan_moves
from tests.core.room.worlds import (
    CROSSED,
    MESH,
    NESTED,
    PAIRED_MESH,
    fleets,
    running,
    valid_sets,
    view,
)

NOW = 100.0


def movable(key, *positions, **facts):
    return running(key, *positions, movable=True, **facts)


def wishes(*sizes):
    return [Wish(f"wish-{number}", size) for number, size in enumerate(sizes)]


def can_seat(sizes, busy, board):
    return not sizes or any(
        can_seat(sizes[1:], {**busy, node: busy[node] | each}, board)
        for node in busy
        for each in valid_sets(board, sizes[0])
        if not each & busy[node]
    )


def move_counts(fleet, size):
    for node in fleet:
        for target in valid_sets(node.board, size):
            movers = [each for each in node.residents if each.mask & target and not each.leaving]
            busy = {each.name: each.busy for each in fleet} | {node.name: node.busy | target}
            if (
                not target & node.barred
                and all(it.movable and not it.in_gang and it.workload.size < size for it in movers)
                and can_seat(
                    sorted((it.workload.size for it in movers), reverse=True), busy, node.board
                )
            ):
                yield len(movers)


@pytest.mark.report(40)
@settings(max_examples=150)
@given(fleet=fleets(NESTED), size=st.sampled_from([2, 4, 8]))
def test_a_set_is_freed_by_the_fewest_moves_that_can_free_one(fleet, size):
    plan = plan_moves(fleet, wishes(size), NOW, 99)
    assert (plan.moves if plan.freed else None) == min(move_counts(fleet, size), default=None)


@pytest.mark.parametrize("board", [NESTED, CROSSED, MESH, PAIRED_MESH])
@settings(max_examples=60)
@given(data=st.data(), limit=st.integers(0, 6), spare=st.integers(0, 2))
def test_a_plan_promises_no_device_twice_and_keeps_its_limits(board, data, limit, spare):
    fleet = data.draw(fleets(board, ["web"]))
    sizes = data.draw(st.lists(st.sampled_from(board.sizes[1:]), min_size=1, max_size=5))
    plan = plan_moves(fleet, wishes(*sizes), NOW, limit, {"web": spare})
    moves = [move for freed in plan.freed for move in freed.moves]
    moved = {move.running.key for move in moves}
    assert len(moved) == len(moves) <= limit
    assert all(move.running.movable and not move.running.in_gang for move in moves)
    assert sum(bool(move.running.budgets) for move in moves) <= spare
    for node in fleet:
        landings = [(m.mask, m.running.workload.size) for m in moves if m.node == node.name]
        targets = [(each.mask, each.wish.size) for each in plan.freed if each.node == node.name]
        assert not any(landing & node.busy for landing, _ in landings)
        staying = (it.mask for it in node.residents if it.key not in moved and not it.leaving)
        taken = node.barred | union(staying)
        for promised, size in landings + targets:
            assert board.is_valid(promised) and promised.bit_count() == size
            assert not promised & taken
            taken |= promised


def test_a_set_that_is_free_already_costs_no_move():
    plan = plan_moves([view(movable("a", 0))], wishes(4), NOW, 9)
    assert (len(plan.freed), plan.moves) == (1, 0)


def test_a_pod_is_not_sent_to_a_node_that_it_cannot_run_on():
    class OnlyItsOwnNode(Rules):
        def nodes_for(self, key):
            return {key[0]} if key[1:].isdecimal() else None

    fleet = [view(movable("a1", 0)), view(movable("b1", 0), name="b")]
    assert plan_moves(fleet, wishes(8), NOW, 9).moves == 1
    assert plan_moves(fleet, wishes(8), NOW, 9, rules=OnlyItsOwnNode()).unmet == [
        (Wish("wish-0", 8), Obstacle.NO_LANDING)
    ]


@pytest.mark.parametrize(
    ("facts", "limit", "obstacle"),
    [
        ({}, 9, Obstacle.IMMOVABLE),
        ({"movable": True, "in_gang": True}, 9, Obstacle.IMMOVABLE),
        ({"movable": True, "budgets": ("web",)}, 9, Obstacle.BUDGET),
        ({"movable": True}, 0, Obstacle.LIMIT),
    ],
)
def test_a_wish_that_fails_says_what_stood_in_its_way(facts, limit, obstacle):
    node = view(running("a", 0, **facts), running("b", 4))
    assert plan_moves([node], wishes(4), NOW, limit, {"web": 0}).unmet[0][1] is obstacle
