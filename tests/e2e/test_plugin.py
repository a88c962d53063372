"""The whole path: the real scheduler, the extender, the plugin and a stand-in for the kubelet."""

import pytest

from extender.lab import container, h100, is_valid_set, pod


def runs_on_its_assignment(lab, name):
    lab.wait_running(name)
    assigned = lab.assignment(name)["devices"]
    assert sorted(lab.devices(name)) == sorted(assigned)
    assert is_valid_set(h100(), assigned)
    return assigned


def test_concurrent_pods_fill_a_board_with_exactly_their_assigned_sets(lab):
    lab.start_node("hgx")
    lab.start_fabricfit()
    for batch, sizes in enumerate([(2, 2, 2, 2), (1, 1, 2, 4), (8,)]):
        names = {f"pod-{batch}-{index}": size for index, size in enumerate(sizes)}
        lab.create_pods(pod(name, size) for name, size in names.items())
        sets = {name: runs_on_its_assignment(lab, name) for name in names}
        assert sorted(device for each in sets.values() for device in each) == list("01234567")
        for name, devices in sets.items():
            assert lab.container(name).env == {"FABRICFIT_DEVICES": ",".join(devices)}
        assert "held" not in lab.node_record("hgx", "fabricfit.io/status")
        for name in names:
            lab.finish(name)
