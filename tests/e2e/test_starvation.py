from extender.lab import hold_true, wait_for
from tests.e2e.room import HIGH, LOW, holds, seat
from tests.e2e.verbs import metric

SOON = {"fabricfit.io/expected-duration": "1m"}


def start(lab, **room):
    return lab.start_fabricfit({"room": {"starvation_after": "1s", "look_ahead": False, **room}})[0]


def test_a_stream_of_small_pods_cannot_keep_a_large_one_out(lab):
    lab.add_node("a")
    for chip in LOW + HIGH:
        seat(lab, f"a{chip}", "a", chip, annotations=SOON if chip in HIGH else {})
    extender = start(lab)
    lab.create_pod("large", 4)
    wait_for(lambda: holds(lab, "a") == [("default/large", "starvation", HIGH)], "the hold")
    lab.wait_event("large", "it has waited")
    assert metric(extender, 'fabricfit_holds_placed_total{why="starvation"}') == 1

    for chip in HIGH[:3]:
        lab.force_delete(f"a{chip}")
        lab.create_pod(f"small-{chip}", 1)
        lab.wait_refused(f"small-{chip}", "held for another pod")
    lab.force_delete("a0")
    wait_for(lambda: len(lab.pods(fieldSelector="spec.nodeName=a")) == 5, "a small pod to land")
    lab.force_delete("a7")
    assert lab.wait_assignment("large")["devices"] == HIGH


def test_the_share_caps_the_holds_and_only_nodes_that_suit_the_pod_are_held(lab):
    pools = {"wrong": "x", "tainted": "y", "right": "y", "also": "y"}
    for node, pool in pools.items():
        taints = [{"key": "k", "effect": "NoSchedule"}] if node == "tainted" else []
        lab.add_node(node, labels={"pool": pool}, taints=taints)
        duration = {"wrong": "1m", "tainted": "1m", "right": "1h", "also": "9h"}[node]
        seat(lab, node, node, "0", annotations={"fabricfit.io/expected-duration": duration})
    start(lab, starvation_share=0.3)
    for name in ("one", "other"):  # Creation times are whole seconds, so either may get the hold.
        lab.create_pod(name, 8, nodeSelector={"pool": "y"})

    def held():
        return {node: hold[0] for node in pools for hold in holds(lab, node)}

    wait_for(lambda: list(held()) == ["right"], "one hold", explain=held)
    hold_true(lambda: len(held()) == 1, "the cap to be kept", 2)

    lab.annotate_node("right", {"fabricfit.io/withhold": "7"})
    wait_for(lambda: list(held()) == ["also"], "the useless hold to move", explain=held)
    lab.create_pod("urgent", 4, priority=100, nodeSelector={"kubernetes.io/hostname": "also"})
    lab.wait_bound("urgent")


def test_a_set_that_never_drains_is_given_back(lab):
    lab.add_node("a")
    seat(lab, "for-ever", "a", "0")
    start(lab, starvation_after="2s", starvation_hold="2s")
    lab.create_pod("large", 8)
    wait_for(lambda: holds(lab, "a"), "the hold")
    lab.create_pod("small", 1)
    lab.wait_bound("small")
