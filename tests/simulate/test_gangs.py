import csv
from collections import Counter, defaultdict
from itertools import combinations
from random import Random

import pytest

from extender.core.placement.placer import Placer
from extender.core.pod import Workload
from extender.core.policies.actions import Evict, PlaceHolds, Requeue
from extender.simulate import shape
from extender.simulate.peers import POLICIES
from extender.simulate.replay import Replay
from extender.simulate.room import Controller, Room, Terms, Way
from extender.simulate.score import score
from extender.simulate.trace import HOUR, Task, Trace
from tests.cli.commands import fabricfit

DAY = 86_400


def fleet(nodes, racks=None, board="gb200"):
    return shape.fleets(board, [str(nodes)], racks, None)[0]


def job(submit, runtime, size, pods=1, **more):
    return Task(0, submit, runtime, Workload(size), pods=pods, **more)


def replay(jobs, machines, *ways, policy="fabricfit", **terms):
    """The outcome, and a count of what making room did."""
    tasks = [task._replace(number=number) for number, task in enumerate(jobs)]
    room = Room(ways, Terms(**terms))
    return Replay(machines, POLICIES[policy](Trace("", tasks)), room).play(tasks), room.tally


def stays(outcome, number):
    return sorted((run.start, run.end) for run in outcome.runs if run.task.number == number)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_gang_starts_whole_and_keeps_nobody_waiting_meanwhile(policy):
    jobs = [job(0, 100, 4), job(0, 200, 4), job(1, 50, 4, pods=3), job(2, 10, 4)]
    outcome, _ = replay(jobs, fleet(3), policy=policy)
    assert stays(outcome, 2) == [(200, 250)] * 3
    assert stays(outcome, 3) == [(2, 12)]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_gang_takes_the_tightest_rack_and_spans_racks_only_if_it_must(policy):
    machines = fleet(40)
    rack_of = {machine.name: machine.domain for machine in machines}
    outcome, _ = replay([job(0, DAY, 4, pods=3), job(1, DAY, 4, pods=19)], machines, policy=policy)
    racks = [Counter(rack_of[r.node] for r in outcome.runs if r.task.number == n) for n in (0, 1)]
    assert racks[0] == {"rack-2": 3}
    assert sorted(racks[1].values()) == [1, 18]
    assert score(outcome, machines).gangs_across_racks == 1


def test_a_gang_strands_gpus_only_while_there_are_enough_for_all_its_pods():
    # Each of three trays keeps one GPU, so 9 are free once the others have ended.
    small = [job(0, HOUR if n % 4 else 3 * HOUR, 1) for n in range(12)]
    for pods, stranded in [(2, 8 * 2), (3, 0)]:
        outcome, _ = replay([*small, job(0, 60, 4, pods)], fleet(3), policy="first-fit")
        result = score(outcome, fleet(3))
        assert (result.stranded_gpu_hours, result.mean_wait[4 * pods]) == (stranded, 3 * HOUR)


def test_the_guard_lets_a_gang_through_a_stream_of_small_jobs():
    jobs = [job(50, 10, 4, pods=2), *(job(at, 250, 1) for at in range(0, 20_000, 100))]
    assert stays(replay(jobs, fleet(2))[0], 0)[0][0] > 20_000
    outcome, _ = replay(jobs, fleet(2), Way.STARVATION, starvation_after="10m")
    assert stays(outcome, 0) == [(850, 860)] * 2


def test_a_gang_with_a_held_set_gets_a_free_one_before_a_younger_job():
    # The guard holds the trays of the first two jobs, but the third ends before the second.
    jobs = [job(2000, 1000, 4), job(2000, DAY, 4), job(0, 3001, 4), job(2001, 10, 4, pods=2)]
    jobs.append(job(2002, DAY, 4))
    outcome, _ = replay(jobs, fleet(3), Way.STARVATION, starvation_after="10m")
    assert stays(outcome, 3) == [(3001, 3011)] * 2


def test_a_gang_evicts_for_all_its_pods_or_for_none():
    jobs = [job(0, DAY, 4), job(0, DAY, 4), job(0, DAY, 4, priority=9)]
    outcome, tally = replay([*jobs, job(HOUR, 60, 4, pods=2, priority=5)], fleet(3), Way.PREEMPTION)
    assert (stays(outcome, 3), tally["evictions"]) == ([(HOUR, HOUR + 60)] * 2, 2)
    outcome, tally = replay([*jobs, job(HOUR, 60, 4, pods=3, priority=5)], fleet(3), Way.PREEMPTION)
    assert (stays(outcome, 3), tally) == ([(DAY, DAY + 60)] * 3, {})


def test_an_evicted_gang_stops_whole_and_redoes_the_work_of_every_pod():
    jobs = [job(0, DAY, 4, pods=2), job(2 * HOUR, 60, 1, priority=1)]
    outcome, tally = replay(jobs, fleet(2), Way.PREEMPTION, redo="1h")
    assert stays(outcome, 0) == [(0, 2 * HOUR)] * 2 + [(2 * HOUR + 60, DAY + HOUR + 60)] * 2
    assert tally == {"evictions": 1, "redone_gpu_hours": 8}


def test_small_jobs_are_moved_for_a_gang_and_go_on_at_once():
    small = [job(0, 10 if n % 4 else DAY, 1, movable=True) for n in range(12)]
    jobs = [*small, job(HOUR, 60, 4, pods=2)]
    outcome, tally = replay(jobs, fleet(3), Way.DEFRAG, policy="first-fit", redo=0)
    assert stays(outcome, 12) == [(HOUR, HOUR + 60)] * 2
    assert tally == {"moves": 2, "redone_gpu_hours": 0}
    long = sorted(stays(outcome, number) for number in (0, 4, 8))
    assert long == [[(0, HOUR), (HOUR, DAY)]] * 2 + [[(0, DAY)]]


def test_a_move_that_the_hourly_limit_forbids_is_made_when_the_hour_is_over():
    small = [job(0, 10 if n % 4 else DAY, 1, movable=True) for n in range(12)]
    jobs = [*small, job(100, DAY, 4), job(200, 60, 4)]
    outcome, _ = replay(jobs, fleet(3), Way.DEFRAG, policy="first-fit", max_moves=1)
    assert stays(outcome, 12)[0][0] == 100
    assert 100 + HOUR <= stays(outcome, 13)[0][0] <= 400 + HOUR


def mixed(seed):
    draw, shapes = Random(seed), [(1, 1)] * 8 + [(2, 1), (4, 1), (8, 1), (4, 3), (8, 2)]
    return [
        job(
            draw.uniform(0, 18_000),
            draw.expovariate(1 / 1200),
            *draw.choice(shapes),
            priority=int(draw.random() < 0.05),
            movable=draw.random() < 0.7,
        )
        for _ in range(150)
    ]


@pytest.mark.parametrize("policy", ["fabricfit", "koordinator"])
def test_with_every_way_on_each_job_gets_its_time_on_sets_of_its_own(policy):
    jobs, machines = mixed(1), fleet(4, racks=2, board="hgx-h100")
    outcome, tally = replay(jobs, machines, *Way, policy=policy, redo=0, starvation_after="10m")
    assert min(tally["evictions"], tally["holds"], tally["moves"]) > 0
    assert score(outcome, machines).invalid_sets == 0
    for number, task in enumerate(jobs):
        attempts = Counter(stays(outcome, number))
        assert all(pods % task.pods == 0 for pods in attempts.values())
        assert sum(end - start for start, end in attempts) == pytest.approx(task.runtime)
    by_node = defaultdict(list)
    for run in outcome.runs:
        by_node[run.node].append(run)
    for one, other in (pair for runs in by_node.values() for pair in combinations(runs, 2)):
        assert not one.mask & other.mask or one.end <= other.start or other.end <= one.start


@pytest.mark.parametrize("ways", [[Way.DEFAULT], list(Way)])
def test_a_turn_that_is_skipped_to_save_time_would_have_done_nothing(ways, monkeypatch):
    may_gain, due, skipped, missed = Controller._may_gain, Controller.due, [], []

    def noting(controller, key, changed):
        return may_gain(controller, key, changed) or skipped.append(key)

    def due_and_skipped(controller, now):
        skipped.clear()
        keys = due(controller, now)
        for key in () if keys else skipped:
            actions = controller.turn(key, now)
            missed.append([it for it in actions if isinstance(it, Evict | PlaceHolds | Requeue)])
        return keys

    monkeypatch.setattr(Controller, "_may_gain", noting)
    monkeypatch.setattr(Controller, "due", due_and_skipped)
    tasks = [task._replace(number=number) for number, task in enumerate(mixed(2))]
    Replay(fleet(4, board="hgx-h100"), Placer(), Room(ways)).play(tasks)
    assert len(missed) > 50
    assert not any(missed)


def test_placements_have_a_row_for_each_pod_of_a_gang(tmp_path):
    trace, out = tmp_path / "jobs.csv", tmp_path / "out.csv"
    trace.write_text("submit,duration,gpus,nodes\n0,60,8,\n100,60,6,3\n")
    fabricfit("simulate", trace, "--board", "gb200", "--nodes", 2, "--placements", out)
    with out.open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["job"], row["gpus"], row["start"]) for row in rows] == (
        [("0", "4", "0.0")] * 2 + [("1", "2", "100.0")] * 3
    )
    assert len({(row["job"], row["node"], row["devices"]) for row in rows}) == 5
