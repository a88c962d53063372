"""Chooses the rack for a leader that has no GPUs, and whose workers must follow it there.

The workers are created only once the leader is bound, so what they will ask for is not known.
"""

from collections import Counter
from collections.abc import Collection

from extender.core.ledger import Ledger
from extender.core.pod import Pod


def best_for_workers(ledger: Ledger, leader: Pod, offered: Collection[str]) -> set[str]:
    """The tightest rack with an idle node for each worker, or else the one with most free GPUs."""
    gang = leader.gang
    if leader.size or not (gang and gang.leader and gang.size and gang.exclusive_label):
        return set()
    racks = ledger.node_labels.by_value(gang.exclusive_label)
    idle: Counter[str] = Counter()
    free: Counter[str] = Counter()
    for rack, nodes in racks.items():
        if rack is None or nodes.isdisjoint(offered):
            continue
        for info in filter(None, map(ledger.node_infos.get, nodes)):
            if not (info.closed or info.node.cordoned):
                idle[rack] += not info.host.busy
                free[rack] += info.host.board.width - info.host.busy.bit_count()
    enough = [rack for rack in free if idle[rack] >= gang.size - 1]
    if enough:
        return racks[min(enough, key=lambda rack: (free[rack], rack))]
    return racks[max(sorted(free), key=free.__getitem__)] if free else set()
