import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from extender.runtime.errors import UserError
from extender.simulate.peers import POLICIES
from tests.cli.commands import fabricfit

SHARED = Path(__file__).parents[3] / "shared"


def simulate(*arguments):
    return fabricfit("simulate", *arguments)


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "<i>[red]jobs.csv"
    path.write_text("submit,duration,gpus,namespace\n5,60,2,a\n0,60,16,a\n0,60,8,b\n")
    return path


def test_it_compares_every_policy_and_says_what_it_left_out(trace):
    text = simulate(trace, "--nodes", 1)
    assert "<i>[red]jobs.csv: 2 jobs on 1 node with 8 GPUs" in text
    assert all(policy in text for policy in POLICIES)
    assert "Not replayed, larger than the fleet: 1 job, 0.3 GPU-hours" in text


def test_placements_give_row_numbers_and_module_ids(trace, tmp_path):
    simulate(trace, "--board", "hgx-h100", "--nodes", 1, "--placements", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "job,gpus,submit,start,end,node,devices",
        "0,2,5.0,60.0,120.0,node-0,1 3",
        "2,8,0.0,0.0,60.0,node-0,1 2 3 4 5 6 7 8",
    ]


def test_the_report_has_plots_needs_no_other_file_and_keeps_names_as_text(trace, tmp_path):
    simulate(trace, "--nodes", 1, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<polyline") == len(POLICIES)
    assert "&lt;i&gt;[red]jobs.csv" in page
    assert not any(word in page for word in ("<i>", "<script", "http", "src="))


@pytest.mark.parametrize("duration", ["0", "1e-320"])
def test_a_replay_that_takes_no_time_still_gets_its_plots(trace, tmp_path, duration):
    trace.write_text(f"submit,duration,gpus\n0,{duration},8\n0,{duration},8\n")
    simulate(trace, "--nodes", 1, "--report", tmp_path / "report.html")
    assert "<polyline" in (tmp_path / "report.html").read_text()


def test_a_topology_file_serves_as_the_board(trace, tmp_path):
    board = tmp_path / "mesh.yaml"
    board.write_text(
        "version: 1\nresource: example.com/npu\ndevices: [{id: a}, {id: b}, {id: c}]\n"
        "meshes: [{cells: [[a], [b], [c]], sizes: [2]}]\n"
    )
    simulate(trace, "--board", board, "--nodes", 1, "--placements", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        assert [row["devices"] for row in csv.DictReader(file)] == ["a b"]


def test_one_namespace_can_be_replayed_alone(trace):
    result = json.loads(simulate(trace, "--nodes", 1, "-n", "b", "-o", "json"))
    assert (result["jobs"], result["not_replayed"]) == (1, {"in other namespaces": 2})


def test_the_same_input_gives_the_same_placements_in_any_process(tmp_path):
    for seed in "12":
        command = ["simulate", "synthetic", "--nodes", "3", "--placements", tmp_path / seed]
        subprocess.run(
            [sys.executable, "-m", "extender", *command], env={"PYTHONHASHSEED": seed}, check=True
        )
    assert (tmp_path / "1").read_text() == (tmp_path / "2").read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "--nodes"),
        (["--nodes", 1, "--policy", "budy"], "did you mean buddy"),
        (["--nodes", 1, "--board", "hgx-h1000"], "did you mean hgx-h100"),
        (["--nodes", 1, "--cluster"], "not both"),
        (["--nodes", 1, "-n", "c"], "no job in namespace 'c'"),
        (["--nodes", 1, "--report", "no/such/folder.html"], "a folder that exists"),
    ],
)
def test_a_mistake_is_explained(trace, arguments, complaint):
    with pytest.raises(UserError, match=complaint):
        simulate(trace, *arguments)


def test_the_trace_is_never_overwritten(trace):
    before = trace.read_text()
    with pytest.raises(UserError, match="overwritten"):
        simulate(trace, "--nodes", 1, "--placements", trace)
    assert trace.read_text() == before


@pytest.mark.skipif(not (SHARED / "tools").is_dir(), reason="the independent scorer is not here")
def test_an_independent_scorer_agrees(tmp_path):
    placements = tmp_path / "out.csv"
    text = simulate("synthetic", "--nodes", 6, "--placements", placements, "-o", "json")
    scorer = [SHARED / "tools/score_replay.py", SHARED / "boards/hgx-h100.json", "6", placements]
    theirs = json.loads(subprocess.check_output([sys.executable, *scorer]))
    ours = json.loads(text)["policies"]["fabricfit"]
    assert ours["stranded_gpu_hours"] == theirs["stranded_gpu_hours"] > 0
    assert theirs["invalid_sets"] == theirs["double_bookings"] == theirs["started_early"] == 0


@pytest.mark.report(69)
def test_the_report_opens_with_its_conclusion_and_says_how_to_repeat_it(tmp_path):
    report = tmp_path / "report.html"
    flags = ["--nodes", "2,3", "--policy", "fabricfit,stock,buddy", "--seed", 4, "--report", report]
    text = simulate("synthetic", "--board", "hgx-b200", *flags)
    page = report.read_text()

    assert f"<h1>{text.splitlines()[0]}</h1>" in page
    assert re.match("No gain|fabricfit gives the same waits", text)
    assert "Board: hgx-b200. Seed: 4." in page
    assert "--nodes 2,3 --policy fabricfit,stock,buddy --seed 4" in page
    assert re.findall(r"<tr><td>([a-z]+)</td>", page)[-1] == "stock"
    assert "<td>1 GPU</td>" in page
    assert re.search(r"<text[^>]*>[\d,]+, with [\d,]+ invalid sets</text>", page)


def test_each_fleet_is_in_the_json_with_the_same_figures_as_on_its_own(trace):
    both = json.loads(simulate(trace, "--nodes", 3, "--nodes", 2, "-o", "json"))
    alone = json.loads(simulate(trace, "--nodes", 2, "-o", "json"))
    assert [fleet["nodes"] for fleet in both["fleets"]] == [2, 3]
    assert both["fleets"][0]["policies"] == alone["policies"]


def test_a_size_that_no_set_has_is_left_out_unless_it_is_rounded_up(trace):
    trace.write_text("submit,duration,gpus\n0,3600,3\n0,3600,1\n")
    text = simulate(trace, "--nodes", 1)
    assert "Jobs worth 75.0% of the trace's GPU-hours were not replayed" in text
    assert "--round-up" in text
    assert "Replayed: 2 jobs, 5.0 GPU-hours" in simulate(trace, "--nodes", 1, "--round-up")
