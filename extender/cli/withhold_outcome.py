"""What one edit of the withhold annotation did to a node, in words and as JSON."""

from collections.abc import Iterator
from dataclasses import replace

from extender.cli.drawing import NodeDrawing
from extender.cli.options import first_few
from extender.core.layout import Partition
from extender.core.node_info import NodeInfo
from extender.records import withhold as annotation
from extender.records.base import Json
from extender.records.withhold import Entry

_SETS_NAMED = 8


class Withheld:
    """A node before or after the edit. Its sets are counted as if no pod were on it."""

    def __init__(self, info: NodeInfo, entries: list[Entry]) -> None:
        self.info, self.entries = info, entries
        # Read here, because a node with one unmatched entry is loaded with none of them.
        self.typed = annotation.withheld_by(entries, info.layout.devices)
        self.withheld = {**info.withheld_reasons, **self.typed}
        spoiled = info.layout.mask(self.withheld)
        self.sets = [each for each in info.node.offered_partitions() if not each.mask & spoiled]
        self.room = info.host.board.capacities(spoiled)


class Outcome:
    def __init__(self, name: str, before: Withheld, after: Withheld) -> None:
        self._name, self._before, self._after = name, before, after
        self._info = after.info
        self._layout = after.info.layout
        self._chips = [each.id for each in annotation.match_devices(name, self._layout.devices)]
        self.changed = before.entries != after.entries

    def sentences(self) -> Iterator[str]:
        node = self._info.node.name
        if not self._chips:
            yield f"Removed the entry {self._name!r}, which matched no device of {node}."
        for chip in self._chips:
            yield from self._about(chip, f"{chip} on {node}")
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
            "devices": [
                {"id": chip, "withheld": self._after.withheld.get(chip), "pods": self._pods(chip)}
                for chip in self._chips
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
        if not now and (cause := self._after.withheld.get(chip)):
            if cause == was:
                yield "It stays withheld until the node's plugin has taken this in."
            else:
                yield f"It stays withheld for another cause: {cause}."
        pods = self._pods(chip)
        yield from (f"Pod {pod} is on it, and is left alone." for pod in pods)
        if not pods:
            unknown = not all(self._info.owners.values())
            yield "A pod whose devices are unknown may be on it." if unknown else "No pod is on it."

    def _pods(self, chip: str) -> list[str]:
        bit = self._layout.mask([chip])
        return [self._pod_name(uid) for uid, mask in self._info.owners.items() if mask & bit]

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
