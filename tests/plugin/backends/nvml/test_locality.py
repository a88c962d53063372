from itertools import combinations

from extender.plugin.backends.nvml.locality import locality_groups
from tests.doubles.nvml import uuid_of

A, B, C, D = (f"0000:{bus}:00.0" for bus in ("19", "3b", "4c", "5d"))


def groups(topology):
    return {(frozenset(group.devices), group.links) for group in topology.groups}


def group(*addresses, links=0):
    return frozenset(map(uuid_of, addresses)), links


async def test_cards_under_one_pcie_switch_are_a_group_and_any_set_stays_valid(bench):
    hgx = bench.server(None)
    for port, (address, numa) in enumerate([(A, 0), (B, 1), (C, 0), (D, 1)]):
        path = [f"0000:{numa}0:01.0", f"0000:{numa}1:00.0", f"0000:{numa}2:0{port}.0"]
        hgx.attach(address, numa=numa, bridges=path)
    topology = (await bench.nvml().discover()).topology
    assert groups(topology) == {group(A, C), group(B, D)}
    assert [device.numa for device in topology.devices] == [0, 1, 0, 1]
    assert topology.to_layout().board.sizes == (1, 2, 3, 4)


async def test_preferred_bridges_let_every_size_run_and_are_still_groups(bench):
    hgx = bench.server(None)
    for one, other in [(A, C), (C, A), (B, D), (D, B)]:
        hgx.attach(one, [other] * 12)
    required = (await bench.nvml().discover()).topology
    preferred = (await bench.nvml(links="preferred").discover()).topology
    assert required.to_layout().board.sizes == (1, 2, 4)
    assert preferred.to_layout().board.sizes == (1, 2, 3, 4)
    assert groups(required) == groups(preferred) == {group(A, C, links=12), group(B, D, links=12)}


def test_a_four_way_bridge_is_one_group_and_uneven_links_are_pairs():
    nowhere = dict.fromkeys("abcdefgh", ())
    (bridge,) = locality_groups(nowhere, dict.fromkeys(combinations("abcd", 2), 6))
    assert (bridge.devices, bridge.links) == (tuple("abcd"), 6)
    uneven = dict.fromkeys(combinations("abcd", 2), 1) | {("a", "d"): 2, ("b", "c"): 2}
    assert {each.devices: each.links for each in locality_groups(nowhere, uneven)} == uneven
