"""Remedies and the nearest sets, as `explain` and `status` print them."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from extender.cli.sections import table
from extender.core.explanation.sets import NearSet


def remedies_table(remedies: Sequence[str]) -> RenderableType:
    return table(("", ""), (("-", remedy) for remedy in remedies))


def nearest_table(nearest: Sequence[NearSet]) -> RenderableType:
    return table(["NODE", "GPUS", "IN THE WAY"], _nearest_rows(nearest))


def _nearest_rows(nearest: Sequence[NearSet]) -> Iterator[tuple[str, str, str]]:
    for near in nearest:
        first, *others = list(_obstacles(near)) or ["nothing"]
        yield near.node, ",".join(near.devices), first
        yield from (("", "", obstacle) for obstacle in others)


def _obstacles(near: NearSet) -> Iterator[str]:
    if near.closed:
        yield near.closed
    if near.unavailable:
        yield f"the partition is unavailable: {near.unavailable}"
    for device, reason in near.withheld.items():
        yield f"chip {device} is withheld: {reason}"
    for hold in near.holds:
        yield f"held for {hold.holder} ({hold.why})"
    for pod in near.pods:
        movable = ", movable" if pod.movable else ""
        yield f"{pod.namespaced_name} on {','.join(pod.devices)}, priority {pod.priority}{movable}"
