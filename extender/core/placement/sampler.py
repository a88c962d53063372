"""Counts the running pods by age, a few nodes at a time, so that no one call pays for a fleet."""

from collections import Counter, defaultdict
from math import inf

from extender.core.fleet import Fleet
from extender.core.placement.lifetimes import Group, Running, band_of, group_of

_INTERVAL = 3600.0
_HOSTS_PER_STEP = 16


class AgeSampler:
    def __init__(self) -> None:
        self._begun = -inf
        self._largest: Fleet | None = None
        self._counted = Fleet()
        self._unvisited: list[str] = []
        self._running: defaultdict[Group | int, Counter[int]] = defaultdict(Counter)

    def step(self, fleet: Fleet, now: float) -> Running | None:
        """The counts, if this step completes them."""
        # Planners place pods on scratch copies of a few nodes, which would give a false count.
        if self._largest is None or len(fleet.hosts) >= len(self._largest.hosts):
            self._largest = fleet
        if not self._unvisited:
            if abs(now - self._begun) < _INTERVAL:
                return None
            self._unvisited = sorted(self._largest.hosts)
            self._begun, self._counted, self._largest = now, self._largest, None
        for host in filter(None, map(self._counted.hosts.get, self._unvisited[-_HOSTS_PER_STEP:])):
            for _, workload, since in host.occupants:
                band = band_of(now - since)
                self._running[group_of(workload)][band] += 1
                self._running[workload.size][band] += 1
        del self._unvisited[-_HOSTS_PER_STEP:]
        if self._unvisited:
            return None
        counted, self._running = self._running, defaultdict(Counter)
        return counted
