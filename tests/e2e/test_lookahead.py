import pytest

from extender.lab import wait_for
from extender.lab.cluster import assignment_of
from extender.lab.manifests import pod
from tests.e2e.room import HIGH, holds, seat

# Modules {1,3} {6,8} {2,4} {5,7}, by device id.
PAIRS = ["23", "67", "01", "45"]
WAITING = {"one": 1, "another": 1, "two": 2, "four": 4}


def fill(lab, waiting, settings=None, **options):
    lab.add_node("a")
    for pair in PAIRS:
        seat(lab, f"pair-{pair}", "a", pair)
    lab.start_fabricfit(settings)
    for name, gpus in waiting.items():
        lab.create_pod(name, gpus, **options)
        lab.wait_refused(name, "Insufficient")


def is_settled(lab):
    """Whether small pods have taken every GPU that is not held for the largest."""
    used = [assignment_of(each)["devices"] for each in lab.pods(fieldSelector="spec.nodeName=a")]
    held = [devices for holder, _, devices in holds(lab, "a") if holder == "default/four"]
    return len(set().union(*used, *held)) == 8


PREFERS = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 1, "preference": {"matchExpressions": [{"key": "x", "operator": "Exists"}]}}
        ]
    }
}


@pytest.mark.parametrize(
    ("announced", "options"),
    [(True, {}), (False, {}), (False, {"affinity": PREFERS})],
    ids=["terminating first", "with no warning", "with preferences"],
)
def test_all_four_land_as_the_pairs_end_across_both_halves(lab, announced, options):
    fill(lab, WAITING, **options)
    for pair in PAIRS if announced else ():
        lab.delete(f"pair-{pair}")
    for pair in PAIRS[:-1]:
        lab.force_delete(f"pair-{pair}")
        wait_for(lambda: is_settled(lab), "the small pods to be retried")
    lab.force_delete(f"pair-{PAIRS[-1]}")
    assert len(lab.wait_all_bound(30)) == 4
    lab.wait_event("four", "are held for default/four")


def test_a_pod_stuck_terminating_idles_its_neighbours_for_a_while_only(lab):
    fill(lab, {"four": 4}, {"room": {"patience": "3s"}})
    lab.delete("pair-45")
    lab.delete("pair-67")
    wait_for(lambda: holds(lab, "a") == [("default/four", "lookahead", HIGH)], "the hold")
    lab.force_delete("pair-67")
    lab.create_pod("two", 2)
    assert lab.wait_assignment("two")["devices"] == ["6", "7"]


def test_small_pods_run_at_once_where_they_harm_nobody(lab):
    fill(lab, {"four": 4, "two": 2}, {"room": {"patience": "1h"}})
    lab.create_pods([pod("elsewhere", 8, nodeSelector={"pool": "none"})])
    lab.wait_refused("elsewhere")
    lab.force_delete("pair-01")
    assert lab.wait_assignment("two")["devices"] == ["0", "1"]

    lab.delete("pair-45")
    lab.force_delete("pair-67")
    wait_for(lambda: holds(lab, "a"), "the hold")
    lab.create_pod("urgent", 2, priority=100)
    assert lab.wait_assignment("urgent")["devices"] == ["6", "7"]
    wait_for(lambda: not holds(lab, "a"), "the spoiled hold to be dropped")
