import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.core.board import Board, Mesh
from extender.records.boards import TABLES, board_topology
from tests.core.strategies import boards, every_valid_set

PUBLISHED = Path(__file__).parents[3] / "shared" / "boards"


def singles(first, count):
    return tuple(1 << position for position in range(first, first + count))


def modules(*numbers):
    return sum(1 << number - 1 for number in numbers)


H100 = board_topology("hgx-h100").to_layout().board


@settings(max_examples=300)
@given(boards(), st.integers(0, 255), st.integers(1, 8))
def test_a_set_is_found_exactly_when_one_exists(board, busy, size):
    busy &= board.everything
    valid = every_valid_set(board)
    free = {mask for mask in valid if mask.bit_count() == size and not mask & busy}
    offered = {choice.mask for choice in board.choices(busy, size)}
    assert offered <= free
    assert bool(offered) == bool(free) == board.fits(busy, size)
    assert bool(board.capacities(busy).get(size)) == bool(free)
    assert {mask for mask in range(1, 1 << board.width) if board.is_valid(mask)} == valid
    assert set(board.sizes) == {mask.bit_count() for mask in valid}


@pytest.mark.report(36)
def test_pairs_come_from_the_table_and_not_from_adjacent_numbers():
    assert H100.best(modules(1), 2) == modules(2, 4)
    assert H100.best(modules(1, 2, 5, 6), 2) is None


@pytest.mark.report(37)
def test_small_pods_fill_one_half_first():
    busy = 0
    for size in (1, 2, 1):
        busy |= H100.best(busy, size)
    assert busy in (modules(1, 2, 3, 4), modules(5, 6, 7, 8))


def test_of_two_equal_choices_the_more_crowded_half_is_taken():
    assert H100.best(modules(1, 5, 6, 8), 1) == modules(7)


@pytest.mark.parametrize("name", TABLES)
@given(st.randoms())
@settings(max_examples=10)
def test_pods_that_add_up_to_a_board_fill_it_in_any_order(name, random):
    board = board_topology(name).to_layout().board
    sizes = []
    while left := board.width - sum(sizes):
        sizes.append(random.choice([size for size in board.sizes if size <= left]))
    busy = 0
    for size in sizes:
        busy |= board.best(busy, size)
    assert busy == board.everything


def test_crossing_sets_are_counted_without_overlap():
    board = board_topology("hgx-a100-16gpu").to_layout().board
    assert board.capacities(0) == {1: 16, 2: 8, 4: 4, 8: 2, 16: 1}
    assert board.capacities(modules(1))[8] == 1
    assert board.best(modules(1, 9), 8) == modules(5, 6, 7, 8, 13, 14, 15, 16)


def test_a_mesh_of_64_is_not_enumerated():
    board = Board.of(64, meshes=[Mesh(singles(0, 64), frozenset(range(1, 65)))])
    assert board.best(0b101, 32).bit_count() == 32
    assert board.capacities(0b101)[31] == 2


def test_a_mesh_spares_the_sets_that_overlap_it():
    halves = [0b01010101, 0b10101010]
    board = Board.of(8, halves, [Mesh(singles(0, 8), frozenset([3]))])
    chosen = board.best(0, 3)
    assert any(chosen & half == chosen for half in halves)


def test_uneven_cells_are_combined_to_the_exact_size():
    board = Board.of(7, meshes=[Mesh((0b0000111, 0b0011000, 0b1100000), frozenset([4]))])
    assert board.best(0, 4) == 0b1111000


def test_equal_tables_share_one_board():
    assert Board.of(2, [1, 2, 3]) is Board.of(2, [3, 2, 1])


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the published tables are not at hand")
@pytest.mark.parametrize("name", TABLES)
def test_the_built_in_tables_are_the_published_ones(name):
    published = json.loads((PUBLISHED / f"{name}.json").read_text())["partitions"]
    assert TABLES[name] == {each["id"]: tuple(each["gpus"]) for each in published}
