import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from extender.core.board import Board
from extender.core.fleet import Fleet, Host, Occupant
from extender.core.placement.lifetimes import MOST_GROUPS, PERIODS, Lifetimes, band_of, group_of
from extender.core.placement.outlook import reach
from extender.core.placement.sampler import AgeSampler
from extender.core.pod import Workload

MINUTE, HOUR, DAY = 60, 3600, 86_400
OURS, THEIRS = Workload(1, "ours"), Workload(1, "theirs")


def taught(*lessons):
    lifetimes = Lifetimes()
    for job, lifetime, pods in lessons:
        for _ in range(pods):
            lifetimes.learn(job, lifetime)
    return lifetimes


def ended_within(curve, seconds):
    return next(chance for chance, (_, end) in zip(curve, PERIODS, strict=True) if end >= seconds)


def test_with_no_history_an_older_pod_is_expected_to_last_longer():
    reaches = [reach(Lifetimes().curve(OURS, age)) for age in (MINUTE, HOUR, DAY)]
    assert reaches[0] < reaches[1] < reaches[2]


def test_each_namespace_has_its_own_habits_and_a_new_one_gets_the_mix():
    lifetimes = taught((OURS, 5 * MINUTE, 1000), (THEIRS, 2 * DAY, 1000))
    assert ended_within(lifetimes.curve(OURS, 0), HOUR) > 0.9
    assert ended_within(lifetimes.curve(THEIRS, 0), HOUR) < 0.1
    assert 0.4 < ended_within(lifetimes.curve(Workload(1, "new"), 0), HOUR) < 0.6


def test_a_pod_that_has_outlived_its_kind_is_not_expected_to_end_at_once():
    lifetimes = taught((OURS, 5 * MINUTE, 1000))
    assert ended_within(lifetimes.curve(OURS, DAY), HOUR) < 0.1


def test_pods_that_still_run_count_against_the_few_that_ended_early():
    lifetimes = taught((OURS, 5 * MINUTE, 10))
    assert ended_within(lifetimes.curve(OURS, 0), HOUR) > 0.8
    lifetimes.count_running({key: {band_of(DAY): 90} for key in (group_of(OURS), OURS.size)})
    assert ended_within(lifetimes.curve(OURS, 0), HOUR) < 0.2


def test_old_habits_fade():
    lifetimes = taught((OURS, MINUTE, 10_000), (OURS, DAY, 10_000))
    assert ended_within(lifetimes.curve(OURS, 0), HOUR) < 0.1


def test_a_declared_duration_is_believed_until_the_pod_outlives_it():
    lifetimes, declared = Lifetimes(), OURS._replace(duration=5 * HOUR)
    assert ended_within(lifetimes.curve(declared, 0), HOUR) == 0
    assert ended_within(lifetimes.curve(declared, 4.9 * HOUR), HOUR) == 1
    assert lifetimes.curve(declared, DAY) == lifetimes.curve(OURS, DAY)


def test_a_deadline_cuts_a_long_life_short():
    lifetimes = taught((OURS, DAY, 100))
    assert ended_within(lifetimes.curve(OURS._replace(limit=10 * MINUTE), 0), HOUR) == 1


spans = st.floats(0, 1e12)


@given(st.lists(spans), st.floats(-1e6, 1e12), st.none() | spans, st.none() | spans)
def test_a_curve_is_a_chance_that_only_grows(history, age, duration, limit):
    lifetimes = taught(*((OURS, lifetime, 50) for lifetime in history))
    curve = lifetimes.curve(OURS._replace(duration=duration, limit=limit), age)
    assert list(curve) == sorted(curve)
    assert len(curve) == len(PERIODS)
    assert 0 <= curve[0] <= curve[-1] <= 1


def test_memory_stops_growing_however_many_namespaces_come():
    lifetimes, used = Lifetimes(), []
    tracemalloc.start()
    try:
        for batch in range(3):
            for number in range(MOST_GROUPS):
                lifetimes.learn(Workload(1, f"ci-{batch}-{number}"), HOUR)
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[2] < 1.3 * used[0]


def fleet_of(hosts):
    fleet = Fleet()
    for number in range(hosts):
        fleet.put(Host(str(number), Board.of(1, [1]), 1, [Occupant(1, OURS, 0)]))
    return fleet


def test_a_survey_takes_several_steps_and_is_not_misled_by_a_scratch_fleet():
    survey, fleet = AgeSampler(), fleet_of(40)
    steps = [survey.step(fleet, HOUR) for _ in range(5)]
    assert [counts and counts[1] for counts in steps] == [
        *[None, None],
        {band_of(HOUR): 40},
        *[None, None],
    ]
    later = [survey.step(fleet_of(1), DAY) for _ in range(3)]
    assert later[-1][group_of(OURS)] == {band_of(DAY): 40}
