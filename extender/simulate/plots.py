"""Line and bar plots as SVG that needs no script and no other file."""

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil, floor, log10

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c")
"""Okabe and Ito's palette, which colour-blind readers can tell apart."""

_WIDTH, _HEIGHT = 860, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 30, 12, 46
_BAR, _BAR_LABEL, _BAR_VALUE = 28, 190, 90
_NEGLIGIBLE = 1e-9


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def bars(title: str, values: Mapping[str, tuple[float, str]]) -> str:
    """A bar for each name, from its value and the words for that value."""
    longest = max(value for value, _ in values.values()) or 1
    shapes = []
    for index, (name, (value, words)) in enumerate(values.items()):
        top, length = index * _BAR, value / longest * (_WIDTH - _BAR_LABEL - _BAR_VALUE)
        shapes += [
            _text(_BAR_LABEL - 10, top + 19, name, "end"),
            f'<rect x="{_BAR_LABEL}" y="{top + 4}" width="{length:.1f}" height="{_BAR - 8}" '
            f'fill="{colour(index)}"/>',
            _text(_BAR_LABEL + length + 8, top + 19, words, "start"),
        ]
    return _svg(title, len(values) * _BAR, shapes)


def lines(title: str, unit: str, curves: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    """A line for each name, from the origin. `unit` labels the horizontal axis."""
    across = _ticks(max(x for curve in curves.values() for x, _ in curve))
    up = _ticks(max(y for curve in curves.values() for _, y in curve))

    def left(x: float) -> float:
        return _LEFT + x / across[-1] * (_WIDTH - _LEFT - _RIGHT)

    def top(y: float) -> float:
        return _HEIGHT - _BOTTOM - y / up[-1] * (_HEIGHT - _TOP - _BOTTOM)

    shapes = [_text(left(x), top(0) + 18, f"{x:,.10g}", "middle") for x in across]
    shapes.append(_text(left(across[-1] / 2), _HEIGHT - 6, unit, "middle"))
    for y in up:
        shapes.append(f'<path class="grid" d="M{_LEFT} {top(y):.1f}H{_WIDTH - _RIGHT}"/>')
        shapes.append(_text(_LEFT - 8, top(y) + 4, f"{y:,.10g}", "end"))
    for index, (name, curve) in reversed(list(enumerate(curves.items()))):
        points = " ".join(f"{left(x):.1f},{top(y):.1f}" for x, y in curve)
        shapes.append(
            f'<polyline points="{points}" fill="none" stroke="{colour(index)}" stroke-width="2">'
            f"<title>{escape(name)}</title></polyline>"
        )
    return _svg(title, _HEIGHT, shapes)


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
