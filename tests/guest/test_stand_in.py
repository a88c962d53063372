"""The lab's stand-in and the real kubelet play the same scenes, and must leave the same traces."""

import pytest

from extender.lab import hold_true, wait_for
from tests.conftest import LAB
from tests.guest.bench import Bench, container
from tests.guest.machine import PATIENCE
from tests.guest.scripted_plugin import RESOURCE

pytestmark = pytest.mark.kubelet


@pytest.fixture(scope="module")
def benches(booted):
    stand_in, real = Bench.stand_in(booted), Bench.real(booted)
    yield stand_in, real
    for bench in (stand_in, real):
        bench.close()
    booted.lab.kubelets.pop(stand_in.name).stop()
    booted.lab.delete_node(stand_in.name)


@pytest.fixture
def on_both(benches, request):
    """Plays a scene on each, and returns the trace on which they agree."""
    request.node.stash[LAB] = benches[0].lab

    def play(scene):
        traces = []
        for bench in benches:
            bench.reset()
            try:
                traces.append(scene(bench))
            finally:
                bench.reset()
        by_stand_in, by_real = traces
        assert by_stand_in == by_real
        return by_real

    return play


def status_of(pod):
    """Without what depends on the time, the runtime or the network."""
    status = pod["status"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return {
        **{key: status.get(key) for key in ("phase", "reason", "message")},
        "admitted": "startTime" in status,
        "conditions": {each["type"]: each["status"] for each in status.get("conditions", [])},
        "containers": {each["name"]: _container_status(each) for each in containers},
    }


def _container_status(status):
    ((state, details),) = status["state"].items()
    said = {key: details.get(key) or None for key in ("reason", "message", "exitCode")}
    return {key: status[key] for key in ("ready", "started", "restartCount")} | {state: said}


def calls_of(bench):
    """With counts in place of ids, which are partly left to chance."""
    return [call | {"ids": len(call["ids"])} for call in bench.calls()]


def rejection(bench, name):
    pod = bench.wait(name, lambda status: status["phase"] == "Failed", "be rejected")
    about = {"fieldSelector": f"involvedObject.uid={pod['metadata']['uid']}"}
    (event,) = wait_for(lambda: bench.lab.api.items("/api/v1/events", **about), "its event")
    return status_of(pod) | {"event": [event[key] for key in ("type", "reason", "message")]}


def is_ready(status):
    conditions = {each["type"]: each["status"] for each in status.get("conditions", [])}
    return conditions.get("Ready") == "True"


SHAPES = {
    "two-apps": ([], [container("main", 2), container("second", 2)]),
    "larger-init": ([container("fetch", 4, "exit")], [container("main", 2)]),
    "smaller-init": ([container("fetch", 1, "exit")], [container("main", 4)]),
    "sidecar": ([container("logs", 1, sidecar=True)], [container("main", 1)]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_pod_is_admitted_and_started_alike(on_both, shape):
    def scene(bench):
        init, apps = SHAPES[shape]
        bench.send("a", init=init, containers=apps)
        return status_of(bench.wait("a", is_ready, "be ready")), calls_of(bench)

    _, calls = on_both(scene)

    assert [call["method"] for call in calls].count("PreStartContainer") == 2


@pytest.mark.parametrize("method", ["GetPreferredAllocation", "Allocate"])
def test_an_error_in_admission_is_reported_alike(on_both, method):
    def scene(bench):
        bench.tell(failing=method)
        bench.send("a", 2)
        return rejection(bench, "a")

    assert "not today" in on_both(scene)["message"]


@pytest.mark.parametrize("init", [[], [container("fetch", 2, "exit")]], ids=["app", "init"])
def test_an_error_in_pre_start_is_reported_alike(on_both, init):
    def scene(bench):
        bench.tell(failing="PreStartContainer")
        bench.send("a", 2, init=init)
        return status_of(bench.wait("a", lambda status: "not today" in str(status), "be told"))

    assert on_both(scene)["phase"] == "Pending"


def test_a_shortage_is_reported_alike(on_both):
    def scene(bench):
        bench.run("a", 2, init=[container("fetch", 4, "exit")])
        bench.send("b", 5)
        return rejection(bench, "b")

    assert "Requested: 5, Available: 4" in on_both(scene)["message"]


def test_a_pod_that_lands_while_the_plugin_is_away_fails_alike(on_both):
    def scene(bench):
        bench.tell(serving=[])
        bench.wait_allocatable(0)
        bench.send("a", 1)
        return rejection(bench, "a"), bench.lab.node(bench.name)["status"]["capacity"][RESOURCE]

    assert on_both(scene)[1] == "8"


@pytest.mark.report(24)
def test_the_end_of_an_old_stream_cuts_off_the_newer_plugin_on_both(on_both):
    def scene(bench):
        bench.tell(serving=["first", "second"])
        wait_for(lambda: bench.calls("ListAndWatch"), "the second stream", PATIENCE)
        bench.tell(serving=["second"])
        bench.wait_allocatable(0)
        bench.tell(unhealthy="0")
        hold_true(lambda: not bench.lab.allocatable(bench.name, RESOURCE), "no devices", 5)
        bench.send("a", 1)
        return rejection(bench, "a")

    assert "no healthy devices" in on_both(scene)["message"]
