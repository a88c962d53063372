"""Both extenders and every plugin change release, and change back, while pods come and go."""

import random
import time

import pytest

from extender.lab import ControlPlane, Lab, wait_for
from tests.chaos.auditor import Auditor, audit
from tests.chaos.workload import Workload
from tests.chaos.world import READABLE_HISTORY, World
from tests.e2e.room import holds, seat
from tests.upgrade.test_plugin import known_to_0_1

pytestmark = [pytest.mark.upgrade, pytest.mark.timeout(1200)]

_BETWEEN_STEPS = 40  # Pods.


@pytest.fixture
def lab():
    with ControlPlane(READABLE_HISTORY) as plane, Lab(plane) as lab:
        yield lab


def hold_a_set(lab, node):
    """On a node apart from the load, whose victim stays Terminating."""
    lab.add_node(node, labels={"pool": node}, taints=[{"key": "kept", "effect": "NoSchedule"}])
    where = {"nodeSelector": {"pool": node}, "tolerations": [{"key": "kept"}]}
    seat(lab, f"{node}-victim", node, "0", labels={"kept": ""}, **where)
    lab.create_pod(f"{node}-urgent", 8, priority=100, labels={"kept": ""}, **where)
    wait_for(lambda: holds(lab, node), f"a hold on {node}")
    return holds(lab, node)


def test_an_upgrade_and_the_way_back_lose_no_set_and_no_hold(lab, releases):
    world = World(lab, env=releases["0.1"], keep=known_to_0_1)
    workload = Workload(world, random.Random(1))
    held = {"old": hold_a_set(lab, "old")}

    def churn():
        enough, deadline = workload.created + _BETWEEN_STEPS, time.monotonic() + 180
        while workload.created < enough:
            assert time.monotonic() < deadline, "pods have stopped being placed"
            assert world.revive() == []
            workload.step()
            time.sleep(0.3)

    def roll(release):
        """Old and new plugins run side by side, under each extender in turn."""
        first, *others = world.plugins
        for process in (first, *world.extenders, *others):
            churn()
            process.stop()
            process.env |= releases[release]
            process.start()
            assert {node: holds(lab, node) for node in held} == held
        churn()

    def land(node):
        lab.force_delete(f"{node}-victim")
        assert lab.wait_assignment(f"{node}-urgent")["devices"] == held.pop(node)[0][2]

    roll("today")
    land("old")
    held["new"] = hold_a_set(lab, "new")
    roll("0.1")
    land("new")

    lab.add_namespace("drained")
    violations = audit(lab.plane.etcd.url, Auditor()).violations
    assert [each for each in violations if " is left with " not in each] == []
    for process in (*world.extenders, *world.plugins):
        assert "Traceback" not in process.log()
