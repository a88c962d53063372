"""The real plugin on the stand-in, and the examples of docs/lab.md."""

from extender.lab import h100, is_valid_set
from tests.deploy.manual import example


def test_the_first_example_runs():
    exec(example("lab.md", "with ControlPlane()"), {})


def test_the_fault_example_runs(lab):
    lab.add_node("hgx-1")
    exec(example("lab.md", "lab.proxy()"), {"lab": lab})


def test_a_counting_node_can_be_adopted_restarted_and_rebooted(lab):
    def place(name):
        lab.create_pod(name, 2, node="hgx-1")
        lab.wait_running(name)
        return lab.devices(name)

    counting = lab.start_counting_node("hgx-1")
    place("old")
    counting.stop()

    node = lab.start_node("hgx-1")
    node.plugin.restart()
    node.kubelet.restart()
    assert is_valid_set(h100(), place("new"))

    node.reboot()
    lab.wait_phase("new", "Failed")
    assert is_valid_set(h100(), place("after-reboot"))
