"""What the tests of the manual's workloads share. A workload is known by its pods' first word."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from extender.lab import h100, wait_for
from tests.doubles.workloads import CLIQUE, create, submit

GPU = "nvidia.com/gpu"


def add_racks(lab, topology=None, **sizes):
    for rack, size in sizes.items():
        lab.add_nodes(size, topology or h100(GPU), prefix=rack, labels={CLIQUE: f"{rack}.1"})


def apply(lab, *workloads):
    """Side by side, since the API server holds each object of a new kind back for two seconds."""
    with ThreadPoolExecutor(len(workloads)) as pool:
        list(pool.map(partial(submit, partial(create, lab.api)), workloads))


def members(lab, workload):
    """Its pods that ask for GPUs, in the order of their names."""
    return [
        pod
        for pod in lab.pods()
        if pod["metadata"]["name"].startswith(f"{workload}-")
        and GPU in pod["spec"]["containers"][0]["resources"].get("limits", ())
    ]


def wait_placed(lab, workload, size):
    """The members' nodes."""

    def nodes():
        return [pod["spec"].get("nodeName") for pod in members(lab, workload)]

    def told():
        return {lab.scheduling_message(pod["metadata"]["name"]) for pod in members(lab, workload)}

    return wait_for(
        lambda: len(seen := nodes()) == size and all(seen) and seen,
        f"{size} pods of {workload} to be bound",
        explain=lambda: (nodes(), told()),
    )


def wait_racks(lab, workload, size):
    return [node.rpartition("-")[0] for node in wait_placed(lab, workload, size)]


def wait_held_back(lab, workload, size, reason):
    """Returns once every member has been refused for this reason, and checks that none is bound."""
    wait_for(lambda: len(members(lab, workload)) == size, f"{size} pods of {workload}")
    for pod in members(lab, workload):
        lab.wait_refused(pod["metadata"]["name"], reason)
    assert not any(pod["spec"].get("nodeName") for pod in members(lab, workload))
