"""The processor time of one placement on 5,000 nodes that run 20,000 pods of 200 namespaces."""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Collection

from extender.core.fleet import Fleet, Host, Occupant
from extender.core.placement.placer import Placer
from extender.core.pod import Workload
from extender.records.boards import board_topology

NODES, PODS, NAMESPACES, DOMAIN, CALLS = 5000, 20_000, 200, 18, 1000
BOARD = board_topology("hgx-h100").to_layout().board


class World:
    def __init__(self) -> None:
        self.chance, self.fleet, self.placer, self.now = random.Random(1), Fleet(), Placer(), 0.0
        for number in range(NODES):
            self.fleet.put(Host(f"node-{number}", BOARD, domain=f"rack-{number // DOMAIN}"))
        self.names = list(self.fleet.hosts)
        pods = 0
        while pods < PODS:
            host, workload = self.fleet.hosts[self.chance.choice(self.names[500:])], self.workload()
            if mask := BOARD.best(host.busy, workload.size):
                self.seat(host, Occupant(mask, workload, -self.lifetime()))
                self.placer.learn(self.workload(), self.lifetime())
                pods += 1

    def workload(self) -> Workload:
        size = self.chance.choice([1] * 12 + [2, 2, 4, 8])
        return Workload(size, f"team-{self.chance.randrange(NAMESPACES)}")

    def lifetime(self) -> float:
        return self.chance.lognormvariate(8, 2)

    def seat(self, host: Host, occupant: Occupant) -> None:
        host.busy, host.occupants = host.busy | occupant.mask, [*host.occupants, occupant]
        self.fleet.put(host)

    def end_a_pod(self) -> None:
        host = self.fleet.hosts[self.chance.choice(self.names)]
        if host.occupants:
            (mask, workload, since), *host.occupants = host.occupants
            host.busy ^= mask
            self.fleet.put(host)
            self.placer.learn(workload, self.now - since)

    def time(self, call: Callable[..., object], allowed: Collection[str] | None, gap: float) -> str:
        """Pods come and go between the calls, `gap` seconds apart."""
        taken = []
        for _ in range(CALLS):
            workload = self.workload()
            self.now += gap
            self.end_a_pod()
            began = time.thread_time()
            call(self.fleet, workload, self.now, allowed)
            taken.append(1000 * (time.thread_time() - began))
            if spot := self.placer.place(self.fleet, workload, self.now):
                self.seat(spot.host, Occupant(spot.mask, workload, self.now))
        p99 = statistics.quantiles(taken, n=100)[-1]
        return f"median {statistics.median(taken):.2f} ms, p99 {p99:.2f} ms"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for gap in (0.1, 120):
        world = World()
        everything = set(world.names)
        offers = {"any node": None, "5,000 names": everything, "one name": {world.names[-1]}}
        for title, allowed in offers.items():
            print(f"place, {title}, every {gap} s: {world.time(world.placer.place, allowed, gap)}")
        print(
            f"grade, 5,000 names, every {gap} s: {world.time(world.placer.grade, everything, gap)}"
        )


if __name__ == "__main__":
    main()
