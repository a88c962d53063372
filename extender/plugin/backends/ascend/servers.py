"""The valid sets of each kind of server. They follow from physical ids and from nothing else."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from extender.plugin.backends.ascend.known_chips import Chip
from extender.plugin.backends.ascend.output import MappedChip
from extender.plugin.backends.ascend.settings import AscendSettings, Family
from extender.records.topology import Device, Mesh, Partition, Topology

Group = tuple[int, ...]
Cells = Sequence[Group]
Sets = tuple[list[Group], list[tuple[Cells, Iterable[int]]]]
"""Partitions, and meshes with their sizes."""

_FIRST_GENERATION_RING = 4
_RING = 8
_NAMES: dict[Family, str] = {
    "310P": r"310P.*",
    "910A": r"910(A|Pro[AB]|PremiumA)?",
    "910B": r"(910B|A2G)[0-9].*",
}


def plain_name(chip: MappedChip) -> str:
    return chip.name.removeprefix("Ascend").strip()


def is_unsupported(chip: MappedChip) -> bool:
    """The 950 has other commands, ids and device nodes, so no family's rules would serve it."""
    return plain_name(chip).startswith("950")


def family_by_name(chip: MappedChip) -> Family | None:
    """The 910C calls itself Ascend910, and shows only by its extra column."""
    name = plain_name(chip)
    if name.startswith("910") and chip.physical is not None:
        return "910C"
    return next((family for family, form in _NAMES.items() if re.fullmatch(form, name)), None)


def family_by_wiring(links: Mapping[int, set[int]]) -> Family:
    """For the bare name 910B, which a first-generation part carries too."""
    return "910B" if max(map(len, links.values())) >= _FIRST_GENERATION_RING else "910A"


def product(family: Family) -> str:
    """The word in Huawei's resource name and device ids."""
    return "Ascend310P" if family == "310P" else "Ascend910"


def device_id(family: Family, physical: int) -> str:
    return f"{product(family)}-{physical}"


def describe(
    family: Family, chips: Iterable[Chip], settings: AscendSettings, resource: str | None
) -> Topology:
    ordered = sorted(chips, key=lambda chip: chip.physical)
    partitions, meshes = _RULES[family](ordered, settings)

    def ids(group: Group) -> tuple[str, ...]:
        return tuple(device_id(family, physical) for physical in group)

    return Topology(
        resource=resource or f"huawei.com/{product(family)}",
        devices=tuple(
            Device(
                id=device_id(family, chip.physical),
                module=chip.slot.card if chip.slot else None,
                pci=chip.pci,
                numa=chip.numa,
            )
            for chip in ordered
        ),
        partitions=tuple(Partition(devices=ids(group)) for group in partitions),
        meshes=tuple(
            Mesh(cells=tuple(map(ids, cells)), sizes=possible)
            for cells, sizes in meshes
            if (possible := tuple(size for size in sizes if size <= sum(map(len, cells))))
        ),
    )


def _sets_of_910a(chips: Sequence[Chip], _: AscendSettings) -> Sets:
    """Two rings of four, which only a pod of eight may span. A server of four is one ring."""
    everything = _physical(chips)
    if len(chips) <= _FIRST_GENERATION_RING:
        return [], [(_singles(everything), (1, 2, 4))]
    rings = _grouped(chips, lambda chip: chip.physical // _FIRST_GENERATION_RING)
    partitions = _of_size(_FIRST_GENERATION_RING, rings) + _of_size(8, [everything])
    return partitions, [(_singles(ring), (1, 2)) for ring in rings]


def _sets_of_910b(chips: Sequence[Chip], _: AscendSettings) -> Sets:
    """Any chips of a ring of eight. Across two rings, the same positions in each."""
    rings = _grouped(chips, lambda chip: chip.physical // _RING)
    opposites = _of_size(2, _grouped(chips, lambda chip: chip.physical % _RING))
    within = [(_singles(ring), range(1, _RING + 1)) for ring in rings]
    return [], [*within, (opposites, (10, 12, 14, 16))]


def _sets_of_910c(chips: Sequence[Chip], settings: AscendSettings) -> Sets:
    """One chip, or any number of whole modules."""
    modules = _of_size(2, _grouped(chips, lambda chip: chip.physical // 2))
    singles = [] if settings.whole_modules else _singles(_physical(chips))
    return singles, [(modules, range(2, len(chips) + 1, 2))]


def _sets_of_310p(chips: Sequence[Chip], settings: AscendSettings) -> Sets:
    """Any chips. Listing the two-chip cards as well makes small pods spare whole ones."""
    singles = _singles(_physical(chips))
    card_of = {chip.physical: chip.slot.card for chip in chips if chip.slot}
    located = [chip for chip in chips if chip.physical in card_of]
    cards = _of_size(2, _grouped(located, lambda chip: card_of[chip.physical]))
    if settings.one_card:
        return cards + singles, []
    return cards, [(singles, range(1, len(chips) + 1))]


_RULES: dict[Family, Callable[[Sequence[Chip], AscendSettings], Sets]] = {
    "910A": _sets_of_910a,
    "910B": _sets_of_910b,
    "910C": _sets_of_910c,
    "310P": _sets_of_310p,
}


def _physical(chips: Iterable[Chip]) -> Group:
    return tuple(chip.physical for chip in chips)


def _singles(group: Group) -> list[Group]:
    return [(physical,) for physical in group]


def _of_size(size: int, groups: Iterable[Group]) -> list[Group]:
    return [group for group in groups if len(group) == size]


def _grouped(chips: Sequence[Chip], key: Callable[[Chip], int]) -> list[Group]:
    return [
        _physical(chip for chip in chips if key(chip) == value)
        for value in sorted(set(map(key, chips)))
    ]
