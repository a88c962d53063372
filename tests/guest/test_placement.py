"""Containers get the sets that the extender assigned, whatever shape their pod has."""

from itertools import chain

import pytest

from extender.lab.manifests import STOCK_SCHEDULER
from tests.guest.hardware import on_both_backends
from tests.guest.machine import NODE, PATIENCE
from tests.guest.pods import container

pytestmark = pytest.mark.kubelet


def fill(node, *sizes):
    names = {f"pod-{place}": size for place, size in enumerate(sizes)}
    node.lab.create_pods(node.pod(name, size) for name, size in names.items())
    given = [device for name in names for device in node.verify(name)]
    assert sorted(given) == sorted(node.hardware.device_nodes)


@pytest.mark.report(25, 38, 39)
@on_both_backends()
def test_four_pods_at_once_get_the_four_pairs(node):
    """A Go kubelet serves Register and List to Python, and Python serves it everything else."""
    fill(node, 2, 2, 2, 2)

    assert "without the kubelet's list" not in node.plugin.log()
    assert not node.status().get("held")


@on_both_backends()
def test_pods_of_three_sizes_at_once_fill_the_board(node):
    fill(node, 1, 1, 2, 4)


@on_both_backends()
def test_one_pod_gets_the_whole_board(node):
    fill(node, 8)


@on_both_backends()
def test_a_waiting_pod_takes_over_the_board_from_two_that_leave(node):
    fill(node, 4, 4)
    node.create("whole", 8)
    node.lab.wait_refused("whole")

    node.remove("pod-0", "pod-1")

    assert len(node.verify("whole")) == 8


SHAPES = {
    "two-apps": ([], [container("main", 2), container("second", 2)]),
    "equal-init": ([container("fetch", 2, "exit")], [container("main", 2)]),
    "smaller-init": ([container("fetch", 1, "exit")], [container("main", 4)]),
    "sidecar": ([container("logs", 1, sidecar=True)], [container("main", 1)]),
    "init-for-two-apps": (
        [container("fetch", 4, "exit")],
        [container("main", 2), container("second", 2)],
    ),
}


@pytest.mark.parametrize(
    "shapes", [("two-apps", "equal-init", "sidecar"), ("smaller-init", "init-for-two-apps")]
)
@on_both_backends()
def test_the_containers_of_a_pod_divide_its_set(node, shapes):
    node.lab.create_pods(
        node.pod(name, init=SHAPES[name][0], containers=SHAPES[name][1]) for name in shapes
    )

    for name in shapes:
        devices, pod = node.verify(name), node.lab.pod(name)
        lasting = [each["name"] for each in chain(*SHAPES[name]) if each["args"] == ["serve"]]
        shares = [node.sightings(pod, each)[0].devices for each in lasting]
        assert sorted(device for share in shares for device in share) == sorted(devices)


@on_both_backends()
def test_a_pod_whose_init_container_needs_more_than_its_app_never_reaches_the_node(node):
    node.create("greedy", 2, init=[container("fetch", 4, "exit")])

    node.lab.wait_refused("greedy", "the init phase needs 4 GPUs")

    assert node.lab.node_of("greedy") is None


@on_both_backends()
def test_a_pod_that_names_its_node_gets_a_valid_set_that_later_pods_avoid(node):
    first = node.run("first", 1)

    direct = node.run("direct", 4, node=NODE, scheduler=STOCK_SCHEDULER)
    later = node.run("later", 2)

    assert len(first | direct | later) == 7
    node.lab.wait_event("direct", "DevicesChosen")


@on_both_backends()
def test_a_pod_that_names_its_node_is_refused_a_size_that_no_set_has(node):
    pod = node.create("odd", 3, node=NODE, scheduler=STOCK_SCHEDULER)

    status = node.lab.wait_phase("odd", "Failed", PATIENCE)["status"]

    assert status["reason"] == "UnexpectedAdmissionError"
    assert "FailedPrecondition" in status["message"]
    assert not node.testimony.of(pod)
    assert len(node.run("next", 8)) == 8
