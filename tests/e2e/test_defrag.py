import json
import subprocess
import sys

import pytest

from extender.lab import wait_for
from tests.e2e.room import (
    HIGH,
    LOW,
    add_budget,
    add_replica_set,
    holds,
    mark_ready,
    pods_of,
    seat,
    terminating,
)
from tests.e2e.verbs import metric

MOVABLE = {"fabricfit.io/movable": "true"}


def command(lab, *flags, via=None):
    kubeconfig = lab.write_kubeconfig(lab.credentials.defrag(), via)
    return [sys.executable, "-m", "extender", "defrag", *flags, f"--kubeconfig={kubeconfig}"]


def defrag(lab, *flags, via=None):
    return subprocess.run(
        command(lab, *flags, via=via), capture_output=True, text=True, timeout=120
    )


def plan(lab, *flags, via=None):
    result = defrag(lab, "--output", "json", *flags, via=via)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def replica(lab, app, node, devices, **options):
    """Call this before the scheduler starts, or that would choose the place."""
    [name] = add_replica_set(lab, app, len(devices), annotations=MOVABLE, **options)
    lab.bind(name, node, devices)
    return name


def one_move_to_make(lab):
    lab.start_controllers("replicaset")
    lab.add_node("source")
    lab.add_node("landing")
    seat(lab, "fixed", "landing", "0123")
    replica(lab, "web", "source", "0")


@pytest.mark.report(40)
def test_scattered_gpus_are_gathered_for_the_pod_that_waits_and_only_with_apply(lab):
    lab.start_controllers("replicaset")
    for node in "abc":
        lab.add_node(node)
        seat(lab, f"{node}-quad", node, "0123")
    seat(lab, "b-pair", "b", "45")
    seat(lab, "c-pair", "c", "45", annotations=MOVABLE)
    seat(lab, "c-single", "c", "6")
    movers = {replica(lab, "pair", "a", "45"), replica(lab, "single", "a", "6")}
    extender, _ = lab.start_fabricfit()
    lab.create_pod("large", 4)
    lab.wait_refused("large")

    shown = defrag(lab).stdout
    assert "Free GPUs: 4. Free sets of 4: none." in shown
    assert "Free a (4,5,6,7) for default/large" in shown
    assert "4 free" not in shown.split("a, after")[0] and "4 free" in shown.split("a, after")[1]
    assert "default/c-pair: marked movable, but no controller" in shown
    assert not terminating(lab) and not any(holds(lab, node) for node in "abc")

    assert plan(lab, "--apply")["moves"] == 2
    assert terminating(lab) == movers
    for app, place in (("pair", ("b", ["6", "7"])), ("single", ("c", ["7"]))):
        [name] = wait_for(lambda app=app: pods_of(lab, app), "a replacement")
        record = lab.wait_assignment(name)
        assert (record["node"], record["devices"]) == place
    assert plan(lab, "--apply")["moves"] == 0
    for name in movers:
        lab.wait_event(name, "of a for default/large")
        lab.force_delete(name)
    assert lab.wait_assignment("large")["devices"] == HIGH
    wait_for(lambda: not any(holds(lab, node) for node in "abc"), "the holds to end")
    assert metric(extender, 'fabricfit_evictions_total{why="defrag"}') == 2


def test_a_pod_that_was_moved_stays_put_and_the_hourly_limit_counts_earlier_runs(lab):
    lab.start_controllers("replicaset")
    lab.add_node("a")
    replica(lab, "web", "a", "0", terminationGracePeriodSeconds=0)
    seat(lab, "fixed", "a", "4")
    lab.start_fabricfit()
    assert plan(lab, "--size", "4", "--apply")["moves"] == 1
    [moved] = wait_for(lambda: pods_of(lab, "web"), "a replacement")
    assert lab.wait_assignment(moved)["devices"] == ["5"]
    assert ("any 4-GPU pod", "defrag", LOW) in holds(lab, "a")
    lab.create_pod("large", 4)
    lab.wait_bound("large")
    wait_for(lambda: not holds(lab, "a"), "the holds to end")
    for name in ("large", "fixed"):
        lab.force_delete(name)
    seat(lab, "fixed-again", "a", "0")

    assert "it was moved" in plan(lab, "--size", "4")["left_alone"][f"default/{moved}"]
    again = ("--size", "4", "--cooldown", "0s")
    assert "limit" in plan(lab, *again, "--max-moves", "1")["unmet"][0]["reason"]
    assert plan(lab, *again, "--max-moves", "2")["moves"] == 1


def test_pods_move_only_within_their_budget_and_to_nodes_that_can_take_them(lab):
    lab.start_controllers("replicaset", "disruption")
    lab.add_node("source", labels={"pool": "x"})
    lab.add_node("other-pool")
    lab.add_node("no-cpu", labels={"pool": "x"}, allocatable={"cpu": 1})
    lab.add_node("tainted", labels={"pool": "x"}, taints=[{"key": "k", "effect": "NoSchedule"}])
    lab.add_node("fine", labels={"pool": "x"})
    for node in ("other-pool", "no-cpu", "tainted"):
        seat(lab, node, node, "0123")
        seat(lab, f"{node}-pair", node, "45")
    seat(lab, "fine", "fine", "0123")
    options = {"annotations": MOVABLE, "nodeSelector": {"pool": "x"}, "limits": {"cpu": 2}}
    for chip, name in enumerate(add_replica_set(lab, "web", 1, replicas=2, **options)):
        lab.bind(name, "source", str(chip))
        mark_ready(lab, name)
    add_budget(lab, "web", keep=1, allowed=1)
    assert "budget" in plan(lab, "--size", "8", "--apply")["unmet"][0]["reason"]
    assert not terminating(lab)

    add_budget(lab, "web", keep=0, allowed=2)
    [freed] = plan(lab, "--size", "8")["sets"]
    assert [move["to"]["node"] for move in freed["moves"]] == ["fine", "fine"]


@pytest.mark.parametrize(
    ("meanwhile", "complaint"),
    [
        (lambda lab: seat(lab, "intruder", "source", "7"), "taken meanwhile"),
        (lambda lab: lab.delete_node("landing"), "no node named 'landing'"),
    ],
    ids=["a pod comes", "a node goes"],
)
def test_a_plan_that_is_overtaken_evicts_nobody_and_leaves_no_hold(lab, meanwhile, complaint):
    one_move_to_make(lab)
    proxy = lab.proxy()
    slow = proxy.hold("PATCH", "/nodes/source")
    applying = command(lab, "--size", "8", "--apply", via=proxy)
    with subprocess.Popen(applying, stdout=subprocess.PIPE, text=True) as run:
        slow.wait_caught()
        meanwhile(lab)
        slow.lift()
        assert complaint in " ".join(run.communicate()[0].split())
    assert run.returncode == 1
    nodes = [node["metadata"]["name"] for node in lab.api.items("/api/v1/nodes")]
    assert not terminating(lab) and not any(holds(lab, node) for node in nodes)


def test_a_write_that_fails_before_any_eviction_leaves_no_landing_held(lab):
    one_move_to_make(lab)
    proxy = lab.proxy()
    proxy.refuse("PATCH", "/nodes/source", 500)
    assert "stopped after 0 of 1" in defrag(lab, "--size", "8", "--apply", via=proxy).stdout
    assert not terminating(lab) and not holds(lab, "landing")


def test_a_strangers_absurd_request_does_not_stop_the_plan(lab):
    one_move_to_make(lab)
    lab.create_pod("absurd", limits={"cpu": "1e300"})
    assert plan(lab, "--size", "8")["moves"] == 1


def volume_in(lab, zone, namespace="default"):
    """A volume for the claim "data" that only this zone can reach. Gives the pod's `volumes`."""
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/data"},
        "claimRef": {"namespace": namespace, "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    kind = {"apiVersion": "v1", "kind": "PersistentVolume"}
    lab.api.create(kind | {"metadata": {"name": f"{namespace}-data"}, "spec": spec})
    return [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


def test_a_pod_moves_only_to_where_its_volume_can_be_reached(lab):
    lab.start_controllers("replicaset")
    lab.add_node("source", labels={"zone": "east"})
    for zone in ("east", "west"):
        lab.add_node(zone, labels={"zone": zone})
        seat(lab, zone, zone, "0123")
    seat(lab, "tighter", "west", "45")
    name = replica(lab, "db", "source", "0", volumes=volume_in(lab, "east"))

    [freed] = plan(lab, "--size", "8")["sets"]
    assert [move["to"]["node"] for move in freed["moves"]] == ["east"]

    proxy = lab.proxy()
    proxy.refuse("GET", "/persistentvolumes", 403)
    blind = plan(lab, "--size", "8", via=proxy)
    assert "allow defrag to list persistentvolumes" in blind["left_alone"][f"default/{name}"]


def test_claims_of_one_name_in_two_namespaces_are_not_taken_for_one_volume(lab):
    lab.add_node("east", labels={"zone": "east"})
    lab.add_namespace("team")
    lab.create_pod("first", 8, priority=5, volumes=volume_in(lab, "nowhere"))
    lab.create_pod(
        "second", 8, priority=5, namespace="team", volumes=volume_in(lab, "east", "team")
    )

    assert [(each["for"], each["node"]) for each in plan(lab)["sets"]] == [("team/second", "east")]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [(["--size", "3"], "--size may be 1, 2, 4, 8"), (["--cooldown", "soon"], "write it like 90s")],
)
def test_a_bad_flag_is_answered_with_its_remedy(lab, flags, remedy):
    lab.add_node("a")
    result = defrag(lab, *flags)
    assert result.returncode == 1 and remedy in result.stderr
