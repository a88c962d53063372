import pytest

from extender.core.constraints import Taint
from extender.lab.manifests import pod
from extender.records.budgets import read_budget
from extender.records.constraints import read_constraints

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cpu(amount, **more):
    return {"resources": {"requests": {"cpu": amount}}, **more}


def constraints(**options):
    return read_constraints(pod("a", 1, **options))


def read_requests(spec):
    return read_constraints({"spec": spec}).requests


def test_requests_are_those_of_the_hungriest_stage_plus_overhead():
    sidecar = cpu("1", restartPolicy="Always")
    spec = {"containers": [cpu("500m"), cpu("2")], "overhead": {"cpu": "250m"}}
    assert read_requests(spec | {"initContainers": [sidecar, cpu("1")]})["cpu"] == 3750
    assert read_requests(spec | {"initContainers": [sidecar, cpu("8")]})["cpu"] == 9250
    assert read_requests(spec | {"initContainers": [cpu("8"), sidecar]})["cpu"] == 8250


def test_a_node_must_match_the_selector_and_one_affinity_term():
    by_zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]}
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["special"]}]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [by_zone, by_name]}}}
    rules = constraints(nodeSelector={"pool": "x"}, affinity=affinity).node_rules

    def matches(name, **labels):
        return rules.mismatch(name, labels) is None

    assert matches("any", pool="x", zone="east") and matches("special", pool="x")
    assert not matches("any", pool="x") and not matches("special", zone="east")


def test_a_host_port_is_shared_only_between_protocols_and_addresses():
    def port(**more):
        return constraints(containers=[{"ports": [{"hostPort": 53, **more}]}]).ports[0]

    assert port().conflicts_with(port(protocol="TCP", hostIP="10.0.0.1"))
    assert not port().conflicts_with(port(protocol="UDP"))
    assert not port(hostIP="10.0.0.2").conflicts_with(port(hostIP="10.0.0.1"))


def test_pods_that_ask_alike_share_their_constraints():
    assert constraints(labels={"a": "1"}) is constraints(labels={"a": "2"})


def test_a_request_too_large_to_read_fits_no_node():
    assert read_requests({"containers": [cpu("1e300")]})["cpu"] > 1000 * 2**63


def budget(spec, observed=2, **status):
    metadata = {"namespace": "team", "name": "b", "generation": 2}
    status |= {"disruptionsAllowed": 3, "observedGeneration": observed}
    return read_budget({"metadata": metadata, "spec": spec, "status": status})


def test_a_budget_allows_nothing_until_it_is_recounted():
    assert (budget({}).allowed, budget({}, observed=1).allowed) == (3, 0)


def test_a_budget_with_no_selector_covers_nothing_and_an_empty_one_everything():
    assert budget({}).selector is None
    assert budget({"selector": {}}).selector.matches({})


@pytest.mark.parametrize(("reason", "counted"), [("Deferred", 8000), ("Infeasible", 2000)])
def test_a_pod_that_is_being_resized_counts_as_the_scheduler_counts_it(reason, counted):
    status = {
        "containerStatuses": [cpu("2", name="main", allocatedResources={"cpu": "1"})],
        "conditions": [{"type": "PodResizePending", "reason": reason}],
    }
    obj = {"spec": {"containers": [cpu("8", name="main")]}, "status": status}
    assert read_constraints(obj).requests["cpu"] == counted


@pytest.mark.parametrize(("operator", "tolerated"), [("Gt", True), ("Lt", False), ("Equal", False)])
def test_a_toleration_can_compare_numbers(operator, tolerated):
    rules = constraints(
        tolerations=[{"key": "sla", "operator": operator, "value": "99"}]
    ).node_rules
    assert rules.tolerates(Taint("sla", "950", "NoSchedule")) == tolerated
