"""The filter verb, on an extender that is told of objects by hand and cannot reach an API."""

import pytest

from extender.core.allocation import Stage
from extender.core.refusal import Cause
from extender.lab import h100, manifests
from extender.lab.topologies import RESOURCE
from extender.records.pods import read_pod
from extender.scheduler.context import Context, TryAgain
from extender.scheduler.settings import SchedulerSettings
from extender.scheduler.verbs.bind import Binder, BindRequest
from extender.scheduler.verbs.filter import filter_nodes

EIGHT = "01234567"


def pod(name, gpus, **options):
    return manifests.pod(name, gpus, metadata={"uid": name}, **options)


def bound(name, node, devices, **status):
    record = {"version": 1, "uid": name, "node": node, "resource": RESOURCE, "devices": [*devices]}
    annotations = {manifests.ASSIGNMENT: record}
    return pod(name, len(devices), node=node, annotations=annotations) | {"status": status}


def node(name, **status):
    return manifests.node(
        name, h100(), annotations={"fabricfit.io/status": {"version": 1} | status}
    )


def knowing(*pods):
    """It has nodes a and b, whose pairs are 01, 23, 45 and 67."""
    extender = Context(None, SchedulerSettings(), lambda: 0.0)
    for name in "ab":
        extender.nodes.put(node(name))
    for each in pods:
        extender.pods.put(each)
    return extender


def seat(extender, obj, nodes="a"):
    """The node and devices that filter answers with, as "a:01", or else why it refuses node a."""
    verdict = filter_nodes(extender, lambda *_: None, read_pod(obj), set(nodes))
    if not verdict.passed:
        return next(reason.cause for reason, names in verdict.refused.items() if "a" in names)
    allocation = extender.ledger.allocations[obj["metadata"]["uid"]]
    assert list(verdict.passed) == [allocation.node]
    return f"{allocation.node}:{''.join(allocation.devices)}"


def bring_to(stage, extender, name, gpus):
    extender.pods.put(pod(name, gpus))
    devices = seat(extender, pod(name, gpus)).removeprefix("a:")
    if stage is Stage.BOUND:
        extender.pods.put(bound(name, "a", devices, phase="Pending"))
    else:
        extender.ledger.advance(extender.ledger.allocations[name], stage)


@pytest.mark.report(1)
@pytest.mark.parametrize("stage", Stage)
def test_a_pod_that_is_never_admitted_keeps_only_its_own_chips(stage):
    extender = knowing()
    bring_to(stage, extender, "stuck", 4)
    assert [seat(extender, pod(name, 2)) for name in ("next", "last")] == ["a:45", "a:67"]


@pytest.mark.report(2)
@pytest.mark.parametrize("stage", Stage)
def test_a_pod_deleted_before_admission_leaves_its_chips_to_its_replacement(stage):
    extender = knowing()
    bring_to(stage, extender, "first", 8)
    assert isinstance(seat(extender, pod("second", 8)), Cause)
    extender.pods.drop("first")
    assert seat(extender, pod("second", 8)) == f"a:{EIGHT}"


@pytest.mark.report(17)
@pytest.mark.parametrize("stale", [False, True])
def test_filter_leaves_a_bound_pod_where_it_is_though_a_better_set_is_free(stale):
    running = bound("running", "a", "45", phase="Running")
    extender = knowing(running, bound("other", "b", "01", phase="Running"))
    shown = pod("running", 2) if stale else running
    assert seat(extender, shown, "ab") == "a:45"
    with pytest.raises(TryAgain, match="already bound to a"):
        seat(extender, shown, "b")
    assert extender.ledger.allocations["running"].stage is Stage.BOUND


@pytest.mark.report(18, 22)
@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_frees_its_chips_once_however_often_it_is_heard_of(phase):
    extender = knowing(
        bound("job", "a", EIGHT, phase="Running"), bound("job", "a", EIGHT, phase=phase)
    )
    bring_to(Stage.BOUND, extender, "successor", 8)
    extender.pods.put(bound("job", "a", EIGHT, phase=phase))
    extender.pods.drop("job")
    assert isinstance(seat(extender, pod("intruder", 1)), Cause)
    extender.pods.drop("successor")
    assert seat(extender, pod("next", 8)) == f"a:{EIGHT}"


@pytest.mark.report(21)
def test_a_pod_that_a_reboot_fails_gives_up_its_chips_but_none_goes_before_the_plugin_is_back():
    extender = knowing(bound("old", "a", EIGHT, phase="Running"))
    extender.nodes.put(node("a", blocked="the plugin is starting"))
    extender.pods.put(bound("old", "a", EIGHT, phase="Failed", reason="UnexpectedAdmissionError"))
    assert seat(extender, pod("new", 8)) is Cause.BLOCKED
    extender.nodes.put(node("a"))
    assert seat(extender, pod("new", 8)) == f"a:{EIGHT}"


@pytest.mark.report(37)
def test_six_free_chips_with_one_busy_in_each_half_are_refused_to_a_pod_of_four():
    extender = knowing(bound("left", "a", "0"), bound("right", "a", "4"))
    assert seat(extender, pod("four", 4)) is Cause.FRAGMENTED
    assert "four" not in extender.ledger.allocations


@pytest.mark.report(49)
def test_a_pod_is_counted_although_an_observer_fails_on_it():
    extender = knowing()
    extender.pods.observers.append(lambda *_: {}["planted"])
    extender.pods.put(bound("running", "a", "01234567", phase="Running"))
    assert extender.ledger.node_infos["a"].used == 0xFF


@pytest.mark.report(49)
def test_nothing_is_kept_of_a_gangs_pods_once_they_are_deleted():
    extender, notes = knowing(), {"fabricfit.io/gang": "g", "fabricfit.io/gang-size": "1"}
    for phase in ("Running", "Succeeded"):
        extender.pods.put(pod("g0", 1, node="a", annotations=notes) | {"status": {"phase": phase}})
    assert extender.ledger.gangs.succeeded("default/g", set(), 2) == 1
    extender.pods.drop("g0")
    assert extender.ledger.gangs.succeeded("default/g", set(), 2) == 0
    assert not extender.pods.known()


def test_a_node_whose_plugin_is_away_is_closed_so_that_dra_cannot_serve_it():
    extender = knowing()
    extender.nodes.put(manifests.node("a", h100(), allocatable={RESOURCE: 0}))
    assert seat(extender, pod("new", 1)) is Cause.BLOCKED


async def test_bind_refuses_a_pod_that_the_scheduler_would_serve_through_dra():
    extender = knowing(pod("p", 1))
    mapping = {"requestMappings": [{"resourceName": RESOURCE}]}
    claimed = pod("p", 1) | {"status": {"extendedResourceClaimStatus": mapping}}
    claimed["metadata"]["resourceVersion"] = "2"
    assert seat(extender, claimed) == "a:0"
    with pytest.raises(TryAgain, match="through DRA"):
        await Binder(extender).bind(BindRequest("default", "p", "p", "a"))
    assert not extender.ledger.allocations


def test_a_refusal_earns_a_turn_only_if_it_says_something_new():
    waiting = pod("waiting", 8)
    extender = knowing(bound("x", "a", EIGHT), bound("y", "b", EIGHT), waiting)
    turns = []
    for nodes in ("a", "a", "ab"):
        extender.ledger.take_changed_groups()
        seat(extender, waiting, nodes)
        turns.append(len(extender.ledger.take_changed_groups()))
    assert turns == [1, 0, 1]
