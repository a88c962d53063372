from itertools import combinations

from extender.plugin.backends.nvml.islands import valid_sets
from extender.records.topology import Device, Topology


def sets_of(gpus, *cliques):
    peers = {
        gpu: frozenset(other for clique in cliques if gpu in clique for other in clique) - {gpu}
        for gpu in gpus
    }
    partitions, meshes = valid_sets(peers)
    devices = [Device(id=gpu) for gpu in gpus]
    layout = Topology(
        resource="r", devices=devices, partitions=partitions, meshes=meshes
    ).to_layout()
    subsets = (each for size in range(1, len(gpus) + 1) for each in combinations(gpus, size))
    return {"".join(each) for each in subsets if layout.board.is_valid(layout.mask(each))}


def test_with_no_links_any_set_is_valid():
    assert sets_of("abc") == {"a", "b", "c", "ab", "ac", "bc", "abc"}


def test_bridged_pairs_combine_only_whole():
    pairs = {"ac", "bd", "ef"}
    assert sets_of("abcdef", *pairs) == {*"abcdef", *pairs, "abcd", "acef", "bdef", "abcdef"}


def test_gpus_without_a_bridge_are_no_pair_on_a_node_that_has_bridges():
    assert sets_of("abcd", "ab") == {*"abcd", "ab", "abcd"}


def test_four_way_bridges_allow_any_subset_of_one_or_both_whole():
    found = sets_of("abcdefgh", "abcd", "efgh")
    assert len(found) == 15 + 15 + 1
    assert {"ad", "efh", "abcdefgh"} <= found


def test_a_ring_offers_its_linked_pairs_and_itself():
    assert sets_of("abcd", "ab", "bc", "cd", "ad") == {*"abcd", "ab", "bc", "cd", "ad", "abcd"}
