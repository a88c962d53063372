from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from extender.core import allocate
from extender.core.allocation import Stage
from extender.core.board import bits
from extender.core.demand import Demand
from extender.core.feasible import NodeIndex
from extender.core.holds import Restriction
from extender.core.layout import Device, Layout
from extender.core.ledger import Ledger
from extender.core.node import Node
from extender.core.pod import Pod, Workload
from extender.core.refusal import UNKNOWN_NODE
from extender.records.boards import board_topology
from tests.core.strategies import boards, every_valid_set
from tests.doubles.holds import make_hold

GPU = "nvidia.com/pgpu"
H100 = board_topology("hgx-h100", [1, 3, 2, 4, 5, 7, 6, 8]).to_layout()  # Pairs: 01 23 45 67.


def pod(uid, size, **fields):
    return Pod(
        uid=uid,
        namespace="ns",
        name=uid,
        demand=Demand(GPU, size, ()),
        workload=Workload(size),
        **fields,
    )


def running(uid, devices, **fields):
    return pod(uid, len(devices), node="a", devices=tuple(devices), **fields)


def ledger_with(*pods, **node):
    ledger = Ledger()
    ledger.observe_node(Node(name="a", layout=H100, **node))
    for each in pods:
        ledger.observe_pod(each, 0)
    return ledger


def seat(ledger, size, **fields):
    found = allocate.find_placement(ledger, pod("new", size, **fields), None, 0)
    return found and "".join(found.devices)


def why_not(ledger, size):
    assert seat(ledger, size) is None
    return allocate.refusal(ledger, pod("new", size), "a")


@pytest.mark.parametrize(
    ("used", "node", "size", "text", "eviction_may_help"),
    [
        ("", {}, 3, "no 3-GPU partition; sizes are 1, 2, 4, 8", False),
        ("0246", {}, 4, "4 GPUs free, but not as one partition", True),
        ("0123456", {}, 2, "only 1 GPU free", True),
        ("", {"withheld": {"0": "hot"}}, 8, "the partition has a withheld chip", False),
        ("4", {"withheld": {"0": "hot"}}, 4, "the partition has a withheld chip", True),
        ("", {"unavailable": {0: "no link"}}, 8, "is unavailable or not active", False),
        ("", {"active_only": True, "active": frozenset([3])}, 1, "not active", False),
        ("", {"blocked": "restarting"}, 1, "takes no new GPU pods: restarting", False),
    ],
)
def test_a_refusal_names_what_is_in_the_way(used, node, size, text, eviction_may_help):
    refusal = why_not(ledger_with(*(running(each, each) for each in used), **node), size)
    assert text in refusal.text
    assert refusal.eviction_may_help == eviction_may_help


def test_a_remembered_refusal_follows_its_node_and_names_only_those_on_offer():
    def reasons(*offered):
        refused = allocate.refusals(ledger, pod("new", 8), set(offered))
        return {reason.text: names for reason, names in refused.items()}

    ledger = ledger_with(running("first", "0"))
    assert reasons("a", "b") == {"only 7 GPUs free": {"a"}, UNKNOWN_NODE.text: {"b"}}
    ledger.observe_pod(running("second", "1"), 0)
    ledger.observe_node(Node(name="b", layout=H100, withheld={"0": "hot"}))
    assert reasons("a") == {"only 6 GPUs free": {"a"}}
    assert reasons("b") == {"the partition has a withheld chip": {"b"}}
    ledger.forget_node("a")
    assert reasons("a") == {UNKNOWN_NODE.text: {"a"}}


def test_the_devices_of_an_unavailable_partition_serve_in_other_sets():
    assert seat(ledger_with(unavailable={1: "no link", 2: "no link"}), 8) == "01234567"


@pytest.mark.report(10, 18)
def test_a_terminating_pod_holds_its_set_and_a_finished_one_does_not():
    ledger = ledger_with(running("a", "01234567", terminating=True))
    assert seat(ledger, 1) is None
    ledger.observe_pod(running("a", "01234567", finished=True), 1)
    assert seat(ledger, 8)


def test_a_late_reply_neither_revives_a_pod_nor_unbinds_it():
    ledger = ledger_with(
        running("a", "0123", resource_version=5), running("b", "4567", finished=True)
    )
    ledger.observe_pod(pod("a", 4, resource_version=4), 0)
    ledger.observe_pod(running("b", "4567"), 0)
    assert (seat(ledger, 4), seat(ledger, 8), ledger.pending) == ("4567", None, {})


@pytest.mark.report(17)
@pytest.mark.parametrize("edited", [tuple("4567"), None])
def test_the_first_assignment_stands_whatever_is_edited_later(edited):
    ledger = ledger_with(running("a", "0123"), pod("a", 4, node="a", devices=edited))
    assert seat(ledger, 4) == "4567"


@pytest.mark.report(6, 19)
def test_the_kubelets_record_corrects_an_assignment_and_outlasts_its_pod():
    ledger = ledger_with(running("a", "0123"), reported_allocations={"a": tuple("4567")})
    assert seat(ledger, 4) == "0123"
    ledger.forget_pod("a", 1)
    assert seat(ledger, 8) is None


@pytest.mark.report(35)
@pytest.mark.parametrize("devices", [None, ("8", "9")])
def test_a_pod_whose_devices_are_unknown_blocks_its_node_until_they_are_reported(devices):
    ledger = ledger_with(pod("a", 2, node="a", devices=devices))
    assert "no assignment" in why_not(ledger, 1).text
    ledger.observe_node(Node(name="a", layout=H100, reported_allocations={"a": ("0", "1")}))
    assert seat(ledger, 2) == "23"


def test_a_pod_seen_before_its_node_is_counted():
    ledger = Ledger()
    ledger.observe_pod(running("a", "0123"), 0)
    ledger.observe_node(Node(name="a", layout=H100))
    assert seat(ledger, 4) == "4567"


def test_a_hold_keeps_out_all_but_its_pod_and_higher_priority():
    ledger = ledger_with(running("a", "0123"))
    hold = make_hold("big", "4567", deadline=9, priority=5)
    ledger.add_hold("a", hold)
    assert "held for another pod" in why_not(ledger, 1).text
    assert seat(ledger, 1, priority=5) is None
    assert seat(ledger, 1, priority=6) in "4567"
    assert allocate.find_placement(ledger, pod("big", 4), None, 0) == ("a", tuple("4567"))


def test_an_edit_made_while_an_earlier_one_was_being_stored_is_kept():
    ledger, restriction = ledger_with(), Restriction(source="x", blocked="busy")
    ledger.add_restriction("a", restriction)
    being_stored = dict(ledger.edits["a"])
    ledger.remove_restriction("a", restriction)
    ledger.observe_node(Node(name="a", layout=H100, holds_and_restrictions=(restriction,)))
    ledger.discard_edits("a", being_stored)
    assert seat(ledger, 8)


def test_feasible_nodes_stay_the_same_while_the_fleet_changes():
    node_index, few, many = NodeIndex(), {*"abcdefghi"}, {"b", *map(str, range(2000))}
    first, second = node_index.compact(few, 9), node_index.compact(many, 9)
    third = node_index.compact({*"rstuvwxyz"}, 9)
    assert (set(first), set(second), len(third)) == (few, many, 9)
    assert ["z" in first, "7" in first, "a" in second, "b" in second] == [False] * 3 + [True]


@pytest.mark.report(44)
def test_equal_feasible_nodes_are_one_object_whatever_came_between():
    node_index, pools = NodeIndex(), [{f"{pool}{n}" for n in range(20)} for pool in "ab"]
    *_, first, _, again = [node_index.compact(set(pool), 40) for pool in [*pools, *pools, pools[0]]]
    assert first is again


@pytest.mark.report(48)
def test_a_fresh_list_is_believed_although_its_versions_are_lower():
    ledger = ledger_with(running("a", "0123", resource_version=9000), resource_version=9000)
    restored = Node(name="a", layout=H100, withheld={"7": "fan"}, resource_version=120)
    ledger.observe_node(restored)
    assert seat(ledger, 4) == "4567"
    ledger.forget_node_versions()
    ledger.observe_node(restored)
    assert seat(ledger, 4) is None
    ledger.forget_pod_versions()
    ledger.observe_pod(pod("a", 4, resource_version=120), 0)
    assert seat(ledger, 4) == "0123"


def layout_of(board):
    def ids(mask):
        return [str(position) for position in bits(mask)]

    return Layout(
        GPU,
        [Device(str(position)) for position in range(board.width)],
        [(number, ids(mask)) for number, mask in enumerate(sorted(board.partitions))],
        [(map(ids, mesh.cells), mesh.sizes) for mesh in board.meshes],
    )


class Events(RuleBasedStateMachine):
    """Random boards and random orders of events, against a model that shares no logic.

    The watch is a queue that may lag by any amount, and replies to our own calls overtake it.
    """

    @initialize(tables=st.lists(boards(6), min_size=1, max_size=3))
    def start(self, tables):
        self.nodes = {str(n): Node(name=str(n), layout=layout_of(b)) for n, b in enumerate(tables)}
        self.stored, self.watch, self.versions = {}, [], 0
        self.restart()

    def write(self, new):
        self.versions += 1
        self.stored[new.uid] = replace(new, resource_version=self.versions)
        self.watch.append((new.uid, self.stored[new.uid]))

    def pick(self, data, pods):
        return data.draw(st.sampled_from(sorted(pods)))

    @rule()
    def restart(self):
        self.ledger, self.watch = Ledger(), []
        for each in self.stored.values():
            self.ledger.observe_pod(each, 0)
        for node in self.nodes.values():
            self.ledger.observe_node(node)

    @rule(size=st.integers(1, 4))
    def create_and_filter(self, size):
        new = pod(f"p{self.versions}", size)
        self.write(new)
        found = allocate.find_placement(self.ledger, new, set(self.nodes), 0)
        free = self.free_sets(size)
        assert found in free if found else not free
        if found:
            self.ledger.reserve(new, *found, 0)

    def free_sets(self, size):
        allocations = self.ledger.allocations.values()
        return {
            (name, devices)
            for name, node in self.nodes.items()
            for devices in map(node.layout.ids, every_valid_set(node.layout.board))
            if len(devices) == size and not set(devices) & set(node.withheld)
            if not any(c.node == name and set(c.devices) & set(devices) for c in allocations)
        }

    @precondition(lambda self: self.ledger.reservations)
    @rule(data=st.data(), fate=st.sampled_from(["expires", "lands", "lands unheard"]))
    def bind(self, data, fate):
        allocation = self.ledger.reservations[self.pick(data, self.ledger.reservations)]
        still_good = allocate.may_take(
            self.ledger, allocation.pod, allocate.Placement(allocation.node, allocation.devices), 0
        )
        if fate == "expires" or allocation.pod.uid not in self.stored or not still_good:
            return self.ledger.abandon(allocation)
        assert not set(allocation.devices) & set(self.nodes[allocation.node].withheld)
        self.write(replace(allocation.pod, node=allocation.node, devices=allocation.devices))
        return self.ledger.advance(allocation, Stage.BOUND if fate == "lands" else Stage.BINDING)

    @precondition(lambda self: self.stored)
    @rule(data=st.data(), how=st.sampled_from(["terminating", "finished", "gone"]))
    def end(self, data, how):
        old = self.stored[self.pick(data, self.stored)]
        if how == "gone":
            del self.stored[old.uid]
            self.watch.append((old.uid, None))
        elif old.node:
            self.write(replace(old, **{how: True}))

    @precondition(lambda self: self.watch)
    @rule()
    def deliver(self):
        uid, seen = self.watch.pop(0)
        if seen:
            self.ledger.observe_pod(seen, 0)
        else:
            self.ledger.forget_pod(uid, 0)

    @precondition(lambda self: self.stored.keys() & self.ledger.allocations.keys())
    @rule(data=st.data())
    def read_back(self, data):
        uid = self.pick(data, self.stored.keys() & self.ledger.allocations.keys())
        self.ledger.observe_pod(self.stored[uid], 0)

    @rule(data=st.data(), chips=st.sets(st.sampled_from("012345"), max_size=2))
    def withhold(self, data, chips):
        name = self.pick(data, self.nodes)
        self.nodes[name] = replace(self.nodes[name], withheld=dict.fromkeys(chips, "ill"))
        self.ledger.observe_node(self.nodes[name])

    @invariant()
    def no_device_is_shared(self):
        live = [each for each in self.stored.values() if each.node and not each.finished]
        taken = [(each.node, device) for each in live for device in each.devices]
        assert len(taken) == len(set(taken))

    @invariant()
    def nothing_leaks_once_the_watch_has_caught_up(self):
        if not self.watch:
            live = {uid for uid, each in self.stored.items() if each.node and not each.finished}
            assert self.ledger.allocations.keys() - self.ledger.reservations.keys() == live


TestRandomEventsNeverGiveAnInvalidSharedOrWithheldDevice = Events.TestCase
Events.TestCase.settings = settings(max_examples=150, stateful_step_count=40)
