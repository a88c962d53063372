"""Groups the GPUs that are close to each other, so that placement can prefer them."""

from collections.abc import Mapping, Sequence

from extender.records.topology import MOST_GROUPS, Group


def locality_groups(
    bridges: Mapping[str, Sequence[str]], link_counts: Mapping[tuple[str, str], int]
) -> tuple[Group, ...]:
    """`bridges` has the PCI bridges above each GPU. GPUs that share one are under one switch."""
    below: dict[str, list[str]] = {}
    for gpu, above in bridges.items():
        for bridge in above:
            below.setdefault(bridge, []).append(gpu)
    switches = dict.fromkeys(tuple(gpus) for gpus in below.values() if 1 < len(gpus) < len(bridges))
    groups = [Group(devices=gpus, links=count) for gpus, count in _linked(link_counts).items()]
    return (*groups, *(Group(devices=gpus) for gpus in switches))[:MOST_GROUPS]


def _linked(link_counts: Mapping[tuple[str, str], int]) -> dict[tuple[str, ...], int]:
    """The GPUs of one bridge, which are joined alike and to no others, or else each pair."""
    neighbours: dict[str, dict[str, int]] = {}
    for (one, other), count in link_counts.items():
        neighbours.setdefault(one, {})[other] = neighbours.setdefault(other, {})[one] = count
    groups: dict[tuple[str, ...], int] = {}
    for pair, count in link_counts.items():
        around = {pair[0], *neighbours[pair[0]]}
        alike = all(neighbours[gpu] == dict.fromkeys(around - {gpu}, count) for gpu in around)
        groups[tuple(sorted(around)) if alike else pair] = count
    return groups
