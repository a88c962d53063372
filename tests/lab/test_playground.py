"""The playground's decisions. tests/e2e/test_demo.py runs it."""

import json
import math

import pytest
import yaml

from extender.cli.demo.playground import choose_fleet
from extender.lab import pod
from extender.lab.playground.endings import JOB_SECONDS, ending_of
from extender.lab.playground.examples import write_examples
from extender.records.boards import TABLES
from extender.runtime.errors import UserError
from tests.cli.commands import fabricfit

OF_A_JOB = {"ownerReferences": [{"kind": "Job"}]}
HINT = {"fabricfit.io/expected-duration": "2m"}


def running(*command):
    return [{"name": "main", "command": command}]


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"containers": running("sleep", "5")}, (5, "Succeeded")),
        ({"containers": running("sh", "-c", "sleep 1m; date; sleep 0.5")}, (60.5, "Succeeded")),
        ({"containers": running("sleep", "5") + running("/bin/sleep", "7")}, (7, "Succeeded")),
        ({"containers": running("sleep", "5"), "annotations": HINT}, (5, "Succeeded")),
        ({"containers": running("sleep", "$TIME"), "annotations": HINT}, (120, "Succeeded")),
        ({"containers": running("sleep", "..."), "metadata": OF_A_JOB}, (JOB_SECONDS, "Succeeded")),
        ({"containers": running("sleep", "9"), "activeDeadlineSeconds": 3}, (3, "Failed")),
    ],
)
def test_a_pod_ends_when_its_manifest_says(options, ending):
    assert ending_of(pod("p", restartPolicy="Never", **options)) == ending


@pytest.mark.parametrize(
    "options",
    [
        {"restartPolicy": "Always", "containers": running("sleep", "5")},
        {"restartPolicy": "Never", "containers": running("sleep", "inf"), "metadata": OF_A_JOB},
        {"restartPolicy": "Never"},
    ],
)
def test_other_pods_run_until_they_are_deleted(options):
    assert ending_of(pod("p", **options)).seconds == math.inf


def test_nodes_are_spread_evenly_over_the_racks():
    racks = list(choose_fleet("HGX-H100", 50, 3, None).rack_of.values())
    assert [racks.count(f"rack-{number}") for number in (1, 2, 3)] == [17, 17, 16]


@pytest.mark.parametrize("board", TABLES)
def test_every_example_asks_for_sets_that_the_board_has(board, tmp_path):
    fleet = choose_fleet(board, 2, None, "nvidia.com/gpu")
    assert len(write_examples(fleet, tmp_path / "examples")) == 4
    asked = {
        each["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
        for file in (tmp_path / "examples").iterdir()
        for each in yaml.safe_load_all(file.read_text())
        if "spec" in each
    }
    assert len(asked) == 3
    assert asked <= set(fleet.topology.to_layout().board.sizes)


def test_one_node_of_one_gpu_is_offered_only_the_job(tmp_path):
    file = tmp_path / "single.json"
    topology = {"resource": "a.io/b", "devices": [{"id": "0"}], "partitions": [{"devices": ["0"]}]}
    file.write_text(json.dumps({"version": 1, **topology}))
    (example,) = write_examples(choose_fleet(str(file), 1, None, None), tmp_path / "examples")
    assert example.files == ("job.yaml",)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nodes 3", "add --keep"),
        ("--keep --nodes 2 --racks 3", "raise --nodes"),
        ("--keep --board hgx-h10", "did you mean hgx-h100"),
        ("--keep --board absent.yaml", "absent.yaml"),
        ("--keep --resource gpu", "such as nvidia.com/gpu"),
    ],
)
def test_a_fleet_that_cannot_be_built_is_refused_before_anything_starts(flags, words):
    with pytest.raises(UserError, match=words):
        fabricfit("demo", *flags.split())
