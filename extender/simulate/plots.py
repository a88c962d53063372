"""Line and bar plots as SVG that needs no script and no other file."""

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil, floor, log10
from typing import NamedTuple

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

_WIDTH, _HEIGHT = 860, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 30, 12, 46
_BAR = 24
_CHARACTER = 7  # About how wide one is.
_MOST_LABELS = 16
_NEGLIGIBLE = 1e-9


class Series(NamedTuple):
    """How one policy is drawn, the same in every plot."""

    name: str
    colour: str
    flawed: bool = False  # Drawn hollow or dashed, so that it does not pass for a real choice.


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def bars(title: str, values: Mapping[Series, tuple[float, str]]) -> str:
    """A bar for each series, from its value and the words for that value."""
    longest = max(value for value, _ in values.values()) or 1
    left = _CHARACTER * max(len(series.name) for series in values) + 20
    widest = _WIDTH - left - _CHARACTER * max(len(words) for _, words in values.values()) - 20
    shapes = []
    for index, (series, (value, words)) in enumerate(values.items()):
        top, length = index * _BAR, value / longest * widest
        paint = f'fill="none" {_stroke(series)}' if series.flawed else f'fill="{series.colour}"'
        shapes += [
            _text(left - 10, top + 16, series.name, "end"),
            f'<rect x="{left}" y="{top + 3}" width="{length:.1f}" height="{_BAR - 6}" {paint}/>',
            _text(left + length + 8, top + 16, words, "start"),
        ]
    return _svg(title, len(values) * _BAR, shapes)


def lines(
    title: str,
    unit: str,
    curves: Mapping[Series, Sequence[tuple[float, float]]],
    steps: Sequence[float] = (),
) -> str:
    """A line for each series. The horizontal axis, in `unit`, has `steps` or starts at 0."""
    across = steps or _ticks(max(x for curve in curves.values() for x, _ in curve))
    up = _ticks(max(y for curve in curves.values() for _, y in curve))

    def left(x: float) -> float:
        return _LEFT + (x - across[0]) / (across[-1] - across[0]) * (_WIDTH - _LEFT - _RIGHT)

    def top(y: float) -> float:
        return _HEIGHT - _BOTTOM - y / up[-1] * (_HEIGHT - _TOP - _BOTTOM)

    labelled = across[:: ceil(len(across) / _MOST_LABELS)]
    shapes = [_text(left(x), top(0) + 18, f"{x:,.10g}", "middle") for x in labelled]
    shapes.append(_text(left((across[0] + across[-1]) / 2), _HEIGHT - 6, unit, "middle"))
    for y in up:
        shapes.append(f'<path class="grid" d="M{_LEFT} {top(y):.1f}H{_WIDTH - _RIGHT}"/>')
        shapes.append(_text(_LEFT - 8, top(y) + 4, f"{y:,.10g}", "end"))
    for series, curve in reversed(list(curves.items())):
        points = " ".join(f"{left(x):.1f},{top(y):.1f}" for x, y in curve)
        shapes.append(
            f'<polyline points="{points}" fill="none" {_stroke(series)}>'
            f"<title>{escape(series.name)}</title></polyline>"
        )
        shapes += [
            f'<circle cx="{left(x):.1f}" cy="{top(y):.1f}" r="3" fill="{series.colour}"/>'
            for x, y in (curve if steps else ())
        ]
    return _svg(title, _HEIGHT, shapes)


def _stroke(series: Series) -> str:
    dashes = ' stroke-dasharray="6 4"' if series.flawed else ""
    return f'stroke="{series.colour}" stroke-width="2"{dashes}'


def _ticks(highest: float) -> list[float]:
    """Round numbers from 0 to at least the highest."""
    highest = highest if highest > _NEGLIGIBLE else 1
    magnitude = 10.0 ** floor(log10(highest))
    step = next(part * magnitude for part in (0.2, 0.5, 1, 2) if highest <= 7 * part * magnitude)
    return [index * step for index in range(ceil(highest / step) + 1)]


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _svg(title: str, height: int, shapes: list[str]) -> str:
    opening = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">'
    return "\n".join([opening, *shapes, "</svg>"])
