"""Headings and tables, in the one style that `status` and `explain` print."""

from collections.abc import Iterable, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from extender.cli.options import plain


def heading(title: str, shown: int = 0, total: int = 0) -> Text:
    count = f" ({shown:,} of {total:,})" if shown < total else f" ({total:,})" if total else ""
    return Text.assemble("\n", plain(title, "bold underline"), count)


def indented(part: RenderableType) -> Padding:
    return Padding(part, (0, 0, 0, 2), expand=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Padding:
    """With no headers it is a plain grid. Long cells fold, so that no name is cut short."""
    columns = (Column(header, overflow="fold") for header in headers)
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(headers), header_style="dim")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(str(cell)) for cell in row))
    return indented(grid)
