"""Small boards and random ways to fill them."""

from itertools import combinations

from hypothesis import strategies as st

from extender.core.board import Board, Mesh
from extender.core.pod import Workload
from extender.core.room.node_view import NodeView, RunningPod


def mask(*positions):
    return sum(1 << position for position in positions)


def runs(size, width=8):
    return [mask(*range(first, first + size)) for first in range(0, width, size)]


NESTED = Board.of(8, [each for size in (1, 2, 4, 8) for each in runs(size)])
CROSSED = Board.of(6, [*runs(1, 6), *runs(3, 6), mask(0, 3), mask(1, 4), mask(2, 5), mask(1, 2, 3)])
MESH = Board.of(6, meshes=[Mesh(tuple(runs(1, 6)), frozenset([1, 2, 3, 4, 6]))])
PAIRED_MESH = Board.of(8, runs(1), [Mesh(tuple(runs(2)), frozenset([2, 4, 6, 8]))])


def valid_sets(board, size):
    every = (mask(*positions) for positions in combinations(range(board.width), size))
    return [each for each in every if board.is_valid(each)]


def running(key, *positions, since=0.0, duration=None, **facts):
    return RunningPod(
        key, mask(*positions), Workload(len(positions), duration=duration), since, **facts
    )


def view(*residents, name="a", board=NESTED, barred=0):
    return NodeView(name, board, barred, residents)


@st.composite
def views(draw, name, board, budgets=()):
    busy = barred = draw(st.sampled_from([0, 0, 0, 1, 4]))
    residents = []
    for number in range(draw(st.integers(1, 7))):
        size = draw(st.sampled_from([1, 1, *board.sizes[:3]]))
        if free := [each for each in valid_sets(board, size) if not each & busy]:
            taken = draw(st.sampled_from(free))
            busy |= taken
            residents.append(
                RunningPod(
                    f"{name}{number}",
                    taken,
                    Workload(size),
                    draw(st.integers(0, 99)),
                    priority=draw(st.integers(0, 3)),
                    leaving=draw(st.integers(0, 7)) == 7,
                    in_gang=draw(st.integers(0, 9)) == 9,
                    movable=draw(st.integers(0, 5)) < 5,
                    budgets=draw(st.sampled_from([(), *((each,) for each in budgets)])),
                )
            )
    return NodeView(name, board, barred, tuple(residents))


def fleets(board, budgets=(), names="abc"):
    return st.tuples(*(views(name, board, budgets) for name in names))
