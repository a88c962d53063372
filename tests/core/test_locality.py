from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.core.board import Board, bits
from extender.core.layout import Device, Layout
from extender.core.locality import NO_LOCALITY, Locality
from extender.core.node import Node
from extender.core.pod import Workload
from extender.records.base import BadRecord
from extender.records.topology import Topology
from tests.core.strategies import boards, every_valid_set
from tests.core.test_placement import DAY, NOW, experienced, fleet_of, host, pod, where

PAIRS = ["01", "23", "45", "67"]
DOUBLE_LINKS = ["03", "04", "12", "15", "23", "47", "56", "67"]  # Those of a DGX-1 with V100s.
SINGLE_LINKS = ["01", "02", "13", "26", "37", "45", "46", "57"]


def mask(devices):
    return sum(1 << int(device, 16) for device in devices)


def server(numa="00001111", switches=(), links=(), **sets):
    """Devices are hexadecimal digits. Any set is valid, unless `sets` says otherwise."""
    ids = [f"{position:x}" for position in range(len(numa))]
    any_set = {"meshes": [{"cells": [[each] for each in ids], "sizes": range(1, len(ids) + 1)}]}
    document = {
        "version": 1,
        "resource": "nvidia.com/gpu",
        "devices": [{"id": each, "numa": node} for each, node in zip(ids, numa, strict=True)],
        "groups": [{"devices": list(each)} for each in switches]
        + [{"devices": list(each), "links": count} for each, count in links],
    }
    return Topology.from_document(document | (sets or any_set)).to_layout().board


def best(board, busy, size):
    return "".join(f"{position:x}" for position in bits(board.best(mask(busy), size)))


@pytest.mark.parametrize(
    ("board", "busy", "size", "wanted"),
    [
        pytest.param(server(), "012", 2, "45", id="one NUMA node"),
        pytest.param(server("01010101"), "", 4, "0246", id="interleaved NUMA nodes"),
        pytest.param(server(), "45", 2, "67", id="the NUMA node that is already in use"),
        pytest.param(server(), "045", 1, "6", id="the fuller NUMA node"),
        pytest.param(server(), "0", 5, "14567", id="as few as possible on the other"),
        pytest.param(server(switches=PAIRS), "0", 2, "23", id="one switch"),
        pytest.param(server(switches=PAIRS), "245", 1, "3", id="a switch stays whole"),
        pytest.param(server(links=[("34", 4)]), "", 2, "34", id="a bridge before a NUMA node"),
        pytest.param(server(links=[("01", 4)]), "4", 1, "5", id="a bridge stays whole"),
        pytest.param(server(links=[(p, 4) for p in PAIRS]), "36", 4, "0145", id="two bridges"),
        pytest.param(server("0" * 8 + "1" * 8), "0", 8, "89abcdef", id="16 devices"),
    ],
)
def test_of_valid_sets_the_closest_is_taken_and_groups_stay_whole(board, busy, size, wanted):
    assert best(board, busy, size) == wanted


def test_listed_pairs_are_ranked_by_their_links():
    links = [(pair, 2) for pair in DOUBLE_LINKS] + [(pair, 1) for pair in SINGLE_LINKS]
    sets = [*DOUBLE_LINKS, *SINGLE_LINKS, *"01234567", "0123", "4567", "01234567"]
    board = server(links=links, partitions=[{"devices": list(each)} for each in sets])
    busy = ""
    for _ in range(4):
        pair = best(board, busy, 2)
        assert pair in DOUBLE_LINKS
        busy += pair


def test_a_mesh_spares_its_partitions_within_the_closest_group():
    mesh = {"cells": [[each] for each in "01234567"], "sizes": [2]}
    board = server(numa="00011111", partitions=[{"devices": list("357")}], meshes=[mesh])
    assert best(board, "01", 2) == "46"


def test_locality_never_costs_a_larger_set():
    sets = ["01", "34", "0125"]
    assert best(server(partitions=[{"devices": list(each)} for each in sets]), "", 2) == "34"


def test_one_numa_node_or_an_unknown_one_is_no_locality():
    assert server("0000").locality == server([-1, -1, None, 0]).locality == NO_LOCALITY


def test_a_group_that_names_no_device_is_refused():
    with pytest.raises(BadRecord, match="a group names device '9', which is not in devices"):
        server(switches=["19"])


GROUPS = st.lists(st.tuples(st.integers(1, 255), st.integers(1, 3)), min_size=1, max_size=8)


@settings(max_examples=200)
@given(GROUPS, st.integers(0, 255), st.integers(1, 8))
def test_the_search_finds_what_trying_every_subset_finds(groups, busy, size):
    locality = Locality.of(9, [*groups, (0b11, 1)])
    cells = [1 << position for position in bits(255 & ~busy)]
    if ranks := [locality.rank(busy, sum(each)) for each in combinations(cells, size)]:
        assert locality.rank(busy, locality.closest(cells, busy, size)) == min(ranks)


@settings(max_examples=200)
@given(boards(), GROUPS, st.integers(0, 255), st.integers(1, 8))
def test_locality_changes_neither_what_fits_nor_what_is_valid(plain, groups, busy, size):
    busy &= plain.everything
    locality = Locality.of(plain.width, [(g & plain.everything, weight) for g, weight in groups])
    board = Board.of(plain.width, plain.partitions, plain.meshes, locality)
    choices, without = board.choices(busy, size), plain.choices(busy, size)
    assert bool(choices) == bool(without)
    for choice in choices:
        assert choice.mask in every_valid_set(plain)
        assert (choice.mask.bit_count(), choice.mask & busy) == (size, 0)
        assert choices[0].damage.losses <= without[0].damage.losses


@pytest.mark.parametrize("age", [1, 3 * DAY], ids=["in a burst", "by lifetimes"])
def test_of_equally_full_nodes_the_one_with_a_close_set_wins_however_many_there_are(age):
    board = server()
    apart = [host(f"apart-{n}", pod(mask("012456"), age), board=board) for n in range(100)]
    close = host("close", pod(mask("012345"), 1), board=board)
    assert where(experienced(), fleet_of(*apart[:50], close, *apart[50:]), Workload(2)) == "close"


def test_where_lifetimes_decide_a_close_set_comes_before_a_cheap_one():
    def choice(board):
        cheap = host("cheap", pod(mask("012456"), 3 * DAY, "slow"), board=board)
        close = host("close", pod(mask("0"), 60, "brief"), board=board)
        return where(experienced(), fleet_of(cheap, close), Workload(2, "slow"))

    assert (choice(server("0" * 8)), choice(server())) == ("cheap", "close")


def test_no_idle_node_is_opened_for_the_sake_of_locality():
    board = server()
    fleet = fleet_of(host("idle", board=board), host("used", pod(mask("012456")), board=board))
    assert experienced().place(fleet, Workload(2), NOW).mask == mask("37")


@pytest.mark.parametrize("status", [{"unavailable": {0: "a link is down"}}, {"active_only": True}])
def test_a_node_that_offers_only_some_of_its_sets_still_prefers_the_closest(status):
    devices = [Device(each, numa=int(each) // 4) for each in "01234567"]
    layout = Layout("nvidia.com/gpu", devices, enumerate(["01", "34", "67"]))
    node = Node(name="a", layout=layout, active=frozenset({1, 2}), **status)
    assert best(node.offered_board(), "", 2) == "67"
