from itertools import combinations
from math import inf

import pytest

from extender.core.placement.placer import HostSet, Placer
from extender.core.pod import Workload
from extender.records.boards import TABLES, board_topology
from extender.simulate import shape
from extender.simulate.peers import POLICIES
from extender.simulate.replay import Replay
from extender.simulate.score import score
from extender.simulate.synthetic import synthetic_trace
from extender.simulate.trace import Task

HOUR = 3600


def machines(count, board="hgx-b200"):
    return shape.identical(board_topology(board).to_layout(), count)


def tasks(*rows):
    return [
        Task(n, submit, runtime, Workload(size)) for n, (submit, runtime, size) in enumerate(rows)
    ]


def spans(outcome):
    return [(run.task.number, run.start, run.end) for run in sorted(outcome.runs)]


def test_the_oldest_pod_that_fits_starts_first_and_one_that_does_not_blocks_nobody():
    work = tasks((0, 10, 4), (1, 10, 8), (2, 8, 4), (3, 5, 4))
    outcome = Replay(machines(1), Placer()).play(work)
    assert spans(outcome) == [(0, 0, 10), (1, 10, 20), (2, 2, 10), (3, 20, 25)]


def test_a_job_of_no_duration_frees_its_set_at_once():
    outcome = Replay(machines(1), Placer()).play(tasks((0, 0, 8), (0, 5, 8)))
    assert spans(outcome) == [(0, 0, 0), (1, 0, 5)]


def test_a_policy_hears_of_a_lifetime_only_once_it_is_over():
    heard = []

    class Listener(Placer):
        def place(self, fleet, job, now, allowed):
            heard.append(("place", now, job.duration))
            return super().place(fleet, job, now)

        def learn(self, job, lifetime):
            heard.append(("learn", lifetime))

    Replay(machines(1), Listener()).play(tasks((0, 7, 1), (3, 1, 1)))
    assert heard == [("place", 0, None), ("place", 3, None), ("learn", 1), ("learn", 7)]


def test_a_policy_that_gives_away_a_busy_device_is_stopped():
    class Careless(Placer):
        def place(self, fleet, job, now, allowed):
            return HostSet(fleet.hosts["node-0"], 1)

    with pytest.raises(ValueError, match="busy devices"):
        Replay(machines(1), Careless()).play(tasks((0, 5, 1), (1, 5, 1)))


def test_gpus_are_stranded_only_while_the_pool_could_serve_a_waiting_pod():
    # Each node keeps one half, so 8 GPUs are free for the hour until a node empties.
    work = tasks((0, 2 * HOUR, 4), (0, HOUR, 4), (0, 3 * HOUR, 4), (0, HOUR, 4), (0, HOUR, 8))
    fleet = machines(2)
    result = score(Replay(fleet, POLICIES["first-fit"](None)).play(work), fleet)
    assert result.stranded_gpu_hours == 8
    assert result.mean_wait == {4: 0, 8: 2 * HOUR}


def test_pods_that_never_end_leave_the_rest_counted_as_never_started():
    fleet = machines(1)
    outcome = Replay(fleet, Placer()).play(tasks((0, inf, 4), (1, inf, 8), (2, inf, 2)))
    result = score(outcome, fleet)
    assert (result.pods, result.never_started, result.peak_share) == (2, 1, 0.75)


@pytest.mark.parametrize("board", ["hgx-h100", "hgx-a100-16gpu", "hgx-2-v100-16gpu"])
@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_runs_every_job_alone_and_only_stock_on_invalid_sets(policy, board):
    fleet = machines(3, board)
    trace = synthetic_trace(5 * fleet[0].gpus, shape.room(fleet))
    work = trace.tasks[:400]
    outcome = Replay(fleet, POLICIES[policy](trace)).play(work)

    assert sorted(run.task for run in outcome.runs) == work
    assert any(run.start > run.submit for run in outcome.runs)
    for one, other in combinations(outcome.runs, 2):
        if one.node == other.node and one.mask & other.mask:
            assert one.end <= other.start or other.end <= one.start
    valid = set(TABLES[board].values())
    given = {tuple(map(int, fleet[0].physical_ids(run.mask))) for run in outcome.runs}
    assert (given <= valid) == (policy != "stock")
    assert (score(outcome, fleet).invalid_sets == 0) == (policy != "stock")
