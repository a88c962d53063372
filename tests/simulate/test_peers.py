from extender.core.fleet import Fleet, Host
from extender.core.pod import Workload
from extender.records.boards import board_topology
from extender.simulate.peers import Buddy, Fgd, FirstFit, Koordinator, Stock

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
