"""Draws one node's devices under the sets that they form. Colour adds nothing that text lacks.

╭┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄ 8 ┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄╮
╭┄┄┄┄┄┄┄┄┄ 4 ┄┄┄┄┄┄┄┄┄╮ ┏━━━━━━━ 4 free ━━━━━━┓
╭┄┄┄ 2 ┄┄┄╮ ╭┄┄┄ 2 ┄┄┄╮ ┏━ 2 free ┓ ┏━ 2 free ┓
  0     1     2     3     4     5     6     7
  A     A     x     ·     ·     ·     ·     ·
A  0,1  team/train
x  2    withheld: Xid 79
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import cycle
from string import ascii_uppercase, digits
from typing import NamedTuple, Self

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from extender.cli.options import first_few, plain, printable
from extender.core.board import Board, bits, union
from extender.core.layout import Layout
from extender.core.node_info import NO_LAYOUT, NodeInfo
from extender.core.status.groups import Group, arrange
from extender.core.status.nodes import pods_on, withheld_words
from extender.core.status.summary import shape_of

FREE, WITHHELD, HELD = "·", "x", "h"
FREE_STYLE, USED_STYLE, WITHHELD_STYLE, HELD_STYLE = "green", "blue", "bold red", "magenta"

_COLUMN = 6
_SETS_LISTED = 6


class _Entry(NamedTuple):
    """A line of the legend."""

    symbol: str
    style: str
    mask: int
    text: str


@dataclass(frozen=True)
class NodeDrawing:
    """Print it with rich. Every text may come straight from the cluster."""

    layout: Layout
    owners: Mapping[str, Iterable[str]] = field(default_factory=dict)  # Pod's name to device ids.
    withheld: Mapping[str, str] = field(default_factory=dict)  # Device id to reason.
    held: Mapping[str, Iterable[str]] = field(default_factory=dict)  # For whom, to device ids.
    offered: Board | None = None  # The sets that a new pod may get, if not the whole table.

    @classmethod
    def of(cls, info: NodeInfo) -> Self:
        owners = {pod_on_node.namespaced_name: pod_on_node.devices for pod_on_node in pods_on(info)}
        held: dict[str, list[str]] = {}
        for hold in info.holds:
            held.setdefault(f"{hold.holder} ({hold.why})", []).extend(hold.devices)
        offered = NO_LAYOUT.board if shape_of(info).closure else info.host.board
        return cls(info.layout, owners, withheld_words(info), held, offered)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        entries = list(self._entries())
        busy = union(entry.mask for entry in entries)
        labels = short_labels(self.layout)
        drawn: set[int] = set()
        for band in _bands(arrange(self.layout.board), max(2, (options.max_width + 1) // _COLUMN)):
            order = [position for group in band for position in group.positions()]
            for row in self._rows(band):
                drawn.update(group.mask for group in row)
                yield self._brackets(row, order, busy)
            yield _cells((labels[position], "") for position in order)
            yield _cells(_symbol(entries, position) for position in order)
        if entries:
            yield self._legend(entries)
        yield from self._undrawn_sets(drawn, busy, labels)

    @property
    def _offer(self) -> Board:
        return self.offered or self.layout.board

    def _entries(self) -> Iterator[_Entry]:
        mask = self.layout.mask
        owned = sorted(
            ((mask(ids), name) for name, ids in self.owners.items()), key=lambda o: o[0] & -o[0]
        )
        for letter, (devices, name) in zip(cycle(ascii_uppercase), owned):
            yield _Entry(letter, USED_STYLE, devices, name)
        for reason in dict.fromkeys(self.withheld.values()):
            devices = mask(each for each, its in self.withheld.items() if its == reason)
            yield _Entry(WITHHELD, WITHHELD_STYLE, devices, f"withheld: {reason}")
        for holder, ids in self.held.items():
            yield _Entry(HELD, HELD_STYLE, mask(ids), f"held for {holder}")

    def _rows(self, band: list[Group]) -> Iterator[list[Group]]:
        """The groups that get a bracket, outermost first."""
        board = self.layout.board
        while band:
            if row := [g for g in band if g.parts and _is_set_or_mesh(board, g.mask)]:
                yield row
            band = [part for group in band for part in group.parts]

    def _brackets(self, row: list[Group], order: list[int], busy: int) -> Text:
        line = Text(no_wrap=True)
        for group in row:
            line.pad_right(order.index(group.positions()[0]) * _COLUMN - len(line))
            size = group.mask.bit_count()
            name = f"mesh of {size}" if _is_mesh(self.layout.board, group.mask) else str(size)
            inner = size * _COLUMN - 3
            if not group.mask & busy and self._offer.is_valid(group.mask):
                line.append(f"┏{f' {name} free '[:inner].center(inner, '━')}┓", FREE_STYLE)
            else:
                line.append(f"╭{f' {name} '[:inner].center(inner, '┄')}╮", "dim")
        return line

    def _legend(self, entries: list[_Entry]) -> Table:
        table = Table.grid(padding=(0, 2))
        table.add_column()
        table.add_column(max_width=40, overflow="fold")
        table.add_column(overflow="fold")
        for entry in entries:
            devices = ",".join(self.layout.ids(entry.mask)) or "?"
            table.add_row(Text(entry.symbol, entry.style), plain(devices), plain(entry.text))
        return table

    def _undrawn_sets(self, drawn: set[int], busy: int, labels: list[str]) -> Iterator[Text]:
        """The free partitions that cross the drawn ones, or are wider than the terminal."""
        free = [mask for mask in sorted(self._offer.partitions - drawn) if not mask & busy]
        for size in sorted({mask.bit_count() for mask in free} - {1}, reverse=True):
            masks = [mask for mask in free if mask.bit_count() == size]
            sets = [f"({' '.join(labels[p] for p in bits(mask))})" for mask in masks]
            if size == self.layout.board.width:
                sets = ["the whole node"]
            yield Text(f"also free as {size}: {first_few(sets, _SETS_LISTED, ' ')}", FREE_STYLE)


def short_labels(layout: Layout) -> list[str]:
    """A heading for each device: its id, else the number that ends it, else its position."""
    ids = [printable(device.id) for device in layout.devices]
    numbers = [each.removeprefix(each.rstrip(digits)) for each in ids]
    for labels in (ids, numbers):
        if len({each for each in labels if 0 < len(each) < _COLUMN and each.isascii()}) == len(ids):
            return labels
    return [f"#{position}" for position in range(len(ids))]


def _is_mesh(board: Board, mask: int) -> bool:
    return any(union(mesh.cells) == mask for mesh in board.meshes)


def _is_set_or_mesh(board: Board, mask: int) -> bool:
    return board.is_valid(mask) or _is_mesh(board, mask)


def _bands(board: Group, columns: int) -> Iterator[list[Group]]:
    """Wrap the board into lines, breaking only the groups that are too wide for one."""
    band: list[Group] = []
    for group in _no_wider(board, columns):
        if sum(each.mask.bit_count() for each in (*band, group)) > columns:
            yield band
            band = []
        band.append(group)
    yield band


def _no_wider(group: Group, columns: int) -> Iterator[Group]:
    if group.mask.bit_count() <= columns:
        yield group
    else:
        for part in group.parts:
            yield from _no_wider(part, columns)


def _symbol(entries: list[_Entry], position: int) -> tuple[str, str]:
    here = [entry for entry in entries if entry.mask >> position & 1]
    if not here:
        return FREE, FREE_STYLE
    return "".join(entry.symbol for entry in here)[: _COLUMN - 1], here[-1].style


def _cells(cells: Iterable[tuple[str, str]]) -> Text:
    line = Text(" ", no_wrap=True).join(Text(t.center(_COLUMN - 1), style) for t, style in cells)
    line.rstrip()
    return line
