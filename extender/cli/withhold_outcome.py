"""What one edit of the withhold annotation did to a node, in words and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from extender.cli.drawing import NodeDrawing
from extender.cli.options import first_few
from extender.core.layout import Partition
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.records import withhold as annotation
from extender.records.base import Json, write_time
from extender.records.withheld_by import read_attributions

_SETS_NAMED = 8


class Eviction(NamedTuple):
    """Neither evicted nor refused: the pod was terminating already."""

    evicted: bool
    refusal: str | None = None


class Withheld:
    """A node before or after the edit. Its sets are counted as if no pod were on it."""

    def __init__(self, info: NodeInfo, annotations: Mapping[str, str]) -> None:
        self.info = info
        self.entries = annotation.read_entries(annotations.get(annotation.KEY, ""))
        # Read here, because a node with one unmatched entry is loaded with none of them.
        self.typed = annotation.withheld_by(self.entries, info.layout.devices)
        self.attributions = read_attributions(annotations, self.typed, info.layout.devices)
        self.withheld = {**info.withheld_reasons, **self.typed}
        spoiled = info.layout.mask(self.withheld)
        self.sets = [each for each in info.node.offered_partitions() if not each.mask & spoiled]
        self.room = info.host.board.capacities(spoiled)


class Outcome:
    def __init__(self, names: Sequence[str], before: Withheld, after: Withheld) -> None:
        self._before, self._after = before, after
        self._info = after.info
        self._layout = after.info.layout
        matches = {name: annotation.match_devices(name, self._layout.devices) for name in names}
        self._strays = [name for name, chips in matches.items() if not chips]
        self._chips = list(dict.fromkeys(chip.id for chips in matches.values() for chip in chips))
        self.changed = before.entries != after.entries
        self.evictions: dict[str, Eviction] = {}  # By the pod's UID.

    def pods(self) -> list[Pod]:
        """Those on the named chips that the API server still has."""
        allocations = self._info.allocations
        return [allocations[uid].pod for uid in self._owners(*self._chips) if uid in allocations]

    def not_evicted(self) -> list[str]:
        return [self._pod_name(uid) for uid, each in self.evictions.items() if each.refusal]

    def sentences(self) -> Iterator[str]:
        node = self._info.node.name
        for stray in self._strays:
            yield f"Removed the entry {stray!r}, which matched no device of {node}."
        for chip in self._chips:
            yield from self._about(chip, f"{chip} on {node}")
        yield from self._about_pods()
        for verb, sets in (("lost", self._lost()), ("regained", self._regained())):
            if sets:
                yield f"Sets {verb}: {first_few([*map(self._title, sets)], _SETS_NAMED, ', ')}."
        if room := [f"size {size} from {old} to {new}" for size, old, new in self._room()]:
            yield f"Pods that the empty node can take: {', '.join(room)}."
        if self._info.closed:
            yield f"The node is closed: {self._info.closed.text}."
        elif self._before.info.closed:
            yield "The node takes GPU pods again."

    def as_json(self) -> Json:
        closed = self._info.closed
        return {
            "node": self._info.node.name,
            "changed": self.changed,
            "annotation": annotation.write_entries(self._after.entries),
            "devices": list(map(self._chip_as_json, self._chips)),
            "evictions": [
                {"pod": self._pod_name(uid), **each._asdict()}
                for uid, each in self.evictions.items()
            ],
            "lost": list(map(self._set_as_json, self._lost())),
            "regained": list(map(self._set_as_json, self._regained())),
            "capacity": [{"size": n, "before": old, "after": new} for n, old, new in self._room()],
            "closed": closed.text if closed else None,
        }

    def drawing(self) -> NodeDrawing:
        return replace(NodeDrawing.of(self._info), withheld=self._after.withheld)

    def _about(self, chip: str, title: str) -> Iterator[str]:
        was, now = self._before.typed.get(chip), self._after.typed.get(chip)
        if now:
            why = "" if now == annotation.DEFAULT_REASON else f" ({now})"
            yield f"Chip {title} {'was already' if was == now else 'is now'} withheld{why}."
        else:
            yield f"Chip {title} {'is released' if was else 'was not withheld by an operator'}."
        if was and was == now and (earlier := self._before.attributions.get(chip)):
            who = earlier.user or "an operator"
            yield f"That was done by {who} at {write_time(earlier.at.timestamp())}."
        if not now and (cause := self._after.withheld.get(chip)):
            if cause == was:
                yield "It stays withheld until the node's plugin has taken this in."
            else:
                yield f"It stays withheld for another cause: {cause}."

    def _about_pods(self) -> Iterator[str]:
        owners, one = self._owners(*self._chips), len(self._chips) == 1
        for uid in owners:
            chips = self._layout.ids(self._info.owners[uid] & self._layout.mask(self._chips))
            place = "it" if one else ", ".join(chips)
            yield f"Pod {self._pod_name(uid)} is on {place}, and {self._fate(uid)}."
        free = self._layout.mask(self._chips) & ~self._info.used
        if free and not all(self._info.owners.values()):
            yield f"A pod whose devices are unknown may be on {'it' if one else 'them'}."
        elif self._chips and not owners:
            yield f"No pod is on {'it' if one else 'them'}."

    def _fate(self, uid: str) -> str:
        if (eviction := self.evictions.get(uid)) is None:
            return "is left alone"
        if eviction.refusal:
            return f"was not evicted: {eviction.refusal.rstrip('.')}"
        if not eviction.evicted:
            return "is terminating already"
        owned = self._info.allocations[uid].pod.owner
        return "is evicted" if owned else "is evicted. It has no controller to create it again"

    def _owners(self, *chips: str) -> list[str]:
        named = self._layout.mask(chips)
        return [uid for uid, mask in self._info.owners.items() if mask & named]

    def _chip_as_json(self, chip: str) -> Json:
        pods = list(map(self._pod_name, self._owners(chip)))
        known: Json = {"id": chip, "withheld": self._after.withheld.get(chip), "pods": pods}
        if attribution := self._after.attributions.get(chip):
            known |= {"by": attribution.user, "since": write_time(attribution.at.timestamp())}
        return known

    def _pod_name(self, uid: str) -> str:
        allocation = self._info.allocations.get(uid)
        return allocation.pod.namespaced_name if allocation else uid

    def _lost(self) -> list[Partition]:
        return [each for each in self._before.sets if each not in self._after.sets]

    def _regained(self) -> list[Partition]:
        return [each for each in self._after.sets if each not in self._before.sets]

    def _room(self) -> list[tuple[int, int, int]]:
        """Size, before and after. This also covers meshes, which have too many sets to name."""
        before, after = self._before.room, self._after.room
        sizes = sorted(before.keys() | after.keys(), reverse=True)
        counts = ((size, before.get(size, 0), after.get(size, 0)) for size in sizes)
        return [(size, old, new) for size, old, new in counts if old != new]

    def _title(self, partition: Partition) -> str:
        if partition.mask == self._layout.board.everything:
            return "the whole node"
        return f"({' '.join(self._layout.ids(partition.mask))})"

    def _set_as_json(self, partition: Partition) -> Json:
        return {"partition": partition.id, "devices": self._layout.ids(partition.mask)}
