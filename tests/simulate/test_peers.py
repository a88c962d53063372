import pytest

from extender.core.fleet import Fleet, Host
from extender.core.pod import Workload
from extender.records.boards import board_topology
from extender.simulate.peers import Buddy, Fgd, FirstFit, Koordinator, Stock, best_fit

BOARD = board_topology("hgx-b200").to_layout().board


def choice(policy, size, *busy):
    fleet = Fleet()
    for index, mask in enumerate(busy):
        fleet.put(Host(str(index), BOARD, mask))
    spot = policy.place(fleet, Workload(size), 0)
    return spot and (int(spot.host.name), spot.mask)


def test_stock_takes_the_emptiest_node():
    assert choice(Stock(), 2, 0b1111, 0b1, 0b11)[0] == 1


def test_stock_takes_scattered_gpus_that_the_others_refuse():
    assert choice(Stock(), 4, 0b0101_0101) == (0, 0b1010_1010)
    assert choice(FirstFit(), 4, 0b0101_0101) is None


def test_first_fit_takes_the_first_set_whatever_it_breaks():
    assert choice(FirstFit(), 1, 0xFF, 0b0001_0000, 0b0111_1111) == (1, 0b1)


def test_koordinator_takes_the_fullest_node_and_there_breaks_least():
    assert choice(Koordinator(), 1, 0b1, 0b0011_0000) == (1, 0b0100_0000)


def test_buddy_takes_the_smallest_free_cell_even_on_an_emptier_node():
    assert choice(Buddy(), 1, 0b0011_0000, 0b1) == (1, 0b10)


def test_fgd_spares_the_shape_that_the_workload_asks_for():
    half_free, pairs_free = 0b0000_1111, 0b0011_0011
    assert choice(Fgd([4, 4, 4, 2]), 2, half_free, pairs_free)[0] == 1
    assert choice(Fgd([2]), 2, half_free, pairs_free)[0] == 0


@pytest.mark.parametrize(
    ("pods", "shares"),
    [(2, {"b": 2}), (4, {"c": 4}), (6, {"a": 6}), (7, {"a": 6, "b": 1}), (10, {"a": 6, "c": 4})],
)
def test_a_gang_takes_the_fewest_domains_and_ends_in_the_tightest(pods, shares):
    assert best_fit({"a": 6, "b": 3, "c": 5, None: 9}, pods) == shares


def test_nodes_in_no_domain_take_what_the_domains_cannot():
    assert best_fit({"a": 2, None: 9}, 5) == {"a": 2, None: 3}


@pytest.mark.parametrize("peer", [Buddy(), Fgd([4]), FirstFit(), Koordinator(), Stock()])
def test_a_gang_gets_a_set_for_every_pod_or_none_and_the_fleet_is_left_as_it_was(peer):
    fleet = Fleet()
    for name, busy in {"a1": 0, "a2": 0, "b1": 0, "b2": 0x0F}.items():
        fleet.put(Host(name, BOARD, busy, domain=name[0]))

    sets = peer.place_gang(fleet, Workload(4), 3, 0)

    assert sorted(each.host.name for each in sets) == ["b1", "b1", "b2"]
    assert sum(each.mask for each in sets if each.host is fleet.hosts["b1"]) == 0xFF
    assert [host.busy for host in fleet.hosts.values()] == [0, 0, 0, 0x0F]
    assert len(peer.place_gang(fleet, Workload(4), 7, 0)) == 7
    assert peer.place_gang(fleet, Workload(4), 8, 0) is None
