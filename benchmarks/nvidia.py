"""What the NVIDIA backends cost a node, their child processes included.

The real plugin runs on the doubles of libnvfm, NVML and sysfs, so the time and memory of NVIDIA's
own libraries are left out. /proc is this machine's, with as many descriptors as a busy host has.
The file backend runs beside them, for comparison.
"""

import argparse
import os
import statistics
import subprocess
import time
from contextlib import ExitStack

import psutil

from benchmarks.kubelet_calls import timed_calls
from extender.lab import ControlPlane, Lab
from extender.lab.manifests import TOPOLOGY
from tests.doubles.hgx import HgxDouble
from tests.doubles.sysfs import NETWORK

PROCESSES, DESCRIPTORS, PCI_FUNCTIONS = 40, 500, 400
PODS, SETTLE_SECONDS, IDLE_SECONDS = 20, 35, 30
SETUPS = {
    "file": ("file", "vfio-pci", {}),
    "kata": ("fabric-manager", "vfio-pci", {"runtime": "kata"}),
    "container": ("fabric-manager", "nvidia", {"runtime": "container"}),
    "nvml": ("nvml", "nvidia", {}),
}


def crowd_the_host(stack: ExitStack) -> None:
    descriptors = [os.open(os.devnull, os.O_RDONLY) for _ in range(DESCRIPTORS)]
    for _ in range(PROCESSES):
        stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=descriptors))
    for descriptor in descriptors:
        os.close(descriptor)


def start(lab: Lab, name: str) -> psutil.Process:
    backend, driver, changes = SETUPS[name]
    hgx = HgxDouble(lab.folder / f"hgx-{name}", driver=driver)
    for number in range(PCI_FUNCTIONS):
        address = f"0001:{number // 8:02x}:00.{number % 8}"
        hgx.host.add(address, None, kind=NETWORK, vendor="0x8086")
    settings = {
        "fabric_manager": hgx.fabric_manager_settings(proc_root="/proc", **changes),
        "nvml": hgx.nvml_settings(),
        "resource": "nvidia.com/pgpu",
    }
    node = lab.start_node(name, backend=backend, settings=settings, env=hgx.nvml.variables)
    return psutil.Process(node.plugin.pid)


def per_container(lab: Lab, node: str) -> float:
    """The median milliseconds spent in calls to the plugin, switching on the double included."""
    ids = [each["id"] for each in (lab.node_record(node, TOPOLOGY) or {})["devices"]]
    pairs = [ids[first : first + 2] for first in range(0, len(ids), 2)]
    with timed_calls() as spent:
        for number in range(PODS):
            lab.create_pod(f"{node}-{number}", 2)
            lab.bind(f"{node}-{number}", node, pairs[number % len(pairs)])
            lab.wait_running(f"{node}-{number}")
            if number < PODS - 3:
                lab.finish(f"{node}-{number}")
                lab.force_delete(f"{node}-{number}")
    return statistics.median(spent.values())


def processor_seconds(family: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ControlPlane() as plane, Lab(plane) as lab, ExitStack() as stack:
        crowd_the_host(stack)
        plugins = {name: start(lab, name) for name in SETUPS}
        time.sleep(SETTLE_SECONDS)
        latency = {name: per_container(lab, name) for name in SETUPS}
        families = {name: [each, *each.children()] for name, each in plugins.items()}
        before = {name: processor_seconds(family) for name, family in families.items()}
        time.sleep(IDLE_SECONDS)
        for name, family in families.items():
            idle = (processor_seconds(family) - before[name]) / IDLE_SECONDS
            memory = " + ".join(f"{each.memory_info().rss / 2**20:.0f}" for each in family)
            print(f"{name:<10}{latency[name]:6.1f} ms a container  {idle:.2%} idle  {memory} MiB")


if __name__ == "__main__":
    main()
