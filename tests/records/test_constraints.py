from extender.lab.manifests import pod
from extender.records.constraints import read_constraints, read_requests
from extender.scheduler.room.budgets import PodDisruptionBudgets

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cpu(amount, **more):
    return {"resources": {"requests": {"cpu": amount}}, **more}


def footprint(**options):
    return read_constraints(pod("a", 1, metadata={"uid": "a"}, **options))


def apart_from(app, key="kubernetes.io/hostname"):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {"podAntiAffinity": {REQUIRED: [term]}}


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
    terms = footprint(nodeSelector={"pool": "x"}, affinity=affinity).terms

    def matches(name, **labels):
        return any(term.matches(name, labels) for term in terms)

    assert matches("any", pool="x", zone="east") and matches("special", pool="x")
    assert not matches("any", pool="x") and not matches("special", zone="east")


def test_anti_affinity_clashes_in_both_directions_and_is_checkable_only_per_node():
    loner, web = footprint(affinity=apart_from("web")), footprint(labels={"app": "web"})
    assert loner.clashes_with(web) and web.clashes_with(loner)
    assert not web.clashes_with(web)
    assert not loner.reaches_beyond_node
    assert footprint(affinity=apart_from("web", "zone")).reaches_beyond_node


def test_a_host_port_is_shared_only_between_protocols():
    def listening(**more):
        return footprint(containers=[{"ports": [{"hostPort": 53, **more}]}])

    assert listening().excludes(listening(protocol="TCP"))
    assert not listening().clashes_with(listening(protocol="UDP"))


def test_spreading_may_keep_two_pods_apart_but_need_not():
    rule = {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname", "maxSkew": 2}
    spread = footprint(topologySpreadConstraints=[rule | {"whenUnsatisfiable": "DoNotSchedule"}])
    assert spread.clashes_with(footprint()) and footprint().clashes_with(spread)
    assert not spread.excludes(footprint())


def test_a_request_too_large_to_read_fits_no_node():
    assert read_requests({"containers": [cpu("1e300")]})["cpu"] > 1000 * 2**63


def test_a_budget_covers_its_own_namespace_and_allows_nothing_until_it_is_recounted():
    def budget(name, spec, observed):
        status = {"disruptionsAllowed": 3, "observedGeneration": observed}
        metadata = {"namespace": "team", "name": name, "generation": 2}
        return {"metadata": metadata, "spec": spec, "status": status}

    everything = {"selector": {}}
    budgets = PodDisruptionBudgets(
        [budget("all", everything, 2), budget("edited", everything, 1), budget("none", {}, 2)]
    )
    assert budgets.covering("team", {}) == ("team/all", "team/edited")
    assert budgets.covering("other", {}) == ()
    assert budgets.allowance == {"team/all": 3, "team/edited": 0}
