"""The set-up of docs/kueue.md under the real kube-scheduler. A double admits the jobs."""

import pytest

from extender.lab import h100, is_valid_set, wait_for
from tests.doubles.kueue import KUEUE, admitted
from tests.doubles.workloads import manifests, with_annotations, workload
from tests.e2e.room import terminating
from tests.e2e.test_status import output
from tests.e2e.workloads import GPU, add_racks, apply, members, wait_placed, wait_racks


@pytest.fixture
def lab(lab):
    apply(lab, *([each] for each in manifests("kueue.md", "kind: ClusterQueue")))
    lab.start_controllers("job", "statefulset")
    return lab


def job(name="deadline", pods=4, gpus=8, urgent=True):
    (found,) = manifests("kueue.md", "kind: Job")
    found["metadata"]["name"] = name
    found["spec"] |= {"parallelism": pods, "completions": pods}
    spec = found["spec"]["template"]["spec"]
    spec["containers"][0]["resources"]["limits"][GPU] = gpus
    if not urgent:
        del spec["priorityClassName"]
    return found


def run_small_pod(lab, node, device):
    lab.create_pod(f"small-{node}-{device}", 1, resource=GPU, scheduler="nobody")
    lab.bind(f"small-{node}-{device}", node, [device], resource=GPU)


def finish_evictions(lab, count):
    wait_for(lambda: len(terminating(lab)) >= count, f"{count} evictions")
    victims = terminating(lab)
    for name in victims:
        lab.force_delete(name)
    return victims


@pytest.mark.report(58)
def test_an_urgent_gang_makes_room_among_the_pods_that_kueue_spared(lab):
    lab.add_nodes(5, h100(GPU))
    for node, devices in {"hgx-1": "01245", "hgx-2": "0", "hgx-3": "4", "hgx-4": "7"}.items():
        for device in devices:
            run_small_pod(lab, node, device)
    lab.start_fabricfit()

    apply(lab, admitted(job()))

    victims = finish_evictions(lab, 3)
    assert victims == {"small-hgx-2-0", "small-hgx-3-4", "small-hgx-4-7"}
    assert sorted(wait_placed(lab, "deadline", 4)) == ["hgx-2", "hgx-3", "hgx-4", "hgx-5"]
    assert not terminating(lab)


@pytest.mark.report(58)
def test_a_pod_that_kueue_pinned_makes_room_on_its_node_or_is_told_the_remedy(lab):
    lab.add_nodes(2, h100(GPU))
    for device in "04":
        run_small_pod(lab, "hgx-1", device)
    lab.start_fabricfit()

    apply(lab, admitted(job("patient", 1, 4, urgent=False), node="hgx-1"))
    (pod,) = wait_for(lambda: members(lab, "patient"), "the Job's pod")
    name, remedy = pod["metadata"]["name"], "remove topologyName from the ResourceFlavor"
    lab.wait_event(name, remedy)
    assert remedy in " ".join(output(lab, "explain", name).split())
    assert not terminating(lab)

    apply(lab, admitted(job("deadline", 1, 4), node="hgx-1"))
    assert len(finish_evictions(lab, 1)) == 1
    assert wait_placed(lab, "deadline", 1) == ["hgx-1"]
    (pod,) = members(lab, "deadline")
    assert is_valid_set(h100(), lab.assignment(pod["metadata"]["name"])["devices"])


@pytest.mark.report(60)
def test_the_independent_servers_of_a_stateful_set_are_not_forced_into_one_rack(lab):
    add_racks(lab, a=3, b=3)
    lab.start_fabricfit({"gangs": {"infer": ["kueue", "owner"]}})
    (servers,) = with_annotations(workload("shards"), {})
    servers["metadata"]["labels"] = {f"{KUEUE}/queue-name": "research"}
    apply(lab, admitted(servers))
    assert set(wait_racks(lab, "shards", 4)) == {"a", "b"}
