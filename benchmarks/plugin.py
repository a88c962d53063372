"""What the plugin costs a node: time per container, idle processor time and memory.

The real plugin runs with the file backend against the lab's API server and kubelet stand-in. Calls
are timed at the kubelet's end, beside those of a plugin that only counts devices.
"""

import argparse
import statistics
import time

import psutil

from benchmarks.kubelet_calls import timed_calls
from extender.lab import ControlPlane, Lab, free_port, wait_for
from extender.lab.standin.kubelet import Kubelet

PODS, RESTARTS, IDLE_SECONDS = 60, 10, 30
PAIRS = ("01", "23", "45", "67")


def per_container(lab: Lab, node: str, *, assigned: bool) -> list[float]:
    """Milliseconds that the kubelet spent in calls to the plugin, for each one-container pod."""
    with timed_calls() as spent:
        for number in range(PODS):
            name = f"{node}-{'assigned' if assigned else 'direct'}-{number}"
            lab.create_pod(name, 2)
            lab.bind(name, node, PAIRS[number % 4] if assigned else None)
            lab.wait_running(name)
            lab.finish(name)
            lab.force_delete(name)
    return list(spent.values())


def return_after_restart(kubelet: Kubelet) -> float:
    """Milliseconds from the kubelet's start until the plugin's Register call."""
    kubelet.stop()
    time.sleep(0.2)
    calls = len(kubelet.calls("Register"))
    kubelet.start(plugin_first=False)
    listening = time.perf_counter()
    while len(kubelet.calls("Register")) == calls and time.perf_counter() - listening < 60:
        time.sleep(0.001)
    took = 1000 * (time.perf_counter() - listening)
    wait_for(lambda: any(kubelet.health().values()), "the devices")
    return took


def show(what: str, milliseconds: list[float]) -> None:
    median, tail = statistics.median(milliseconds), statistics.quantiles(milliseconds, n=10)[-1]
    print(f"{what:<48}{median:6.1f} ms median{tail:7.1f} ms at the 90th percentile")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ControlPlane() as plane, Lab(plane) as lab:
        lab.start_counting_node("counting")
        node = lab.start_node("hgx", flags=["--listen", f"127.0.0.1:{free_port()}"])
        show("per container, counting plugin", per_container(lab, "counting", assigned=False))
        process = psutil.Process(node.plugin.pid)
        before = sum(process.cpu_times()[:2])
        show("per container, assigned pod", per_container(lab, "hgx", assigned=True))
        worked = 1000 * (sum(process.cpu_times()[:2]) - before) / PODS
        print(f"{'processor time per such pod, bind to deletion':<48}{worked:6.1f} ms")
        show("per container, pod with no assignment", per_container(lab, "hgx", assigned=False))
        restarts = [return_after_restart(node.kubelet) for _ in range(RESTARTS)]
        show("from the kubelet's new socket to Register", restarts)

        for pair in PAIRS:
            lab.create_pod(f"resident-{pair}", 2)
            lab.bind(f"resident-{pair}", "hgx", pair)
            lab.wait_running(f"resident-{pair}")
        idle = process.cpu_percent(IDLE_SECONDS)
        print(f"{'idle, with four running pods':<48}{idle:6.2f} % of a core")
        print(f"{'load average of the machine meanwhile':<48}{psutil.getloadavg()[0]:6.1f}")
        print(f"{'resident memory':<48}{process.memory_info().rss / 2**20:6.0f} MiB")


if __name__ == "__main__":
    main()
