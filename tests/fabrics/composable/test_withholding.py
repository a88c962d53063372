"""What is on offer right after each change, with no background loop having run."""

from datetime import UTC, datetime

import pytest

from extender.fabrics.composable.device_health import ORPHAN_TERM
from extender.fabrics.composable.objects import Growth
from extender.fabrics.composable.settings import ComposableSettings
from extender.lab import manifests
from extender.records.base import write_time
from tests.doubles import cohdi
from tests.fabrics.composable.world import START, World


@pytest.mark.parametrize(
    "fault", [cohdi.CRITICAL, cohdi.EMPTY, cohdi.UNKNOWN, cohdi.MISSING, cohdi.NOT_HEALTHY]
)
def test_a_faulty_gpu_is_withheld_until_the_fabric_calls_it_well(fault):
    world = World(["fixed", "a", "b"])
    world.resource("r1", "Online", "a", fault.format("a"))
    assert world.offered() == {"fixed", "b"}
    world.resource("r1", "Online", "a", cohdi.OUTAGE)
    world.resource("r2", "Online", "b", cohdi.OUTAGE)
    assert world.offered() == {"fixed", "b"}
    world.resource("r1", "Online", "a")
    assert world.offered() == {"fixed", "a", "b"}


@pytest.mark.parametrize(("strict", "offered"), [(False, {"a"}), (True, set())])
def test_a_warning_withholds_only_on_request(strict, offered):
    world = World(["a"], withhold_warning=strict)
    world.resource("r", "Online", "a", cohdi.WARNING.format("a"))
    assert world.offered() == offered


@pytest.mark.parametrize(
    ("state", "metadata"),
    [
        ("", {}),
        ("Attaching", {}),
        ("Detaching", {}),
        ("SomethingNew", {}),
        ("Online", {"deletionTimestamp": write_time(START)}),
        ("Online", {"annotations": {"cohdi.io/delete-device": "true"}}),
        ("Online", {"labels": {"cohdi.io/ready-to-detach-device-id": "a"}}),
    ],
)
def test_only_a_gpu_that_is_online_and_staying_is_offered(state, metadata):
    world = World(["fixed", "a"])
    world.resource("r", state, "a", **metadata)
    assert world.offered() == {"fixed"}


def test_a_device_with_another_id_is_found_by_its_uuid():
    world = World()
    devices = [{"id": "0", "uuid": "GPU-AB"}, {"id": "1", "uuid": "GPU-CD"}]
    world.report(topology=cohdi.pcie(["0", "1"]) | {"devices": devices})
    world.resource("r1", "Attaching", "GPU-ab")
    world.resource("r2", "Online", "GPU-cd")
    assert world.offered() == {"1"}


def test_a_gpu_that_turns_up_before_its_resource_waits_for_it():
    world = World()
    world.report("fixed", "a")
    assert world.offered() == {"fixed"}
    world.resource("r", "Attaching")
    assert world.offered() == {"fixed"}
    world.resource("r", "Online", "a")
    assert world.offered() == {"fixed", "a"}


def test_a_gpu_that_nothing_ever_claims_is_withheld_only_for_a_term():
    world = World()
    world.report("fixed", "a")
    world.now += 60
    world.marker.update_all()
    (restriction,) = world.ledger.node_infos["box"].restrictions
    assert restriction.deadline == START + ORPHAN_TERM


def test_a_fixed_gpu_that_drops_out_and_returns_is_offered_at_once():
    world = World()
    world.report()
    world.report("fixed")
    assert world.offered() == {"fixed"}


def test_a_fabric_that_gives_no_ids_has_its_gpus_offered_once_they_are_online():
    world = World()
    world.resource("r", "Attaching")
    world.report("fixed", "a")
    assert world.offered() == {"fixed"}
    world.resource("r", "Online")
    assert world.offered() == {"fixed", "a"}


def test_a_gpu_that_may_have_turned_up_during_our_absence_is_not_taken_for_a_fixed_one():
    world = World(["fixed", "a"])
    world.resource("r", "Attaching", created=START - 30)
    assert world.offered() == set()
    world.resource("r", "Attaching", "a", created=START - 30)
    assert world.offered() == {"fixed"}


def test_an_empty_pool_does_not_keep_the_fixed_gpus_from_serving():
    world = World()
    world.resource("r", "Attaching", error=cohdi.NO_GPU_LEFT, created=START - 30)
    assert world.offered() == {"fixed"}


def test_a_detached_gpu_is_withheld_for_as_long_as_the_plugin_lists_it():
    world = World(["fixed", "a"])
    world.resource("r", "Detaching", "a")
    world.resource("r", "Deleting")
    assert world.offered() == {"fixed"}
    world.inventory.resources.drop("r")
    assert world.offered() == {"fixed"}
    world.report("fixed")
    assert not world.ledger.node_infos["box"].restrictions


def test_a_reply_that_arrives_after_the_deletion_does_not_bring_a_resource_back():
    world = World()
    world.resource("r", "Detaching", "a")
    world.inventory.resources.drop("r")
    world.inventory.resources.put(world.objects["r"])
    assert not list(world.inventory.resources)


def test_a_late_reply_does_not_bring_back_the_label_that_lets_a_node_grow():
    world = World()
    labelled = world.objects["box"]
    world.extender.nodes.put(world.stored(manifests.node("box", cohdi.pcie(["fixed"]))))
    world.extender.nodes.put_reply(labelled)
    assert not world.hosts.growable


def test_each_gpu_is_kept_for_the_pod_from_the_instant_it_is_usable():
    world = World()
    train, other = world.pod("train", 2), world.pod("other", 1)
    deadline = datetime.fromtimestamp(START + 60, UTC)
    world.ask(1, Growth(uid="train", pod="default/train", deadline=deadline))
    assert (world.seat(train), world.seat(other)) == (None, None)
    world.resource("r", "Online", "a")
    world.report("fixed", "a")
    assert (world.seat(train), world.seat(other)) == ({"fixed", "a"}, None)
    assert world.seat(world.pod("urgent", 1, priority=5))

    world.now += 60
    world.marker.update_all()
    assert world.seat(other)


def test_growing_without_enabling_is_refused():
    with pytest.raises(ValueError, match=r"need composable\.enabled"):
        ComposableSettings(grow=True)
