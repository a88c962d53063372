import csv

import pytest

from extender.core.node import Node
from extender.records.boards import board_topology
from extender.runtime.errors import UserError
from extender.simulate.shape import like_cluster
from tests.cli.commands import fabricfit


def test_a_live_clusters_boards_and_withheld_chips_are_copied(lab, tmp_path):
    lab.add_node("whole")
    lab.add_node("lame", annotations={"fabricfit.io/withhold": "module:1"})
    lab.add_node("broken", annotations={"fabricfit.io/withhold": "no-such-chip"})
    trace, placements = tmp_path / "trace.csv", tmp_path / "out.csv"
    trace.write_text("submit,duration,gpus\n0,60,8\n0,60,8\n0,60,4\n")

    said = fabricfit("simulate", trace, "--kubeconfig", lab.kubeconfig, "--placements", placements)

    assert "2 nodes with 15 GPUs" in said
    with placements.open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["node"], float(row["start"])) for row in rows] == [
        ("whole", 0),
        ("whole", 60),
        ("lame", 0),
    ]
    assert sorted(rows[2]["devices"].split()) == ["5", "6", "7", "8"]


def test_a_cluster_with_two_resources_needs_one_named():
    nodes = [
        Node(name=name, layout=board_topology("hgx-h100", resource=name).to_layout())
        for name in ("a", "b")
    ]
    with pytest.raises(UserError, match="offer a and b; choose one with --resource"):
        like_cluster(nodes)
    assert [machine.name for machine in like_cluster(nodes, "b")] == ["b"]
