"""The opening sentences, from scores that are made up to have a known answer."""

import pytest

from extender.core.pod import Workload
from extender.simulate import shape
from extender.simulate.comparison import Comparison, FleetResult, Setup
from extender.simulate.conclusion import conclude
from extender.simulate.score import Score
from extender.simulate.trace import Task, Trace

TRACE = Trace("t", [Task(row, 0, 60, Workload(size)) for row, size in enumerate([1] * 4 + [8])])


def scored(wait, invalid=0):
    """`wait` is minutes, for all the jobs or for the small and the large."""
    small, large = wait if isinstance(wait, tuple) else (wait, wait)
    return Score(
        started={1: 4, 8: 1},
        mean_wait={1: small * 60, 8: large * 60},
        never_started=0,
        invalid_sets=invalid,
        gangs_across_racks=0,
        peak_share=1,
        curve=[(0, 0), (1, large)],
    )


def compared(nodes, **waits):
    fleets = [
        FleetResult(
            machines, {name: scored(each[index], name == "stock") for name, each in waits.items()}
        )
        for index, machines in enumerate(shape.fleets("hgx-h100", [nodes], None, None))
    ]
    return Comparison(TRACE, fleets, Setup("1", "hgx-h100", 0, ""))


@pytest.mark.parametrize(
    ("ours", "saved", "answer"),
    [
        ([70, 60, 50, 40, 30], 1, "the same waits as peer with 1 fewer node: 11 instead of 12"),
        ([9, 8, 7, 6, 5], 2, "with at least 2 fewer nodes: 10 instead of 12"),
        ([80, 70, 60, 50, 40], 0, "No gain: for the waits that peer gives on 12 nodes"),
        ([90, 80, 70, 60, 50], -1, "peer gives on 11 nodes, ours needs 12"),
        ([99, 98, 97, 96, 95], None, "No gain: no fleet gives ours the waits that peer has"),
        ([80, 70, 60, 20, 19], 0, "No gain"),
    ],
)
def test_it_says_how_many_fewer_nodes_give_the_same_waits(ours, saved, answer):
    conclusion = conclude(compared("10-14", ours=ours, peer=[80, 70, 60, 50, 40]))
    assert answer in conclusion.sentences[0]
    assert conclusion.nodes_saved == saved


def test_a_gain_for_large_jobs_does_not_hide_what_small_ones_pay():
    answer, *details = conclude(compared("10", ours=[(40, 50)], peer=[(10, 100)])).sentences
    assert answer.startswith("No clear gain")
    assert "Under ours, waits are longer for jobs of 1 GPU (40m against 10m)." in details


def test_the_rival_is_the_best_policy_that_gives_valid_sets():
    comparison = compared("10", ours=[30], slow=[90], stock=[1], quick=[40])
    conclusion = conclude(comparison)
    assert conclusion.against == "quick"
    assert "jobs wait less under ours than under quick" in conclusion.sentences[0]
    assert comparison.ranking == ["ours", "quick", "slow", "stock"]


def test_a_fleet_on_which_nothing_waits_shows_no_gain():
    [answer] = conclude(compared("10,20", ours=[0, 0], peer=[0, 0])).sentences
    assert answer == "No gain: no job waits under ours or peer. Try fewer nodes."


def test_comparisons_that_disagree_are_shown_beside_their_median():
    comparison = compared("10-13", ours=[90, 75, 50, 49], peer=[80, 70, 60, 50])
    assert conclude(comparison).sentences[1] == (
        "That is the median of 3 comparisons, in which ours needs from 1 fewer node to 1 more node."
    )
