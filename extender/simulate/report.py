"""A comparison as one HTML page that can be mailed or archived."""

from html import escape

from extender.core.units import format_duration
from extender.simulate import plots
from extender.simulate.comparison import Comparison
from extender.simulate.score import HOUR

_DAY = 24 * HOUR
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 860px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; text-align: right; border-bottom: 1px solid #8884; }
th:first-child, td:first-child { text-align: left; }
svg { width: 100%; font-size: 13px; }
svg text { fill: currentColor; }
.grid { stroke: #8884; }
.key { margin-right: 1rem; white-space: nowrap; }
.key::before { content: ""; display: inline-block; width: 1.2em; height: .3em;
  margin: 0 .4em .2em 0; background: var(--colour); }
"""


def render(comparison: Comparison) -> str:
    title = escape(comparison.headline())
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>\n<h1>{title}</h1>",
            "<p>A GPU is stranded while it is free and a waiting pod could use it if the fleet "
            "were one pool. An invalid set is one whose GPUs cannot talk over the fabric.</p>",
            _table(comparison.table()),
            *(f"<p>{escape(note)}</p>" for note in comparison.notes()),
            _totals(comparison),
            _over_time(comparison),
            *_waits(comparison),
            "</html>\n",
        ]
    )


def _table(table: list[list[str]]) -> str:
    rows = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(table, ["th", *["td"] * (len(table) - 1)], strict=True)
    )
    return f'<div class="table"><table>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'


def _totals(comparison: Comparison) -> str:
    title = "Stranded GPU-hours"
    hours = {policy: score.stranded_gpu_hours for policy, score in comparison.scores.items()}
    values = {policy: (value, f"{value:,.0f}") for policy, value in hours.items()}
    return f"<h2>{title}</h2>\n{plots.bars(title, values)}"


def _over_time(comparison: Comparison) -> str:
    title = "Stranded GPU-hours so far"
    span = max(score.curve[-1][0] for score in comparison.scores.values())
    unit, seconds = ("days", _DAY) if span > 3 * _DAY else ("hours", HOUR)
    curves = {
        policy: [(moment / seconds, hours) for moment, hours in score.curve]
        for policy, score in comparison.scores.items()
    }
    keys = " ".join(
        f'<span class="key" style="--colour: {plots.colour(index)}">{escape(policy)}</span>'
        for index, policy in enumerate(curves)
    )
    plot = plots.lines(title, f"{unit} since the first job", curves)
    return f"<h2>{title}</h2>\n<p>{keys}</p>\n{plot}"


def _waits(comparison: Comparison) -> list[str]:
    sections = []
    for size in sorted({task.workload.size for task in comparison.trace.tasks}, reverse=True):
        title = f"Mean wait of {size}-GPU pods"
        waits = {policy: score.mean_wait.get(size) for policy, score in comparison.scores.items()}
        values = {
            policy: (0.0, "none started") if wait is None else (wait, format_duration(wait))
            for policy, wait in waits.items()
        }
        sections.append(f"<h2>{title}</h2>\n{plots.bars(title, values)}")
    return sections
