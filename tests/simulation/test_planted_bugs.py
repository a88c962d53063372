"""The simulation can fail. Each test breaks the product in one way, and some history shows it."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest

from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.kube.watch import Watcher
from extender.plugin.activation import Activator
from extender.plugin.allocator import Allocator
from extender.plugin.informers import Informers
from extender.plugin.open_devices import OpenDevices
from extender.plugin.prestart import PreStart
from extender.scheduler.controllers.requeue import Requeuer
from extender.scheduler.manager import Manager
from extender.scheduler.verbs.bind import Binder
from tests.simulation import faults
from tests.simulation.history import History

MOST_HISTORIES = 40


@pytest.fixture
def first_failure(monkeypatch):
    def search(*features, steps=2000):
        for seed in range(MOST_HISTORIES):
            if failure := History(seed, steps, list(features)).play().failure:
                monkeypatch.undo()
                assert passes_unplanted(seed, steps, features), "the planted bug is not the cause"
                return f"[{failure.guarantee}] {failure.text}"
        return "no history failed"

    return search


@cache
def passes_unplanted(seed, steps, features):
    return History(seed, steps, list(features)).play().failure is None


def answering(value):
    async def method(*_):
        return value

    return method


def assert_caught(failure, guarantee, words):
    assert failure.startswith(f"[{guarantee}]") and words in failure, failure


def test_freeing_the_set_of_a_timed_out_bind_without_a_fence_is_caught(monkeypatch, first_failure):
    async def give_up(binder, allocation, sent_by):
        binder._ledger.abandon(allocation)
        binder._in_doubt.pop(allocation.pod.uid, None)

    monkeypatch.setattr(Binder, "_settle", give_up)
    assert_caught(first_failure("bindings"), "exclusive", "is promised to both")


def test_serving_a_new_term_without_a_fence_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(Manager, "_fence_pending_pods", answering(None))
    assert_caught(first_failure("bindings", "crashes"), "exclusive", "is promised to both")


def test_counting_a_terminating_pod_as_gone_is_caught(monkeypatch, first_failure):
    observe = Ledger.observe_pod

    def hasty(ledger, pod, now):
        observe(ledger, replace(pod, finished=pod.finished or pod.terminating), now)

    monkeypatch.setattr(Ledger, "observe_pod", hasty)
    assert_caught(first_failure(), "exclusive", "is promised to both")


def test_waking_nobody_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(Requeuer, "requeue", lambda requeuer, pods: None)
    assert_caught(first_failure("watches", steps=300), "stuck", "waits beside")


def test_a_relist_that_keeps_deleted_pods_is_caught(monkeypatch, first_failure):
    async def only_add(watcher):
        async for page in watcher._api.pages(watcher._path, watcher._params):
            for obj in page["items"]:
                watcher._put(obj)
        watcher.synced.set()
        return page["metadata"]["resourceVersion"]

    monkeypatch.setattr(Watcher, "_list", only_add)
    assert first_failure("watches", "outages").startswith(("[stuck]", "[leak]"))


def test_an_extender_that_ignores_withheld_chips_is_caught(monkeypatch, first_failure):
    build = NodeInfo.__init__

    def heedless(info, node, allocations, marks):
        build(info, replace(node, withheld={}), allocations, marks)

    monkeypatch.setattr(NodeInfo, "__init__", heedless)
    assert_caught(first_failure("withholding"), "withheld", "known withheld")


def test_a_plugin_that_lets_the_kubelet_choose_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(Allocator, "objection", lambda *_: None)
    monkeypatch.setattr(
        Allocator, "choose", lambda allocator, allocation, size, available: available
    )
    monkeypatch.setattr(Allocator, "share", lambda *_: ())
    assert_caught(first_failure("bypass"), "valid", "was allocated")


def test_a_plugin_that_trusts_its_watch_for_withheld_chips_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(Informers, "reread_node", answering(None))
    with patch.object(faults, "RATES", [0.005]):  # A chip must go just as a pod comes for it.
        assert_caught(first_failure("withholding", "watches"), "withheld", "was allocated")


def test_starting_before_the_partition_is_active_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(PreStart, "_activate", answering(True))
    assert_caught(first_failure("fabric"), "valid", "which is not active")


def test_starting_on_devices_that_are_still_open_is_caught(monkeypatch, first_failure):
    async def wave_through(lingering, allocation):
        allocation.cleared = True
        return True

    monkeypatch.setattr(OpenDevices, "clear", wave_through)
    assert_caught(first_failure("force"), "exclusive", "open")


def test_a_partition_that_is_never_released_is_caught(monkeypatch, first_failure):
    switch = Activator._switch

    async def only_on_demand(activator, active, usage):
        return bool(set(usage.wanted) - active) and await switch(activator, active, usage)

    monkeypatch.setattr(Activator, "_switch", only_on_demand)
    assert_caught(first_failure(steps=300), "leak", "still active")


@pytest.mark.parametrize("loop", [(Ledger, "take_changed_groups"), (Activator, "_outlook")])
def test_an_exception_that_a_loop_survives_is_caught(monkeypatch, first_failure, loop):
    monkeypatch.setattr(*loop, lambda _: {}["planted"])
    assert_caught(first_failure(), "exception", "KeyError: 'planted'")
