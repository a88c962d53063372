"""Each server's valid sets, against its rule written out plainly."""

from itertools import combinations

import pytest

from extender.plugin.backends.ascend.known_chips import Chip
from extender.plugin.backends.ascend.output import MappedChip, Slot
from extender.plugin.backends.ascend.servers import describe, family_by_name
from extender.plugin.backends.ascend.settings import AscendSettings


class Server:
    def __init__(self, family, physical, **settings):
        self.physical = list(physical)
        # In reverse, on cards that are numbered apart: neither may matter.
        chips = [Chip(physical=n, slot=Slot(40 - n // 2, n % 2)) for n in reversed(self.physical)]
        layout = describe(family, chips, AscendSettings(**settings), None).to_layout()
        self.board = layout.board

    def mask(self, chips):
        return sum(1 << self.physical.index(chip) for chip in chips)

    def best(self, size, free):
        mask = self.board.best(self.board.everything & ~self.mask(free), size)
        return {chip for chip in self.physical if self.mask([chip]) & mask}


def one_ring(chips, size):
    return len({chip // size for chip in chips}) == 1


def two_rings_of_four(chips):
    return len(chips) == 8 or (len(chips) in (1, 2, 4) and one_ring(chips, 4))


def box16(chips):
    return one_ring(chips, 8) or (len(chips) >= 10 and all(chip ^ 8 in chips for chip in chips))


def modules(chips):
    return all(chip ^ 1 in chips for chip in chips)


@pytest.mark.parametrize(
    ("family", "physical", "settings", "rule"),
    [
        ("910A", range(8), {}, two_rings_of_four),
        ("910A", [0, 2, 3, 4, 5, 6, 7], {}, two_rings_of_four),
        ("910A", [0, 1, 4, 5], {}, lambda chips: len(chips) in (1, 2, 4)),
        ("910B", range(8), {}, lambda chips: True),
        ("910B", range(16), {}, box16),
        ("910B", [0, 1, 2, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14], {}, box16),
        ("910C", range(16), {}, lambda chips: len(chips) == 1 or modules(chips)),
        ("910C", range(1, 8), {}, lambda chips: len(chips) == 1 or modules(chips)),
        ("910C", range(8), {"whole_modules": True}, modules),
        ("310P", range(8), {}, lambda chips: True),
        ("310P", range(1, 8), {"one_card": True}, lambda chips: one_ring(chips, 2)),
    ],
)
def test_every_subset_is_valid_exactly_if_the_rule_allows(family, physical, settings, rule):
    server = Server(family, physical, **settings)
    bit = {chip: server.mask([chip]) for chip in physical}
    for size in range(1, len(physical) + 1):
        for chips in combinations(physical, size):
            assert server.board.is_valid(sum(map(bit.get, chips))) == rule(chips), chips


@pytest.mark.parametrize(("size", "order"), [(1, [1, 3, 2, 4]), (2, [2, 3, 4])])
def test_a_910a_prefers_rings_by_their_free_chips(size, order):
    server = Server("910A", range(8))
    for better, worse in combinations(order, 2):
        for first, second in ((0, 4), (4, 0)):
            preferred = set(range(first, first + better))
            assert server.best(size, preferred | set(range(second, second + worse))) <= preferred


def test_a_box16_takes_the_tightest_ring_that_fits():
    server = Server("910B", range(16))
    for tight, roomy in combinations(range(1, 9), 2):
        for first, second in ((0, 8), (8, 0)):
            preferred = set(range(first, first + tight))
            free = preferred | set(range(second, second + roomy))
            # With five opposite pairs free, a set of ten is at stake; see the next test.
            for size in range(1, tight + 1) if tight < 5 else ():
                assert server.best(size, free) <= preferred


def test_a_box16_leaves_the_tightest_ring_to_keep_a_larger_set_free():
    assert Server("910B", range(16)).best(1, [*range(5), *range(8, 14)]) == {13}


@pytest.mark.parametrize("family", ["910C", "310P"])
def test_one_chip_comes_from_a_half_used_module_or_card(family):
    server = Server(family, range(16))
    for used in range(16):
        assert server.best(1, set(range(16)) - {used}) == {used ^ 1}


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("Ascend 910ProB", "910A"),
        ("Ascend 910", "910A"),
        ("Ascend 910PremiumA", "910A"),
        ("Ascend 910B2C", "910B"),
        ("Ascend 910B4-1", "910B"),
        ("Ascend A2G3", "910B"),
        ("Ascend 310P3", "310P"),
        ("Ascend 310B4", None),
    ],
)
def test_a_name_gives_the_family(name, family):
    assert family_by_name(MappedChip(Slot(0, 0), 0, None, name)) == family
