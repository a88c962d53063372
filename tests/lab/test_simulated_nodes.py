"""The real plugin on the stand-in, and the examples of docs/lab.md."""

import re
from pathlib import Path

from extender.lab import h100, is_valid_set

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/lab.md").read_text(), re.DOTALL
)


def test_the_first_example_runs():
    exec(EXAMPLES[0], {})


def test_the_fault_example_runs(lab):
    lab.add_node("hgx-1")
    exec(EXAMPLES[1], {"lab": lab})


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
