"""Works out the valid sets from which GPUs NVLink joins."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from extender.records.topology import Mesh, Partition

Peers = Mapping[str, frozenset[str]]
"""For each GPU, in PCI order, those that it reaches over NVLink, directly or through a switch."""

_LARGEST_CLIQUE = 4  # The most that any board with partial links joins all to all.


def valid_sets(
    peers: Peers, *, any_set: bool = False
) -> tuple[tuple[Partition, ...], tuple[Mesh, ...]]:
    """A pod gets GPUs that all reach each other, or else whole islands of them.

    With no NVLink at all, any set is valid.
    """
    if not peers:
        return (), ()
    islands = _islands(peers)
    if any_set or len(islands) == len(peers):
        return (), (_any_of([(gpu,) for gpu in peers]),)
    sets: list[tuple[str, ...]] = [(gpu,) for gpu in peers]
    meshes = []
    for island in islands:
        if len(island) > 2 and _all_to_all(island, peers):
            meshes.append(_any_of([(gpu,) for gpu in island]))
            sets = [members for members in sets if members[0] not in island]
        else:
            sets += [*_cliques(island, peers), island]
    linked = [island for island in islands if len(island) > 1]
    if len(linked) > 1:
        meshes.append(_any_of(linked))
    if len(linked) < len(islands):
        sets.append(tuple(peers))
    return tuple(Partition(devices=members) for members in dict.fromkeys(sets)), tuple(meshes)


def _islands(peers: Peers) -> list[tuple[str, ...]]:
    islands: list[tuple[str, ...]] = []
    for first in peers:
        if any(first in island for island in islands):
            continue
        reached = {first}
        while more := {peer for gpu in reached for peer in peers[gpu]} - reached:
            reached |= more
        islands.append(tuple(gpu for gpu in peers if gpu in reached))
    return islands


def _all_to_all(gpus: Sequence[str], peers: Peers) -> bool:
    return all(second in peers[first] for first, second in combinations(gpus, 2))


def _cliques(island: Sequence[str], peers: Peers) -> Iterator[tuple[str, ...]]:
    for size in range(2, _LARGEST_CLIQUE + 1):
        yield from (gpus for gpus in combinations(island, size) if _all_to_all(gpus, peers))


def _any_of(cells: Sequence[tuple[str, ...]]) -> Mesh:
    sizes = {0}
    for cell in cells:
        sizes |= {size + len(cell) for size in sizes}
    return Mesh(cells=tuple(cells), sizes=tuple(sorted(sizes - {0})))
