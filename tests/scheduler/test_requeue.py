"""Which parked pods are woken, on a clock that the test moves."""

import pytest

from extender.records.pods import read_pod
from extender.scheduler.context import Context
from extender.scheduler.controllers.requeue import Requeuer
from extender.scheduler.settings import SchedulerSettings
from extender.scheduler.verbs.filter import filter_nodes
from tests.scheduler.test_filtering import bound, node, pod


class Touches(list):
    """An API server that only notes which pods are patched."""

    async def request(self, method, path, **_):
        name = path.split("/")[-2]
        self.append(name)
        return WAITING[name]


WAITING = {"half": pod("half", 4), "pair-1": pod("pair-1", 2), "pair-2": pod("pair-2", 2)}


@pytest.mark.report(31)
async def test_one_free_pair_wakes_one_pod_and_the_next_only_if_the_first_stays_away():
    touched, now = Touches(), [0.0]
    extender = Context(touched, SchedulerSettings(), lambda: now[0])
    waker = Requeuer(extender)
    extender.nodes.put(node("a"))
    for obj in (*(bound(chip, "a", chip) for chip in "0246"), *WAITING.values()):
        extender.pods.put(obj)
    for obj in WAITING.values():
        assert not filter_nodes(extender, read_pod(obj), {"a"}).passed

    await waker.wake()
    assert touched == []
    extender.pods.drop("0")
    await waker.wake()
    await waker.wake()
    assert touched == ["pair-1"]
    now[0] += 5
    await waker.wake()
    assert touched == ["pair-1", "pair-2"]
    assert not extender.ledger.reservations
