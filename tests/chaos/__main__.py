"""Churns pods on the real control plane while everything around them fails, then audits it."""

import argparse
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import psutil

from extender.lab import ControlPlane, Lab
from tests.chaos.auditor import audit
from tests.chaos.ending import ENDING
from tests.chaos.faults import FAULTS, Missed, kill_extender
from tests.chaos.room_auditor import RoomAuditor
from tests.chaos.workload import Workload
from tests.chaos.world import READABLE_HISTORY, World

FULL_RUN = 10_000  # Pods. A shorter run may end before every kind of fault has had its turn.
PODS_PER_FAULT = 200
LONGEST_CALM = 30.0
QUIET = 25.0  # Seconds. Longer than any backoff, and far shorter than a parked pod sleeps.
LONGEST_SETTLING = 600.0
SPARED_FROM = 0.5  # In this last share of the run no extender is killed, so that a leak would show.
MOST_GROWTH = 25  # MiB
LONG_RUN = 30_000  # Pods. By then the caches have filled.
MOST_LATE_GROWTH = 2  # MiB, over the last tenth of a long run.
MOST_CALLS_PER_POD = 8
MOST_REFUSED_PER_SECOND = 200


class Run:
    def __init__(self, lab, options):
        self.lab, self.options = lab, options
        self.world = World(lab)
        self.workload = Workload(self.world, random.Random(options.seed))
        self.problems, self.faults = [], Counter()
        self.memory = {"extender": [], "plugin": []}  # MiB, of the largest one.
        self.refusal_rate = self.calls_per_pod = 0.0
        self._over = threading.Event()

    def churn(self):
        began = reported = time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            mayhem = pool.submit(self._inflict_faults)
            try:
                while self._progress() < 1 and not mayhem.done():
                    self.workload.step()
                    time.sleep(0.3)
                    if time.monotonic() - reported > 20:
                        reported = time.monotonic()
                        print(
                            f"{reported - began:4.0f} s: {self.workload.created} pods", flush=True
                        )
                    if time.monotonic() - began > 60 * self.options.minutes:
                        self.problems.append(f"only {self.workload.created} pods came in time")
                        break
            finally:
                self._over.set()
            mayhem.result()
        self.calls_per_pod = len(self.world.proxy.requests) / self.workload.created
        self.world.proxy.heal()
        self.workload.release_all()

    def end(self):
        for marker, step in ENDING.items():
            step(self.world)
            self._come_to_rest()
            self.lab.add_namespace(marker)
            print(marker, flush=True)
        for name, server in self.world.servers.items():
            if server.fm.active:
                self.problems.append(f"{name} is left with {server.fm.active} active")

    def _progress(self):
        return self.workload.created / self.options.pods

    def _come_to_rest(self):
        """Waits until no pod has moved, and no node's record has changed, for a good while."""
        began = changed = time.monotonic()
        before = None
        while time.monotonic() < changed + QUIET:
            if time.monotonic() > began + LONGEST_SETTLING:
                self.problems.append("the cluster did not come to rest")
                return
            self._revive()
            self.workload.step(churn=False)
            places = [(p["metadata"]["uid"], p["spec"].get("nodeName")) for p in self.lab.pods()]
            notes = [n["metadata"]["annotations"] for n in self.lab.api.items("/api/v1/nodes")]
            # A node that rejected pods is closed for a while on purpose.
            if (places, notes) != before or any("fabricfit.io/restrictions" in n for n in notes):
                before, changed = (places, notes), time.monotonic()
            time.sleep(1)

    def _revive(self):
        self.problems += [f"{name} exited by itself" for name in self.world.revive()]

    def _is_over_after_a_calm(self):
        enough, until = self.workload.created + PODS_PER_FAULT, time.monotonic() + LONGEST_CALM
        while not self._over.wait(1):
            self._revive()
            if self.workload.created >= enough or time.monotonic() >= until:
                return False
        return True

    def _inflict_faults(self):
        draw, proxy = random.Random(self.options.seed), self.world.proxy
        while True:
            for fault in draw.sample(FAULTS, len(FAULTS)):
                if self._is_over_after_a_calm():
                    return
                if self._progress() >= SPARED_FROM:
                    self.memory["extender"].append(most_memory(self.world.extenders))
                    self.memory["plugin"].append(most_memory(self.world.plugins))
                    if fault is kill_extender:
                        continue
                first, began = len(proxy.requests), time.monotonic()
                with suppress(Missed):
                    fault(self.world, draw)
                    self.faults[fault.__name__] += 1
                if fault.__name__.startswith("answer_"):
                    rate = (len(proxy.requests) - first) / (time.monotonic() - began)
                    self.refusal_rate = max(self.refusal_rate, rate)


def most_memory(processes):
    return max(psutil.Process(each.pid).memory_info().rss for each in processes) / 2**20


def judge(run, auditor):
    calls = run.calls_per_pod
    print(f"{run.workload.created} pods; {dict(auditor.counts)}")
    for marker, (judged, woken, idle) in auditor.rests.items():
        print(
            f"once {marker}: {woken} pods woken; {judged.total()} waiting pods judged, "
            f"by size {dict(sorted(judged.items()))}, beside {idle} idle GPUs"
        )
    print(f"{run.faults.total()} faults of {len(run.faults)} kinds, out of {len(FAULTS)}")
    print(f"{calls:.1f} API calls per pod; at most {run.refusal_rate:.0f} a second while refused")
    problems = run.problems + auditor.violations
    if calls > MOST_CALLS_PER_POD or run.refusal_rate > MOST_REFUSED_PER_SECOND:
        problems.append("there was a retry storm")
    if run.options.pods >= FULL_RUN:
        problems += [f"{f.__name__} never happened" for f in FAULTS if not run.faults[f.__name__]]
    for name, sizes in run.memory.items():
        if sizes:
            # A burst of connections raises the size for a while. A leak raises its floor.
            edges = pairwise(len(sizes) * step // 5 for step in range(6))
            floors = [min(sizes[first : last + 1]) for first, last in edges]
            print(
                f"{name}'s least MiB in each of the last five tenths: "
                f"{', '.join(f'{floor:.1f}' for floor in floors)}; at most {max(sizes):.1f}"
            )
            if sizes[-1] - sizes[0] > MOST_GROWTH:
                problems.append(f"the {name}'s memory grew")
            if run.options.pods >= LONG_RUN and floors[-1] - max(floors[:-1]) > MOST_LATE_GROWTH:
                problems.append(f"the {name}'s memory did not level off")
    for process in (*run.world.extenders, *run.world.plugins):
        if "Traceback" in process.log():
            problems.append(f"{process.name} logged a traceback")
    return problems


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--pods", type=int, default=FULL_RUN)
    parser.add_argument("--minutes", type=float, default=20, help="the most time for the churn")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with ControlPlane(READABLE_HISTORY) as plane, Lab(plane) as lab:
        run = Run(lab, options)
        run.churn()
        run.end()
        if problems := judge(run, audit(plane.etcd.url, RoomAuditor())):
            logs = tempfile.mkdtemp(prefix="fabricfit-chaos-")
            for log in lab.folder.glob("*.log"):
                shutil.copy(log, logs)
            print(*problems[:50], sep="\n", flush=True)
            sys.exit(f"{len(problems)} problems; the logs are in {logs}")
    print("No invalid, shared or withheld device; nobody waiting in vain; nothing left behind.")


main()
