"""What an earlier release left in a cluster and on a node's disk still means what it meant."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from extender.core import allocate
from extender.core.holds import gang_owner
from extender.core.ledger import Ledger
from extender.fabrics.composable.device_health import HEALTH
from extender.fabrics.composable.objects import Growth, Request
from extender.lab import manifests
from extender.plugin.backends.ascend.known_chips import load_known_chips
from extender.plugin.backends.fabric_manager.memory import Memory
from extender.plugin.ownership import StateFile
from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.records.assignment import Assignment
from extender.records.holds import Holds, Restrictions
from extender.records.logical_partition import LogicalPartition, Phase
from extender.records.moves import Moves
from extender.records.nodes import read_node
from extender.records.pods import read_pod
from extender.records.status import Status
from extender.records.topology import Topology
from extender.records.withheld_by import WithheldBy, read_attributions
from tests.compat.frozen import FOLDER, frozen, lost

STORED = frozen("annotations.yaml")
ADDED = frozen("annotations.yaml", "v0.2")
NOON = datetime(2026, 12, 25, 12, tzinfo=UTC)
YEAR_2100 = 4_102_444_800


def ledger_with(changes=()):
    ledger = Ledger()
    ledger.observe_node(read_node(manifests.node("a", annotations=STORED["node"] | dict(changes))))
    return ledger


def seat(ledger, gpus, **options):
    pod = read_pod(manifests.pod("p", gpus, **options))
    found = allocate.find_placement(ledger, pod, None, NOON.timestamp())
    return found and found.devices


def test_the_topology_has_the_same_devices_and_valid_sets():
    layout = ledger_with().node_infos["a"].layout
    first = layout.devices[0]
    assert layout.resource == "nvidia.com/pgpu"
    assert (first.id, first.module, first.pci, first.uuid) == ("0", 2, "0000:19:00.0", "GPU-5f0c")
    sets = {"0 1": True, "1": True, "4 5 8 9 10 11": True, "1 2": False, "4 5 6 7": False}
    assert {each: layout.board.is_valid(layout.mask(each.split())) for each in sets} == sets


def test_the_same_devices_are_out_of_reach_for_the_same_reasons():
    ledger = ledger_with()
    info = ledger.node_infos["a"]
    reasons = {"2": "fan", "3": "withheld by the operator", "4": "Xid 79", "5": "it is faulty"}
    assert info.withheld_reasons == reasons
    assert info.layout.ids(info.owners["uid-gone"]) == ("6", "7")
    assert [partition.id for partition in info.node.offered_partitions()] == [4, 8, None]
    assert [(each.source, each.deadline) for each in info.restrictions] == [(HEALTH, YEAR_2100)]
    assert seat(ledger, 2) == ("0", "1")


def test_a_hold_serves_its_holder_and_yields_only_to_a_higher_priority():
    ledger = ledger_with({"fabricfit.io/withhold": "0"})
    owner = {"ownerReferences": [{"uid": "uid-job", "controller": True}]}
    assert seat(ledger, 2, priority=100) is None
    assert seat(ledger, 2, priority=101) == seat(ledger, 2, metadata=owner) == ("8", "9")
    ((_, planned),) = ledger.holds_of(gang_owner("default/ring"))
    assert planned.staged
    assert (planned.owner, planned.deadline) == (gang_owner("default/ring"), YEAR_2100)


@pytest.mark.parametrize(("case", "why"), [("blocked", "is away"), ("resting", "it is resting")])
def test_a_closed_node_stays_closed(case, why):
    assert why in ledger_with(STORED[case]).node_infos["a"].closed.text


def test_only_active_partitions_are_offered_where_the_status_says_so():
    ledger = ledger_with(STORED["active only"])
    assert (seat(ledger, 1), seat(ledger, 2)) == (("0",), None)


@pytest.mark.parametrize("typed", STORED["withhold spellings"])
def test_each_spelling_withholds_the_same_chips(typed):
    withheld = ledger_with({"fabricfit.io/withhold": typed}).nodes["a"].withheld
    assert (withheld.keys(), withheld["2"]) == ({"2", "3", "4"}, "fan")


def test_a_pod_keeps_its_set_its_hints_and_its_gang():
    made = manifests.pod("p", 2, node="a", metadata={"uid": "uid-pod"}, annotations=STORED["pod"])
    pod = read_pod(made)
    assert (pod.devices, pod.workload.duration, pod.movable) == (("0", "1"), 5400, True)
    assert (pod.gang.key, pod.gang.size) == ("default/ring", 4)
    assert pod.gang.own_partition


def test_moves_and_changes_in_flight_are_remembered():
    (move,) = Moves.find(STORED["node"]).moves
    assert (move.owner, move.at, move.node, move.devices) == ("uid-job", NOON, "b", ("0",))

    moved = LogicalPartition.find(STORED["node"])
    assert (moved.name, moved.gang, moved.nodes) == ("ring-1", "default/ring", 2)
    assert (moved.instance, moved.home) == ("instance-7", {0: "shared", 1: "other"})
    assert (moved.phase, moved.since, moved.sent.second) == (Phase.RESTORING, NOON, 30)

    metadata = {"name": "r", "annotations": STORED["composability request"]}
    growth = Request.read({"metadata": metadata}).growth
    assert (growth.uid, growth.pod) == ("uid-pod", "default/train")
    assert growth.deadline.timestamp() == YEAR_2100


@pytest.mark.parametrize(
    "kind", [Topology, Status, Holds, Restrictions, Moves, LogicalPartition, Assignment, Growth]
)
def test_a_record_is_still_written_as_the_older_half_of_a_rolling_upgrade_reads_it(kind):
    text = (STORED["node"] | STORED["pod"] | STORED["composability request"])[kind.KEY]
    assert lost(json.loads(text), json.loads(kind.parse(text).dump())) == []


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(FOLDER / "state", tmp_path / "state")


async def test_the_plugin_knows_its_partitions_until_a_reboot(state):
    known = await StateFile(state, "boot-1").load()
    assert (known.active, known.owned) == ({4, 9}, {4, 12})
    assert not (await StateFile(state, "boot-2").load()).owned


def test_the_learned_module_map_is_kept(state):
    learned = Memory(state).learned
    assert (learned.boot, learned.product, learned.runtime) == ("boot-1", "XE9680", "kata")
    assert learned.modules() == {"0000:19:00.0": 2, "0000:3b:00.0": 4}
    assert [(gpu.id, gpu.model) for gpu in learned.gpus] == [("0", "2330"), (None, None)]
    assert learned.partitions == {4: (2, 4)}


def test_the_ascend_roster_is_kept(state):
    node_index = load_known_chips(state)
    known, dead = node_index.chips
    assert (node_index.family, known.physical, dead.physical, dead.slot) == ("910C", 3, 4, None)
    assert (known.slot.card, known.slot.chip, known.logic, known.pci) == (1, 1, 2, "0000:a3:00.0")


def ledger_of_0_2(*keys):
    notes = {f"fabricfit.io/{key}": ADDED["node"][f"fabricfit.io/{key}"] for key in keys}
    ledger = Ledger()
    ledger.observe_node(read_node(manifests.node("a", annotations=notes)))
    return ledger


def test_a_group_of_linked_devices_is_still_preferred():
    assert seat(ledger_of_0_2("topology"), 2) == ("2", "3")


def test_a_set_that_drains_for_a_gang_keeps_its_terms():
    ((_, hold),) = ledger_of_0_2("topology", "hold").holds_of(gang_owner("default/ring"))
    assert (hold.owner.name, hold.staged, hold.drains) == ("uid-member", True, True)
    assert (hold.since, hold.backfill_until) == (NOON.timestamp(), NOON.timestamp() + 3600)


def test_who_withheld_a_chip_is_remembered():
    node = ledger_of_0_2("topology", "withhold").nodes["a"]
    (who,) = read_attributions(ADDED["node"], node.withheld, node.layout.devices).values()
    assert (who.user, who.at) == ("ops", NOON)


def test_a_pod_keeps_the_shape_of_its_gang():
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    index = {"batch.kubernetes.io/job-completion-index": "3"}
    made = manifests.pod(
        "p", 2, annotations=ADDED["pod"], labels=index, metadata={"ownerReferences": [owner]}
    )
    gang = read_pod(made).gang
    assert (gang.problem, gang.domain, gang.segment, gang.segment_size) == (None, "preferred", 1, 2)


@pytest.mark.parametrize("kind", [Topology, Status, Holds, WithheldBy])
def test_a_record_is_still_written_with_the_keys_that_0_2_added(kind):
    text = ADDED["node"][kind.KEY]
    assert lost(json.loads(text), json.loads(kind.parse(text).dump())) == []


def test_the_chips_that_an_earlier_node_withheld_are_kept():
    checkpoint = WithholdCheckpoint(FOLDER.parent / "v0.2/state", "a")
    devices = ledger_of_0_2("topology").nodes["a"].layout.devices
    checkpoint.observe({"metadata": {"uid": "uid-new"}}, devices)
    assert checkpoint.inherited(devices) == {"1": "withheld by the operator", "3": "fan"}
