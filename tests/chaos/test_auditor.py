"""The auditor finds each kind of violation, in a history written by hand on the real API server."""

import time

from extender.lab import ControlPlane, Lab
from tests.chaos.auditor import audit
from tests.chaos.world import READABLE_HISTORY


def test_the_auditor_can_fail():
    with ControlPlane(READABLE_HISTORY) as plane, Lab(plane) as lab:
        lab.add_node("a", annotations={"fabricfit.io/withhold": {"7": str(time.time() - 100)}})
        for name, devices in {"fine": "01", "crooked": "34", "twice": "1", "late": "7"}.items():
            lab.create_pod(name, len(devices))
            lab.bind(name, "a", devices)
        lab.create_pod("overlooked", 1)
        lab.create_pod("too-large", 4)
        lab.add_namespace("settled")
        lab.annotate_node("a", {"fabricfit.io/status": {"version": 1, "active": [4]}})
        lab.add_namespace("drained")
        found = [" ".join(each.split()[:3]) for each in audit(plane.etcd.url).violations]
    assert found == [
        "crooked has the",
        "twice shares a",
        "late got the",
        "overlooked waits beside",
        "a is left",
    ]
