"""The real extender and plugin keep the four guarantees in every history that we try."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.history import FEATURES, History

ROOT = Path(__file__).parents[2]


def played(*args):
    history = History(*args).play()
    assert history.failure is None, history.report()
    return history


@pytest.mark.parametrize("seed", range(6))
def test_a_history_drawn_from_a_seed_keeps_the_guarantees(seed):
    played(seed, 2500)


def test_no_fault_of_the_control_plane_costs_a_pod_its_set():
    played(0, 4000, ["priorities", "gangs", "bindings", "watches", "crashes", "freezes", "fabric"])


def test_a_hostile_workload_has_pods_evicted_by_the_extender_and_by_the_scheduler():
    features = ["priorities", "gangs", "hostile", "budgets", "defrag", "newer", "plan-ahead"]
    tally = sum((played(seed, 3000, features).journal.tally for seed in range(3)), Counter())
    assert tally["eviction"] and tally["preemption"]


def test_with_every_feature_on_every_kind_of_step_happens():
    tally = sum((played(seed, 5000, list(FEATURES)).journal.tally for seed in range(3)), Counter())
    work = {"bound", "start", "activate", "deactivate", "preempt", "prioritize", "new leader"}
    faults = {"crash", "freeze", "outage", "withhold", "restart", "force delete", "rejected"}
    mishaps = {"binding delayed", "request 429", "request lost", "watch expired", "watch silent"}
    assert not (work | faults | mishaps) - tally.keys()


def test_a_seed_gives_the_same_history_in_any_process():
    history, lines = History(1, 2500, list(FEATURES)), []
    history.play(lines.append)
    for hash_seed in "12":
        replay = subprocess.run(
            [sys.executable, *history.command.replace("'", "").split()[1:], "--trace"],
            cwd=ROOT,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        )
        assert replay.stdout.splitlines()[: len(lines)] == lines
