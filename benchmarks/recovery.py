"""How long a pod waits: for a freed set, and for the standby after the leader is lost.

python -m benchmarks.recovery

Both run under the real kube-scheduler with the shipped configuration, whose lease lasts 15 s.
"""

import argparse
import statistics
import time

from extender.lab import ControlPlane, Lab
from extender.lab.processes import Process

ROUNDS = 5


def seconds_to_bind(lab: Lab, pod: str) -> float:
    began = time.monotonic()
    lab.wait_bound(pod)
    return time.monotonic() - began


def reuse(lab: Lab) -> None:
    """The count is never short here, so the waiting pod was refused by the extender."""
    lab.add_node("a", annotations={"fabricfit.io/withhold": "4"})
    lab.start_fabricfit()
    lab.set_allocatable("a", 16)
    lab.create_pod("pod-0", 4)
    lab.wait_bound("pod-0")
    times = []
    for number in range(1, ROUNDS + 1):
        lab.create_pod(f"pod-{number}", 4)
        lab.wait_refused(f"pod-{number}")
        time.sleep(2)
        lab.finish(f"pod-{number - 1}")
        times.append(seconds_to_bind(lab, f"pod-{number}"))
    median = statistics.median(times)
    print(f"freed set to next binding: median {median:.2f} s, most {max(times):.2f} s")


def failover(lab: Lab, blow: str) -> None:
    def start_pair(name: str) -> tuple[Process, Process]:
        extender = lab.start_extender({"lease": {"enabled": True, "identity": name}})
        return extender, lab.start_scheduler(extender, host_name=name)

    lab.add_nodes(200)
    leader = start_pair("leader")
    start_pair("standby")
    lab.create_pod("before", 2)
    lab.wait_bound("before")
    for process in leader:
        getattr(process, blow)()
    lab.create_pod("after", 2)
    print(
        f"{blow} of the leader to next binding: {seconds_to_bind(lab, 'after'):.1f} s", flush=True
    )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with ControlPlane() as plane:
        with Lab(plane) as lab:
            reuse(lab)
        for blow in ("kill", "freeze"):
            with Lab(plane) as lab:
                failover(lab, blow)


if __name__ == "__main__":
    main()
