import pytest
from prometheus_client import CollectorRegistry, generate_latest

from extender.core.holds import Restriction
from extender.lab import h100
from extender.web.gauges import FleetCollector
from tests.doubles.pictured import NOW, World, busy_day

PGPU = {"resource": "nvidia.com/pgpu"}


def registry_of(world):
    registry = CollectorRegistry()
    registry.register(FleetCollector(world.ledger, lambda: NOW))
    return registry


@pytest.mark.report(34)
def test_demand_that_the_autoscaler_cannot_see_is_exported_until_it_fits():
    world = World()
    world.node("a")
    for device in "0246":
        world.running(f"p{device}", "a", device)
    world.pod("big", 4)
    world.pod("odd", 3)
    value = registry_of(world).get_sample_value
    assert value("fabricfit_gpus", {**PGPU, "state": "free"}) == 4
    assert value("fabricfit_free_sets", {**PGPU, "size": "4"}) == 0
    assert value("fabricfit_unplaceable_pods", {**PGPU, "size": "4"}) == 1
    assert value("fabricfit_unplaceable_gpus", PGPU) == value("fabricfit_stranded_gpus", PGPU) == 4
    world.node("b")
    assert value("fabricfit_unplaceable_gpus", PGPU) == value("fabricfit_stranded_gpus", PGPU) == 0


def test_holds_changes_gangs_and_domains_are_counted():
    value = registry_of(busy_day(12)).get_sample_value
    assert value("fabricfit_holds", {"why": "preemption"}) == 1
    assert value("fabricfit_held_gpus", {"why": "preemption"}) == 4
    assert value("fabricfit_holds", {"why": "gang"}) == 0
    assert value("fabricfit_withheld_gpus", PGPU) == 1
    assert value("fabricfit_restrictions", {"source": "nvlink"}) == 1
    assert value("fabricfit_closed_nodes", {"cause": "blocked"}) == 1
    assert value("fabricfit_nodes", {"state": "open"}) == 11
    assert value("fabricfit_waiting_gangs") == 1
    assert value("fabricfit_domains", {"state": "partial"}) == 2
    assert value("fabricfit_longest_wait_seconds") == 1260


def test_gpus_are_counted_by_namespace_and_the_smallest_users_share_a_series():
    world = World()
    for number in range(60):
        world.node(f"n{number}")
        devices = "0123" if number >= 10 else "0"
        world.running(f"p{number}", f"n{number}", devices, namespace=f"team-{number}")
    world.running("second", "n59", "45", namespace="team-59")
    world.pod("waits", 8, namespace="team-59")

    def by_namespace():
        families = {family.name: family for family in registry_of(world).collect()}
        return {
            s.labels["namespace"]: s.value for s in families["fabricfit_namespace_gpus"].samples
        }

    found = by_namespace()
    assert (len(found), found["team-59"], found["team-10"], found["_other"]) == (51, 6, 4, 10)
    used = registry_of(world).get_sample_value("fabricfit_gpus", {**PGPU, "state": "used"})
    assert sum(found.values()) == used
    world.ledger.forget_pod("uid-p10", NOW)
    assert "team-10" not in by_namespace()


def test_nothing_that_users_can_type_makes_the_series_grow_without_bound():
    def series(count):
        world = World()
        for number in range(count):
            name = f"secret-{number}"
            world.node(name, h100(f"example.com/r{number}"), domain=name)
            world.hold(name, "0", name, why=f"why-{number}")
            world.ledger.add_restriction(name, Restriction(source=f"source-{number}"))
            world.ledger.add_restriction(name, Restriction(source=f"gang:{name}"))
            world.pod(name, 65 + number)
        text = generate_latest(registry_of(world)).decode()
        assert "secret" not in text
        return [line.split()[0] for line in text.splitlines() if line.startswith("fabricfit_")]

    assert len(series(20)) == len(series(80)) == len(set(series(80)))
