"""A node, as its annotations describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.board import Board
from extender.core.constraints import CORDON, Amounts, Taint
from extender.core.holds import HoldOrRestriction
from extender.core.layout import Layout, Partition

NO_TOPOLOGY = "the node has no fabricfit.io/topology; run the fabricfit plugin on it"
"""The one fault that is usually harmless: every node without GPUs has it."""


class PastMove(NamedTuple):
    """A pod that defragmentation moved off this node, and where its replacement was to land."""

    owner: str
    at: float
    node: str
    devices: tuple[str, ...]


class Withholder(NamedTuple):
    """Who withheld a chip with `fabricfit withhold`."""

    user: str | None  # None if the API server would not say.
    since: str  # In RFC 3339.


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    name: str
    resource_version: int = field(default=0, compare=False)
    managed: bool = True
    layout: Layout | None = None
    fault: str | None = None  # Why its records cannot be trusted, with the remedy.
    blocked: str | None = None  # Why its plugin wants no new pods for now.
    withheld: Mapping[str, str] = field(default_factory=dict)  # By the plugin or the operator.
    withholders: Mapping[str, Withholder] = field(default_factory=dict)  # By device id.
    active: frozenset[int] = frozenset()
    activates: bool = False  # Whether a pod can start only once its partition is active.
    active_only: bool = False
    unavailable: Mapping[int, str] = field(default_factory=dict)
    reported_allocations: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    holds_and_restrictions: tuple[HoldOrRestriction, ...] = ()
    domain: str | None = None
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    allocatable: Amounts | None = None  # None until the kubelet has reported it.
    moves: tuple[PastMove, ...] | str = ()  # Or why their record cannot be read.

    @property
    def all_taints(self) -> tuple[Taint, ...]:
        return (CORDON, *self.taints) if self.cordoned else self.taints

    def offered_partitions(self) -> list[Partition]:
        """The partitions that a new pod may get."""
        return [
            partition
            for partition in (self.layout.partitions if self.layout else ())
            if partition.id not in self.unavailable
            and (partition.id in self.active or not self.active_only)
        ]

    def offered_board(self) -> Board:
        """The sets that a new pod may get: the table, less what is unavailable or inactive."""
        if self.layout is None:
            return Board.of(0)
        board = self.layout.board
        if not self.unavailable and not self.active_only:
            return board
        masks = (partition.mask for partition in self.offered_partitions())
        meshes = () if self.active_only else board.meshes
        return Board.of(board.width, masks, meshes, board.locality)

    def partition_id(self, mask: int) -> int | None:
        return next((p.id for p in self.offered_partitions() if p.mask == mask), None)
