"""The simulation can fail. Each test breaks the product in one way, and some history shows it."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest

from extender.core.constraints import NodeRules
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.policies import preemption, requeue
from extender.kube.watch import Watcher
from extender.plugin.activation import Activator
from extender.plugin.allocator import Allocator
from extender.plugin.informers import Informers
from extender.plugin.open_devices import OpenDevices
from extender.plugin.prestart import PreStart
from extender.records import pods
from extender.scheduler.controllers import evictions
from extender.scheduler.controllers.holds import HoldStore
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


@pytest.mark.report(41)
def test_a_nomination_that_is_never_withdrawn_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(requeue, "withdraw_nominations", lambda turn: ())
    assert_caught(first_failure("hostile", "plan-ahead", steps=300), "stuck", "waits beside")


@pytest.mark.report(42)
def test_holding_a_board_for_a_pod_of_another_pool_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(NodeRules, "mismatch", lambda *_: None)
    assert_caught(first_failure("hostile"), "room", "does not select it")


@pytest.mark.report(51)
def test_a_gang_that_never_preempts_is_caught(monkeypatch, first_failure):
    may_evict = preemption.may_evict
    monkeypatch.setattr(preemption, "may_evict", lambda turn: may_evict(turn) and not turn.members)
    assert_caught(first_failure("gangs", "priorities"), "stuck", "room that it may preempt")


def test_evicting_before_the_set_is_held_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(HoldStore, "_enqueue", answering(None))
    monkeypatch.setattr(evictions, "store_holds", answering(None))
    assert_caught(first_failure("priorities"), "room", "is evicted for nobody")


def test_a_gang_that_is_left_running_in_part_is_caught(monkeypatch, first_failure):
    monkeypatch.setattr(pods, "read_gang", lambda *_: None)
    assert_caught(first_failure("gangs"), "stuck", "runs in part")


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
