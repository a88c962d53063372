import pytest

from extender.lab import pod
from extender.records.pods import read_pod

RECORD = {
    "version": 1,
    "uid": "u",
    "node": "a",
    "resource": "nvidia.com/pgpu",
    "devices": ["0", "1"],
}


def bound(record):
    annotations = {"fabricfit.io/assignment": record}
    return read_pod(pod("p", 2, node="a", annotations=annotations, metadata={"uid": "u"}))


def test_a_pods_own_assignment_is_believed():
    assert bound(RECORD).devices == ("0", "1")


@pytest.mark.report(16)
@pytest.mark.parametrize(
    "record",
    [
        RECORD | {"uid": "the original"},
        RECORD | {"node": "b"},
        RECORD | {"resource": "nvidia.com/gpu"},
        RECORD | {"devices": ["0"]},
        RECORD | {"devices": ["0", "0"]},
        RECORD | {"version": 2},
        "{",
    ],
)
def test_an_assignment_that_does_not_fit_its_pod_is_ignored(record):
    assert bound(record).devices is None


def test_an_unreadable_hint_is_ignored_with_advice():
    found = read_pod(pod("p", 1, annotations={"fabricfit.io/expected-duration": "a while"}))
    assert found.workload.duration is None
    assert "'a while' is not a duration" in found.advice


@pytest.mark.parametrize(
    ("spec", "has_preferences"),
    [
        ({}, False),
        (
            {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {}}}},
            False,
        ),
        (
            {
                "affinity": {
                    "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}
                }
            },
            True,
        ),
        (
            {
                "topologySpreadConstraints": [
                    {"whenUnsatisfiable": "DoNotSchedule", "topologyKey": "zone", "maxSkew": 1}
                ]
            },
            False,
        ),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, True),
    ],
)
def test_only_soft_rules_are_preferences(spec, has_preferences):
    assert read_pod(pod("p", 1, **spec)).has_preferences == has_preferences


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "AllContainersRestarting", "status": "True"}]},
        {"containerStatuses": [{"state": {"waiting": {}}, "lastState": {"terminated": {}}}]},
    ],
)
def test_a_pod_whose_containers_all_restart_has_still_started(status):
    assert read_pod(pod("p", 1, node="a") | {"status": {"phase": "Pending", **status}}).started
