import pytest

from extender.lab import hold_true, wait_for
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
    wait_terminating,
)
from tests.e2e.verbs import Caller, metric

EVICTIONS = 'fabricfit_evictions_total{why="preemption"}'


def singles(lab, node, priorities, **options):
    for chip, priority in enumerate(priorities):
        seat(lab, f"{node}{chip}", node, str(chip), priority=priority, **options)


def revise(lab, caller, pod, violations=0, **candidates):
    """Calls the verb with these victims by node, and gives its own by name."""
    uids = {each["metadata"]["name"]: each["metadata"]["uid"] for each in lab.pods()}
    names = {uid: name for name, uid in uids.items()}
    proposed = {
        node: {"Pods": [{"UID": uids[name]} for name in victims], "NumPDBViolations": violations}
        for node, victims in candidates.items()
    }
    reply = caller.post("preempt", {"Pod": lab.pod(pod), "NodeNameToMetaVictims": proposed})
    return {
        node: [names[victim["UID"]] for victim in victims["Pods"]]
        for node, victims in reply["NodeNameToMetaVictims"].items()
    }


@pytest.mark.report(28, 30)
def test_one_victim_goes_when_only_the_shape_is_wrong_and_the_set_is_held_across_a_restart(lab):
    lab.add_node("a")
    seat(lab, "dear", "a", "0", priority=2)
    seat(lab, "cheap", "a", "4", priority=1)
    extender, _ = lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    wait_terminating(lab, ["cheap"])
    assert holds(lab, "a") == [("default/urgent", "preemption", HIGH)]
    lab.wait_event("cheap", "Preempted for default/urgent")
    lab.wait_event("urgent", "it preempts default/cheap")
    assert metric(extender, EVICTIONS) == 1

    extender.kill()
    extender.start()
    # The least damage would be done beside the victim.
    lab.create_pod("first", 1)
    lab.wait_bound("first")
    lab.create_pod("second", 1)
    assert lab.wait_assignment("second")["devices"][0] in LOW
    hold_true(lambda: terminating(lab) == {"cheap"}, "no second eviction")
    lab.force_delete("cheap")
    assert lab.wait_assignment("urgent")["devices"] == HIGH
    wait_for(lambda: not holds(lab, "a"), "the hold to end")


def test_nobody_is_evicted_for_a_pod_that_may_not_preempt_or_could_not_run_there(lab):
    lab.add_node("a", labels={"pool": "a"})
    lab.add_node("b", labels={"pool": "b"})
    for node, priority in (("a", 10), ("b", 50)):
        seat(lab, f"{node}0", node, "0", priority=priority)
        seat(lab, f"{node}4", node, "4", priority=priority, labels={"app": "cache"})
    lab.start_fabricfit()
    lab.create_pod("polite", 4, priority=99, preemptionPolicy="Never")
    lab.create_pod("peer", 4, priority=10)
    lab.create_pod("picky", 4, priority=20, nodeSelector={"pool": "b"})
    for name in ("polite", "peer", "picky"):
        lab.wait_refused(name, "not as one partition")
    hold_true(lambda: not terminating(lab), "no eviction")

    term = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "pool"}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    lab.create_pod("urgent", 4, priority=100, affinity=near)
    wait_terminating(lab, ["a0"])
    lab.force_delete("urgent")
    wait_for(lambda: "default/urgent" not in str(holds(lab, "a")), "the hold to end with its pod")


@pytest.mark.report(30)
def test_a_budget_must_spare_every_victim_at_once_and_replacements_stay_off_the_set(lab):
    lab.add_node("a")
    lab.start_controllers("disruption", "replicaset")
    victims = add_replica_set(lab, "web", 1, replicas=2)
    for chip, name in enumerate(victims):
        lab.bind(name, "a", str(chip))
        mark_ready(lab, name)
    seat(lab, "peer", "a", "4", priority=100)
    add_budget(lab, "web", keep=1, allowed=1)
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    lab.wait_refused("urgent", "not as one partition")
    hold_true(lambda: not terminating(lab) and not holds(lab, "a"), "no eviction", 1.5)
    add_budget(lab, "web", keep=0, allowed=2)
    wait_terminating(lab, victims)

    for name in wait_for(lambda: len(it := pods_of(lab, "web")) == 2 and it, "replacements"):
        assert lab.wait_assignment(name)["devices"][0] in HIGH
    for name in victims:
        lab.force_delete(name)
    assert lab.wait_assignment("urgent")["devices"] == LOW


def fill_under_a_budget(lab, priorities):
    """One node, full of single pods of which their budget spares none."""
    lab.add_node("a")
    lab.start_controllers("disruption")
    singles(lab, "a", priorities, labels={"app": "web"})
    for chip in LOW + HIGH:
        mark_ready(lab, f"a{chip}")
    add_budget(lab, "web", keep=8, allowed=0)


def test_the_schedulers_last_resort_stands_where_its_victims_make_a_set(lab):
    fill_under_a_budget(lab, [2, 2, 2, 2, 1, 1, 1, 1])
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    wait_terminating(lab, [f"a{chip}" for chip in HIGH])
    assert holds(lab, "a") == [("default/urgent", "preemption", HIGH)]


def test_the_verb_overdraws_a_budget_for_no_victim_of_its_own_and_on_no_node_if_one_will_do(lab):
    fill_under_a_budget(lab, [1] * 8)
    lab.add_node("b")
    seat(lab, "dear", "b", "01234567", priority=50)
    lab.create_pod("urgent", 4, priority=100)
    caller = Caller(lab, lab.start_extender())
    across, in_one_set = ([f"a{chip}" for chip in chips] for chips in ("0145", LOW))

    assert revise(lab, caller, "urgent", violations=4, a=across) == {}
    assert revise(lab, caller, "urgent", violations=0, a=in_one_set) == {}
    assert revise(lab, caller, "urgent", violations=4, a=in_one_set, b=["dear"]) == {"b": ["dear"]}


def test_a_victim_that_the_api_refuses_is_planned_around_and_its_neighbour_lives(lab):
    lab.add_node("a")
    for name, chip, priority in (("a0", "0", 1), ("guarded", "1", 1), ("a4", "4", 5)):
        seat(lab, name, "a", chip, priority=priority)
    proxy = lab.proxy()
    proxy.refuse("POST", "/pods/guarded/eviction", 429)
    lab.start_fabricfit(via=proxy)
    lab.create_pod("urgent", 4, priority=100)
    wait_terminating(lab, ["a4"])


@pytest.mark.report(29, 30)
def test_the_schedulers_victims_are_swapped_for_one_partition_that_stays_the_nominees(lab):
    lab.add_nodes(2)
    # By count the cheapest four are on chips 0, 1, 4 and 5.
    singles(lab, "hgx-1", [1, 1, 3, 3, 1, 1, 2, 2])
    singles(lab, "hgx-2", [1, 1, 4, 4, 1, 1, 4, 4])
    extender, _ = lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    victims = [f"hgx-1{chip}" for chip in HIGH]
    wait_terminating(lab, victims)
    assert holds(lab, "hgx-1") == [("default/urgent", "preemption", HIGH)]
    assert not holds(lab, "hgx-2")
    wait_for(lambda: metric(extender, EVICTIONS) == 4, "the evictions to be counted")
    lab.wait_event(victims[0], "Preempted for default/urgent")

    # The count now leaves room for a small pod beside the nominee.
    for name in ("hgx-10", *victims[:3]):
        lab.force_delete(name)
    lab.create_pod("small", 1)
    lab.force_delete("hgx-12")
    assert lab.wait_assignment("small")["devices"][0] in LOW
    assert terminating(lab) == {victims[3]}
    lab.force_delete(victims[3])
    assert lab.wait_assignment("urgent")["devices"] == HIGH


@pytest.mark.report(29)
def test_victims_that_are_needed_for_cpu_still_go(lab):
    lab.add_node("a", allocatable={"cpu": 100})
    seat(lab, "hog", "a", "0", priority=1, limits={"cpu": 40})
    seat(lab, "idle", "a", "1", priority=1, limits={"cpu": 1})
    seat(lab, "peer", "a", "23", priority=100)
    seat(lab, "in-the-way", "a", "45", priority=2)
    lab.create_pod("cpu-only", priority=1, limits={"cpu": 40}, node="a")
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100, limits={"cpu": 90})
    wait_terminating(lab, ["hog", "cpu-only", "in-the-way"])
    for name in terminating(lab):
        lab.force_delete(name)
    assert lab.wait_assignment("urgent")["devices"] == HIGH


def test_a_cheaper_victim_on_a_node_that_the_scheduler_overlooks_goes_instead(lab):
    lab.add_node("full")
    lab.add_node("scattered")
    singles(lab, "full", [1] * 8)
    seat(lab, "cheap", "scattered", "0", priority=1)
    seat(lab, "dear", "scattered", "4", priority=2)
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    wait_terminating(lab, ["cheap"])
    lab.annotate_pod("urgent", {"retry": "now"})
    hold_true(lambda: terminating(lab) == {"cheap"}, "no second preemption", 2)


def test_preemptors_that_arrive_together_each_get_a_set_of_their_own(lab):
    for node in lab.add_nodes(2):
        singles(lab, node, [1] * 8, terminationGracePeriodSeconds=0)
    lab.start_fabricfit()
    names = ["one", "two", "three"]
    for name in names:
        lab.create_pod(name, 4, priority=100)
    for name in names:
        lab.wait_assignment(name)
    assert len(lab.pods()) == 3 + 4


@pytest.mark.report(28, 29)
def test_the_verb_drops_hopeless_nodes_fills_empty_lists_and_passes_unmanaged_ones(lab):
    for node in ("hopeless", "scattered"):
        lab.add_node(node, labels={"managed": "yes"})
    lab.add_node("other")
    singles(lab, "hopeless", [1, 1, 1, 100, 1, 1, 1, 100])
    seat(lab, "cheap", "scattered", "0", priority=1)
    seat(lab, "dear", "scattered", "4", priority=2)
    seat(lab, "whole", "other", "01234567", priority=1)
    lab.create_pod("urgent", 4, priority=100)
    caller = Caller(lab, lab.start_extender({"node_selector": "managed=yes"}))
    by_count = [f"hopeless{chip}" for chip in "0145"]
    assert revise(lab, caller, "urgent", hopeless=by_count) == {}
    revised = revise(lab, caller, "urgent", hopeless=by_count, scattered=[], other=["whole"])
    assert revised == {"scattered": ["cheap"], "other": ["whole"]}
    assert holds(lab, "scattered")
    assert revise(lab, caller, "urgent", other=["whole"]) == {}

    nomination = {"status": {"nominatedNodeName": "other"}}
    lab.api.patch("/api/v1/namespaces/default/pods/urgent/status", nomination)
    wait_for(lambda: not holds(lab, "scattered"), "the hold on the node not picked to end", 10)

    # Once its victim has gone, a scheduler whose cache lags must not get it more.
    assert revise(lab, caller, "urgent", scattered=[]) == {"scattered": ["cheap"]}
    lab.force_delete("cheap")
    hold_true(
        lambda: not revise(lab, caller, "urgent", scattered=["dear"], other=["whole"]), "no victims"
    )


def test_a_victim_that_is_slow_to_go_does_not_cost_a_second_one(lab):
    lab.add_node("a")
    seat(lab, "slow", "a", "0", priority=1)
    seat(lab, "next", "a", "4", priority=2)
    lab.start_fabricfit({"room": {"patience": "0.1s"}})
    lab.create_pod("urgent", 4, priority=100)
    wait_terminating(lab, ["slow"])
    lab.annotate_pod("urgent", {"retry": "now"})
    hold_true(lambda: terminating(lab) == {"slow"} and holds(lab, "a"), "one victim only", 2)


def test_with_preemption_off_the_wrong_shape_evicts_nobody(lab):
    lab.add_node("a")
    seat(lab, "a0", "a", "0")
    seat(lab, "a4", "a", "4")
    lab.start_fabricfit({"room": {"preemption": False}})
    lab.create_pod("urgent", 4, priority=100)
    lab.wait_refused("urgent", "not as one partition")
    hold_true(lambda: not terminating(lab), "no eviction")


def test_a_node_that_joined_since_the_last_survey_keeps_the_hold_that_its_victim_paid_for(lab):
    pool = {"pool": "gpu"}
    lab.add_node("a", labels=pool)
    seat(lab, "a0", "a", "0", priority=5)
    seat(lab, "a4", "a", "4", priority=5)
    lab.start_fabricfit({"room": {"starvation_after": "0.1s"}})
    lab.create_pod("earlier", 4, nodeSelector=pool)
    wait_for(lambda: holds(lab, "a"), "a hold, for which the pool's nodes are surveyed")
    lab.force_delete("earlier")
    lab.add_node("b", labels=pool)
    seat(lab, "b0", "b", "0", priority=1)
    seat(lab, "b4", "b", "4", priority=2)
    lab.create_pod("urgent", 4, priority=100, nodeSelector=pool)
    wait_terminating(lab, ["b0"])
    hold_true(lambda: holds(lab, "b") and terminating(lab) == {"b0"}, "one eviction to do", 3)


def test_a_preemptor_gives_up_a_node_that_is_closed_and_cordoned(lab):
    for node, priority in (("a", 1), ("b", 5)):
        lab.add_node(node)
        seat(lab, f"{node}0", node, "0", priority=priority)
        seat(lab, f"{node}4", node, "4", priority=priority + 1)
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    wait_terminating(lab, ["a0"])
    lab.annotate_node("a", {"fabricfit.io/status": {"version": 1, "blocked": "no kubelet"}})
    lab.api.patch("/api/v1/nodes/a", {"spec": {"unschedulable": True}})
    wait_terminating(lab, ["a0", "b0"])
    assert not holds(lab, "a")


def test_a_victim_that_was_proposed_for_another_pod_goes_only_under_a_hold_for_preemption(lab):
    lab.add_node("a")
    seat(lab, "victim", "a", "01234567", priority=1)
    lab.create_pod("first", 4, priority=10)
    lab.create_pod("second", 4, priority=10)
    caller = Caller(lab, lab.start_extender())
    for pod in ("first", "second"):
        assert revise(lab, caller, pod, a=["victim"]) == {"a": ["victim"]}
    assert [why for _, why, _ in holds(lab, "a")] == ["preemption", "preemption"]
