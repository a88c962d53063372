"""The NVLinks that each GPU should have: the most that it has been seen with."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations

from extender.plugin.backends.nvidia.libnvml import SWITCH, Details, Reading
from extender.plugin.backends.nvml.islands import Peers


class Wiring:
    """A link that goes down withholds its GPU. It does not change which sets are valid."""

    def __init__(self) -> None:
        self._best: dict[str, Counter[str]] = {}  # By UUID: links to SWITCH and to other UUIDs.
        self._now: dict[str, Counter[str]] = {}

    def update(self, gpus: Mapping[str, Reading], details: Mapping[str, Details]) -> None:
        ends = {SWITCH: SWITCH} | {pci: gpu.uuid for pci, gpu in gpus.items()}
        uuids = [gpu.uuid for gpu in gpus.values()]
        self._now = {
            uuid: Counter(ends[end] for end in details.get(uuid, Details()).links if end in ends)
            for uuid in uuids
        }
        # Links to a GPU that has been detached are not missing.
        self._best = {
            uuid: Counter({end: self._best.get(uuid, Counter())[end] for end in ends.values()})
            | now
            for uuid, now in self._now.items()
        }

    def on_switch(self, uuid: str) -> bool:
        return uuid in self._best and SWITCH in self._best[uuid]

    def peers(self) -> Peers:
        return {
            uuid: frozenset(other for other in self._best if self._joined(uuid, other))
            for uuid in self._best
        }

    def link_counts(self) -> dict[tuple[str, str], int]:
        """For each pair of GPUs that are joined directly, with no switch between them."""
        counts = {
            (one, other): max(self._best[one][other], self._best[other][one])
            for one, other in combinations(self._best, 2)
        }
        return {pair: count for pair, count in counts.items() if count}

    def fault(self, uuid: str) -> str | None:
        wanted, now = self._best[uuid].total(), self._now[uuid].total()
        if self.on_switch(uuid):
            # All GPUs of a baseboard have as many links, which shows one that began with fewer.
            wanted = max(links[SWITCH] for links in self._best.values())
        return f"{wanted - now} of its {wanted} NVLinks are down" if now < wanted else None

    def _joined(self, one: str, other: str) -> bool:
        switched = self.on_switch(one) and self.on_switch(other)
        return one != other and (switched or other in self._best[one] or one in self._best[other])
