import json

import pytest

from extender.core.holds import Restriction
from extender.core.selector import Selector
from extender.records.holds import read_holds_and_restrictions, write_holds_and_restrictions
from extender.records.nodes import read_node
from tests.doubles.holds import make_hold

TOPOLOGY, STATUS = "fabricfit.io/topology", "fabricfit.io/status"
PAIR = {
    "version": 1,
    "resource": "nvidia.com/gpu",
    "devices": [{"id": "0", "module": 0, "pci": "00000000:3B:00.0"}, {"id": "1"}],
    "partitions": [{"id": 0, "devices": ["0", "1"]}],
}


def node(annotations, **options):
    texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in annotations.items()}
    return read_node({"metadata": {"name": "a", "annotations": texts}}, **options)


@pytest.mark.parametrize(
    "topology",
    [
        PAIR | {"later": {"key": 1}},
        PAIR | {"meshes": None},
        PAIR | {"devices": [{"id": 0}, {"id": 1}], "partitions": [{"id": "0", "devices": [0, 1]}]},
        PAIR | {"partitions": None, "meshes": [{"cells": [["0"], ["1"]], "sizes": [2]}]},
        "\ufeff" + json.dumps(PAIR, indent="\t").replace("\n", "\r\n"),
    ],
)
def test_a_topology_is_read_however_it_was_written(topology):
    found = node({TOPOLOGY: topology})
    assert found.fault is None
    assert found.layout.ids(found.offered_board().best(0, 2)) == ("0", "1")


@pytest.mark.parametrize(
    ("key", "record", "complaint"),
    [
        (TOPOLOGY, "{", "is not JSON"),
        (TOPOLOGY, "", "is not JSON"),
        (TOPOLOGY, [], "is not a JSON object"),
        (TOPOLOGY, PAIR | {"version": 2}, "has version 2, but this fabricfit reads version 1"),
        (TOPOLOGY, {"resource": "x", "devices": []}, "has no version"),
        (TOPOLOGY, PAIR | {"devices": [{"id": "0"}]}, "names device '1', which is not in"),
        (TOPOLOGY, PAIR | {"devices": [{"id": "0"}] * 2}, "lists device '0' more than once"),
        (TOPOLOGY, PAIR | {"partitions": [{"id": 1, "devices": []}]}, "partitions.0.devices"),
        (TOPOLOGY, PAIR | {"meshes": [{"cells": [["0"], ["0"]], "sizes": [1]}]}, "more than once"),
        (TOPOLOGY, PAIR | {"devices": [{"id": str(n)} for n in range(65)]}, "at most 64"),
        (STATUS, {"version": 2}, "has version 2"),
        (STATUS, {"version": 1, "withheld": ["0"]}, "withheld"),
        ("fabricfit.io/hold", {"version": 1, "holds": [{}]}, "holds.0.devices"),
        ("fabricfit.io/withhold", "module:9", "matches no device"),
    ],
)
def test_a_bad_record_puts_its_node_at_fault_and_says_why(key, record, complaint):
    fault = node({TOPOLOGY: PAIR, key: record}).fault
    assert fault.startswith(key)
    assert complaint in fault


def test_a_missing_topology_matters_only_on_a_managed_node():
    assert "run the fabricfit plugin" in node({}).fault
    unmanaged = node({TOPOLOGY: "{"}, managed=Selector.parse("canary"))
    assert (unmanaged.managed, unmanaged.fault) == (False, None)


def test_the_plugins_and_the_operators_withholding_add_up():
    status = {"version": 1, "withheld": {"1": "Xid 79"}}
    found = node({TOPOLOGY: PAIR, STATUS: status, "fabricfit.io/withhold": "3b:00.0=fan"})
    assert found.withheld == {"0": "fan", "1": "Xid 79"}


def test_holds_and_restrictions_come_back_as_they_were_stored_and_none_leave_no_annotation():
    marks = (
        make_hold("u", "0", deadline=100, priority=0),
        make_hold("staged:gang:ns/g", "1", deadline=100, since=5, gang="ns/g", backfill_until=50),
        make_hold("owner:u", "2", deadline=100, why="from a later release"),
        Restriction(source="composable", withheld=(("1", "attaching"),), deadline=200),
    )
    assert read_holds_and_restrictions(write_holds_and_restrictions(marks)) == marks
    assert set(write_holds_and_restrictions([]).values()) == {None}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("", True),
        ("pool=gpu, zone in (a, b), !spot", True),
        ("pool==gpu,zone notin (a)", False),
        ("pool!=gpu", False),
        ("absent!=x,pool", True),
    ],
)
def test_selectors_are_read_as_kubectl_reads_them(selector, matches):
    assert Selector.parse(selector).matches({"pool": "gpu", "zone": "a"}) == matches


def test_a_mistyped_selector_is_refused():
    with pytest.raises(ValueError, match="write key=value"):
        Selector.parse("pool: gpu")
