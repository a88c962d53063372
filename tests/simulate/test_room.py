import json
import subprocess
import sys
from collections import Counter

import pytest

from extender.core.placement.placer import Placer
from extender.core.pod import Workload
from extender.records.boards import board_topology
from extender.simulate import shape
from extender.simulate.replay import Replay
from extender.simulate.room import Room, Terms, Way
from extender.simulate.score import score
from extender.simulate.synthetic import synthetic_trace
from extender.simulate.trace import Task, Trace

DAY = 86_400


def machines(count):
    return shape.identical(board_topology("hgx-b200").to_layout(), count)


def replay(rows, *ways, nodes=1, **terms):
    """Rows are (submit, runtime, GPUs), then priority and movable. Gives each job's starts."""
    tasks = [
        Task(n, at, run, Workload(size), *more) for n, (at, run, size, *more) in enumerate(rows)
    ]
    tally = Counter()
    runs = Replay(machines(nodes), Placer(), Room(ways, Terms(**terms), tally)).play(tasks).runs
    starts = [sorted(run.start for run in runs if run.task is task) for task in tasks]
    return starts, tally


def test_preemption_evicts_the_lowest_priority_and_counts_the_work_lost():
    rows = [(0, DAY, 4, 5), (0, DAY, 4, 1), (7200, 60, 4, 9)]
    assert replay(rows)[0][2] == [DAY]
    starts, tally = replay(rows, Way.PREEMPTION, redo="1h")
    assert starts == [[0], [0, 7260], [7200]]
    assert tally == {"evictions": 1, "redone_gpu_hours": 4}


@pytest.mark.parametrize("gap", [5, 25])
def test_look_ahead_lands_all_four_where_greedy_placement_strands_the_largest(gap):
    pairs = [(0, 100 + gap * turn, 2) for turn in (0, 2, 1, 3)]
    rows = [*pairs, *((10, DAY, size) for size in (1, 1, 2, 4))]
    assert replay(rows)[0][-1][0] > DAY
    assert max(replay(rows, Way.LOOK_AHEAD)[0]) == [100 + 3 * gap]


def test_the_guard_lets_a_large_job_through_a_stream_and_higher_priority_through_the_guard():
    stream = [(at, 250, 1) for at in range(0, 20_000, 100)]
    rows = [*stream, (50, 10, 8), (700, 10, 1, 9)]
    assert replay(rows)[0][-2][0] > 20_000
    starts, tally = replay(rows, Way.STARVATION, starvation_after="10m")
    assert starts[-2:] == [[850], [700]]
    assert tally == {"holds": 2}, "the second replaces the one that the urgent job entered"


def test_defragmentation_moves_a_movable_job_within_its_limit():
    rows = [(0, DAY, 4, 0, True), (0, 10, 4), (1, DAY, 4), (20, 60, 8)]
    assert replay(rows, Way.DEFRAG, nodes=2, max_moves=0)[0][3] == [DAY]
    starts, tally = replay(rows, Way.DEFRAG, nodes=2)
    assert (starts[0], starts[3], tally["moves"]) == ([0, 20], [20], 1)


def test_all_four_together_start_every_job_on_a_valid_set():
    fleet, tally = machines(3), Counter()
    tasks = synthetic_trace(24, {1, 2, 4, 8}, seed=1).all_movable().tasks[:1500]
    trace = Trace("test", [task._replace(priority=task.number % 11 // 9) for task in tasks])
    result = score(
        Replay(fleet, Placer(), Room(list(Way), Terms(), tally)).play(trace.tasks), fleet
    )
    assert (result.pods, result.never_started, result.invalid_sets) == (len(tasks), 0, 0)
    assert min(tally["evictions"], tally["holds"], tally["moves"]) > 0


def simulate(tmp_path, *flags):
    trace = tmp_path / "jobs.csv"
    trace.write_text("submit,duration,gpus\n0,1d,4\n0,10,4\n1,1d,4\n20,60,8\n")
    command = [sys.executable, "-m", "extender", "simulate", str(trace), "--nodes", "2"]
    return subprocess.run([*command, "--policy=fabricfit", *flags], capture_output=True, text=True)


def test_the_command_shows_the_policy_with_and_without(tmp_path):
    flags = ["--make-room=defrag", "--all-movable", "--room=defrag_every=1m", "--output=json"]
    rows = json.loads(simulate(tmp_path, *flags).stdout)["policies"]
    assert rows["fabricfit+defrag"]["moves"] == 1
    assert rows["fabricfit+defrag"]["mean_wait_seconds"]["8"] == 0
    assert rows["fabricfit"]["mean_wait_seconds"]["8"] == DAY - 20


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--make-room=defrag"], "--all-movable"),
        (["--make-room=starvation", "--room=starvation_afer=1h"], "did you mean starvation_after"),
    ],
)
def test_a_trial_that_could_show_nothing_is_refused(tmp_path, flags, remedy):
    result = simulate(tmp_path, *flags)
    assert result.returncode == 1 and remedy in result.stderr
