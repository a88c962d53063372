"""The default partition tables of NVIDIA's baseboards, by module id.

They serve the simulator, the demo and tests. A running node reports its own table, which an
operator may have replaced. The figures are from NVIDIA's Fabric Manager User Guide (2025); the two
8-GPU A100 tables are derived from its 16-GPU one.
"""

from collections.abc import Iterable, Sequence

from extender.records.topology import Device, Mesh, Partition, Topology
from extender.runtime.errors import UserError, suggestion

Table = dict[int, tuple[int, ...]]


def _runs(size: int, last: int) -> list[tuple[int, ...]]:
    return [tuple(range(first, first + size)) for first in range(1, last + 1, size)]


def _numbered(first: int, *groups: Iterable[tuple[int, ...]]) -> Table:
    return dict(enumerate((members for group in groups for members in group), first))


def _on_both_trays(sets: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    return sets + [tuple(module + 8 for module in members) for members in sets]


_HOPPER = _numbered(0, _runs(8, 8), _runs(4, 8), [(1, 3), (2, 4), (5, 7), (6, 8)], _runs(1, 8))
_BLACKWELL = _numbered(1, *(_runs(size, 8) for size in (8, 4, 2, 1)))
_A100_QUADS = _runs(4, 16)
_A100 = _numbered(
    0,
    _runs(16, 16),
    _runs(8, 16),
    [_A100_QUADS[low] + _A100_QUADS[high] for low, high in [(0, 2), (1, 3), (0, 3), (1, 2)]],
    *(_runs(size, 16) for size in (4, 2, 1)),
)
_V100_QUADS = _on_both_trays([(1, 4, 6, 7), (2, 3, 5, 8)])
_V100 = _numbered(
    0,
    _runs(16, 16),
    _runs(8, 16),
    [_V100_QUADS[0] + _V100_QUADS[2], _V100_QUADS[1] + _V100_QUADS[3]],
    _V100_QUADS,
    _on_both_trays([(1, 4), (2, 3), (5, 8), (6, 7)]),
    _runs(1, 16),
)

TABLES: dict[str, Table] = {
    "hgx-2-v100-16gpu": _V100,
    "hgx-a100-16gpu": _A100,
    "hgx-a100-8gpu": {number: gpus for number, gpus in _A100.items() if max(gpus) <= 8},
    "hgx-a100-8gpu-top-tray": {number: gpus for number, gpus in _A100.items() if min(gpus) > 8},
    **dict.fromkeys(["hgx-h100", "hgx-h200", "hgx-h800", "hgx-h20"], _HOPPER),
    **dict.fromkeys(["hgx-b200", "hgx-b300"], _BLACKWELL),
}
MESHES = {"gb200": 4}
"""The boards on which any set works and none needs activation, with their number of GPUs."""
BOARDS = (*TABLES, *MESHES)


def board_topology(
    name: str, modules: Sequence[int] | None = None, resource: str = "nvidia.com/pgpu"
) -> Topology:
    """A node with this board. Device "0" is the first of `modules`, by default the lowest."""
    if name not in BOARDS:
        raise UserError(f"there is no board {name!r}; {suggestion(name, list(BOARDS))}")
    table, in_mesh = TABLES.get(name, {}), range(1, MESHES.get(name, 0) + 1)
    modules = modules or sorted(set(in_mesh).union(*table.values()))
    ids = {module: str(position) for position, module in enumerate(modules)}
    mesh = Mesh(cells=tuple((ids[module],) for module in in_mesh), sizes=tuple(in_mesh))
    return Topology(
        resource=resource,
        devices=tuple(Device(id=device, module=module) for module, device in ids.items()),
        partitions=tuple(
            Partition(id=number, devices=tuple(ids[module] for module in members))
            for number, members in table.items()
        ),
        meshes=(mesh,) if in_mesh else (),
    )
