"""Whatever a node or a pod is annotated with, the fleet is still placed on, drawn and counted."""

import json
import random
import re

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.core import allocate
from extender.core.ledger import Ledger
from extender.core.room.candidates import NodeView, Price, RunningPod, candidates_on
from extender.core.status.nodes import node_status
from extender.core.status.summary import Summary
from extender.core.status.supply import supplies
from extender.fabrics.composable.objects import Growth
from extender.lab import h100, is_valid_set, manifests
from extender.records.assignment import Assignment
from extender.records.base import BadRecord
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.records.logical_partition import LogicalPartition
from extender.records.moves import Moves
from extender.records.nodes import read_node
from extender.records.pods import read_pod
from extender.web.fleet_map import fleet_map
from tests.limits.caps import capped
from tests.limits.mutations import (
    each_value_replaced,
    fuzzing,
    spoilt_document,
    spoilt_text,
)

NOW = 1_800_000_000.0
SOON = "2027-06-01T00:00:00Z"
IDS = [str(number) for number in range(64)]
HOLD = {"devices": ["3"], "for": "a/b", "key": "gang:a/b", "why": "gang", "deadline": SOON}
RECORDS = {
    "topology": {
        "version": 1,
        "resource": "nvidia.com/pgpu",
        "devices": [
            {"id": "0", "module": 1, "pci": "0000:19:00.0", "numa": 0, "uuid": "GPU-a"},
            *({"id": device} for device in "1234"),
        ],
        "partitions": [{"id": 4, "devices": ["0"]}],
        "meshes": [{"cells": [["0", "1"], ["2"]], "sizes": [2, 3]}],
    },
    "status": {
        "version": 1,
        "withheld": {"2": "Xid 79"},
        "active": [4],
        "activeOnly": False,
        "unavailable": {"5": "a link is down"},
        "held": {"uid": ["1"]},
        "blocked": None,
    },
    "hold": {"version": 1, "holds": [HOLD | {"priority": 5}]},
    "restrictions": {
        "version": 1,
        "restrictions": [{"source": "s", "blocked": "", "withheld": {"2": "r"}, "deadline": SOON}],
    },
    "withhold": {"4": "fan"},
}
OTHER_RECORDS = {
    Assignment: {"uid": "u", "node": "n", "resource": "a/b", "devices": ["0"], "partition": 4},
    Moves: {"moves": [{"owner": "o", "at": SOON, "node": "n", "devices": ["0"]}]},
    Growth: {"uid": "u", "pod": "a/b", "deadline": SOON},
    LogicalPartition: {"name": "p", "gang": "a/b", "nodes": 2, "phase": "serving", "since": SOON}
    | {"instance": "i", "home": {"0": "q"}, "sent": SOON},
}
EXTREMES = ["9" * 25, 1e30, "0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "stranger"]


def node_with(**records):
    texts = {
        f"fabricfit.io/{key}": value
        if isinstance(value, str)
        else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        for key, value in records.items()
    }
    return read_node(manifests.node("odd", annotations=texts))


def pod_of(gpus, **options):
    return read_pod(manifests.pod("p", gpus, metadata={"uid": "p"}, **options))


def fleet_with(node):
    ledger = Ledger()
    ledger.observe_node(node)
    ledger.observe_node(read_node(manifests.node("sound", h100())))
    return ledger


def draw(ledger):
    summary = Summary().update(ledger)
    fleet_map(summary)
    pictures = [node_status(info, NOW) for info in ledger.node_infos.values()]
    orjson.dumps([pictures, supplies(summary, ledger, [])], option=orjson.OPT_NON_STR_KEYS)


def use(**records):
    """Does with a node what the extender does, and returns its fault."""
    node = node_with(**records)
    ledger = fleet_with(node)
    assert allocate.find_placement(ledger, pod_of(8), {"sound"}, NOW)
    if seat := allocate.find_placement(ledger, pod_of(1), {"odd"}, NOW):
        partition = node.partition_id(node.layout.mask(seat.devices))
        Assignment(uid="p", node="odd", resource="r", devices=["0"], partition=partition).dump()
    draw(ledger)
    stored = {
        key: text
        for key, text in write_holds_and_restrictions(node.holds_and_restrictions).items()
        if text
    }
    assert len(read_holds_and_restrictions(stored)) == len(node.holds_and_restrictions)
    for mark in node.holds_and_restrictions:
        ledger.remove_hold("odd", mark)
    return node.fault


def test_the_node_that_is_spoilt_below_is_sound():
    assert use(**RECORDS) is None


@pytest.mark.parametrize("key", RECORDS)
def test_an_extreme_in_any_field_closes_its_node_at_worst(key):
    for record in each_value_replaced(RECORDS[key], EXTREMES):
        fault = use(**RECORDS | {key: record})
        assert fault is None or fault.startswith("fabricfit.io/")


@pytest.mark.parametrize("key", RECORDS)
@fuzzing(60)
@given(data=st.data())
def test_a_spoilt_record_closes_its_node_at_worst(key, data):
    typed = ["4=fan, module:1;\n19:00.0"] if key == "withhold" else []
    record = data.draw(
        spoilt_document(RECORDS[key]) | spoilt_text(json.dumps(RECORDS[key]), *typed)
    )
    fault = use(**RECORDS | {key: record})
    assert fault is None or (fault.startswith("fabricfit.io/") and len(fault) < 1500)


@pytest.mark.parametrize("kind", OTHER_RECORDS)
def test_a_record_that_can_be_read_can_be_written_again(kind):
    sample = {"version": 1, **OTHER_RECORDS[kind]}
    assert kind.parse(json.dumps(sample))

    def check(document):
        try:
            record = kind.parse(json.dumps(document))
        except BadRecord:
            return
        assert kind.parse(record.dump()) == record

    for document in each_value_replaced(sample, EXTREMES):
        check(document)
    fuzzing(40)(given(spoilt_document(sample))(check))()


TYPED = {
    "fabricfit.io/expected-duration": "1h30m",
    "fabricfit.io/movable": "true",
    "fabricfit.io/gang": "train",
    "fabricfit.io/gang-size": "4",
    "fabricfit.io/own-partition": "true",
    "fabricfit.io/assignment": json.dumps({"version": 1, **OTHER_RECORDS[Assignment]}),
    "leaderworkerset.sigs.k8s.io/name": "set",
    "leaderworkerset.sigs.k8s.io/group-index": "0",
    "leaderworkerset.sigs.k8s.io/size": "2",
    "kueue.x-k8s.io/pod-group-name": "group",
    "kueue.x-k8s.io/pod-group-total-count": "2",
    "scheduling.x-k8s.io/pod-group": "group",
}


@fuzzing(100)
@given(
    st.fixed_dictionaries({}, optional={key: spoilt_text(text) for key, text in TYPED.items()}),
    st.sampled_from([None, "sound"]),
)
def test_no_annotation_hides_a_pods_demand(annotations, node):
    pod = pod_of(2, annotations=annotations, node=node)
    ledger = fleet_with(node_with(**RECORDS))
    ledger.observe_pod(pod, NOW)
    assert (pod.size, pod.devices) == (2, None)
    assert node or allocate.find_placement(ledger, pod, None, NOW)
    draw(ledger)


@pytest.mark.parametrize("amount", ["9E", "1e30", "1000001"])
def test_a_pod_that_asks_for_absurdly_many_is_told_so_and_the_fleet_is_still_drawn(amount):
    pod = pod_of(0, containers=[manifests.container(f"c{n}", amount) for n in range(500)])
    ledger = fleet_with(node_with(**RECORDS))
    ledger.observe_pod(pod, NOW)
    draw(ledger)
    assert "more than 1,000,000 devices" in pod.demand.problem


def topology(devices=IDS, **sets):
    listed = [{"id": device} for device in devices]
    return {"version": 1, "resource": "nvidia.com/pgpu", "devices": listed, **sets}


def tangle(partitions, sizes, meshes, widths):
    """64 devices, in partitions and uneven cells that cross at random."""
    chance = random.Random(0)

    def cells():
        left = chance.sample(IDS, len(IDS))
        while left:
            width = chance.choice(widths)
            yield left[:width]
            left = left[width:]

    return topology(
        partitions=[
            {"devices": chance.sample(IDS, chance.choice(sizes))} for _ in range(partitions)
        ],
        meshes=[{"cells": list(cells()), "sizes": list(range(1, 65))} for _ in range(meshes)],
    )


def place_and_clear(record):
    node = node_with(topology=record)
    ledger = fleet_with(node)
    for size in (4, 4, 2):
        pod = read_pod(manifests.pod("p", size, metadata={"uid": str(len(ledger.allocations))}))
        seat = allocate.find_placement(ledger, pod, {"odd"}, NOW)
        assert is_valid_set(record, seat.devices)
        ledger.reserve(pod, *seat, NOW)
    draw(ledger)
    running = [RunningPod(str(at), 1 << at, Price(at, 1)) for at in range(64)]
    view = NodeView(node.layout.board, 0, running)
    return len(min(candidates_on(view, 4, lambda _: True)).blockers)


@pytest.mark.parametrize(
    "shape",
    [
        (1024, [4], 32, [1, 2, 3]),
        (1024, [2, 4, 8, 24], 32, [1]),
        (1024, [2, 4, 8, 32], 0, []),
        (64, [1, 2, 4], 32, [2, 2, 2, 4]),
    ],
    ids=str,
)
def test_the_most_tangled_node_is_placed_on_drawn_and_cleared_within_the_caps(shape):
    assert capped(place_and_clear, tangle(*shape)) == 4


def spellings(count):
    """Different ways to write device 0's address."""
    return ",".join(
        "pci" + "".join(" \t"[number >> bit & 1] for bit in range(13)) + "19:0.0"
        for number in range(count)
    )


def holds(count):
    return {"version": 1, "holds": [HOLD | {"key": f"k:{n}"} for n in range(count)]}


def restrictions(count):
    return {"version": 1, "restrictions": [{"source": str(n)} for n in range(count)]}


def held(count):
    return {"version": 1, "held": {str(n): ["3"] for n in range(count)}}


WIDE = topology(["\u00e9" * 120 + str(number) for number in range(62)])
WIDE["devices"] += [{"id": "0", "pci": "0000:19:00.0"}, {"id": "3"}]
MESH = {"cells": [["0"]], "sizes": [1]}
PAST = {
    "devices": ({"topology": topology([*IDS, "64"])}, "devices: .* at most 64"),
    "partitions": ({"topology": topology(partitions=[{"devices": ["0"]}] * 1025)}, "at most 1024"),
    "meshes": ({"topology": topology(meshes=[MESH] * 33)}, "meshes: .* at most 32"),
    "cells": ({"topology": topology(meshes=[MESH | {"cells": [["0"]] * 65}])}, "at most 64"),
    "id": ({"topology": topology(["x" * 129])}, "at most 128 characters"),
    "uuid": ({"topology": WIDE | {"devices": [{"id": "0", "uuid": "x" * 129}]}}, "at most 128"),
    "size": ({"status": " " * (128 << 10) + "{}"}, "larger than 128 KiB"),
    "nesting": ({"status": "[" * 100_000}, "not JSON"),
    "held": ({"status": held(8000)}, "held: .* at most 256"),
    "active": ({"status": {"version": 1, "active": [1] * 40_000}}, "at most 1024"),
    "holds": ({"hold": holds(1200)}, "holds: .* at most 256"),
    "empty holds": ({"hold": {"version": 1, "holds": [{}] * 40_000}}, r"and 2 more\)"),
    "restrictions": ({"restrictions": restrictions(6000)}, "at most 256"),
    "withheld": ({"withhold": spellings(5000)}, "5000 different entries; the limit is 256"),
    "long entry": ({"withhold": "\ufdfa" * 130_000}, "matches no device"),
}


def fault_of(records):
    return use(**{"topology": WIDE} | records)


@pytest.mark.parametrize("limit", PAST)
def test_past_a_limit_one_node_is_closed_within_the_caps_and_says_why(limit):
    records, complaint = PAST[limit]
    assert re.search(complaint, capped(fault_of, records))


def test_a_node_with_every_list_at_its_limit_is_used_within_the_caps():
    full = {"status": held(256), "hold": holds(256), "restrictions": restrictions(256)}
    assert capped(fault_of, full | {"withhold": spellings(256)}) is None
