"""A comparison as one HTML page that can be mailed or archived."""

from collections.abc import Iterable, Iterator
from html import escape
from operator import attrgetter

from extender.core.units import format_duration
from extender.core.words import counted
from extender.simulate import plots
from extender.simulate.comparison import Comparison, Table
from extender.simulate.conclusion import conclude
from extender.simulate.plots import Series
from extender.simulate.trace import HOUR

_UNITS = (("days", 24 * HOUR), ("hours", HOUR), ("minutes", 60))
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 860px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
h3 { font-size: 1rem; margin-bottom: .4rem; }
li { overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .35rem .6rem; text-align: right; border-bottom: 1px solid #8884; }
th:first-child, td:first-child { text-align: left; }
svg { width: 100%; min-width: 620px; font-size: 13px; }
svg text { fill: currentColor; }
.grid { stroke: #8884; }
.key { margin-right: 1rem; white-space: nowrap; }
.key::before { content: ""; display: inline-block; width: 1.6em;
  margin: 0 .4em .25em 0; border-top: 3px var(--line); }
"""


def render(comparison: Comparison) -> str:
    title = escape(comparison.headline())
    answer, *details = conclude(comparison).sentences
    totals, by_size, *by_fleet = comparison.tables()
    series = {
        policy: Series(
            policy,
            plots.colour(comparison.policies.index(policy)),
            flawed=bool(comparison.invalid_sets(policy)),
        )
        for policy in comparison.ranking
    }
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>",
            f"<h1>{escape(answer)}</h1>\n{_list(details)}\n<p>{title}.</p>",
            _table(totals),
            "<p>A GPU is stranded while it is free and a waiting job could use it if the fleet "
            "were one pool. The wait per GPU counts each job once for each of its GPUs. An invalid "
            "set is one whose GPUs cannot talk over the fabric.</p>",
            _stranded(comparison, series),
            *_by_fleet(comparison, series, by_fleet),
            _table(by_size),
            *_by_size(comparison, series),
            _over_time(comparison, series),
            f"<h2>What was replayed</h2>\n{_list(comparison.notes())}",
            "</html>\n",
        ]
    )


def _list(items: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def _table(table: Table) -> str:
    tags = ["th", *["td"] * (len(table.rows) - 1)]
    rows = "".join(
        f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>"
        for row, tag in zip(table.rows, tags, strict=True)
    )
    return f'<h2>{escape(table.title)}</h2>\n<div class="wide"><table>{rows}</table></div>'


def _marked(words: str, series: Series) -> str:
    return f"{words} (invalid sets)" if series.flawed else words


def _keys(series: Iterable[Series]) -> str:
    keys = (
        f'<span class="key" style="--line: {"dashed" if each.flawed else "solid"} {each.colour}">'
        f"{escape(_marked(each.name, each))}</span>"
        for each in series
    )
    return f"<p>{' '.join(keys)}</p>"


def _figure(title: str, plot: str, keys: str = "") -> str:
    return f'<h3>{escape(title)}</h3>{keys}\n<div class="wide">{plot}</div>'


def _stranded(comparison: Comparison, series: dict[str, Series]) -> str:
    title, values = "Stranded GPU-hours", {}
    for policy, each in series.items():
        hours, invalid = comparison.stranded(policy), comparison.invalid_sets(policy)
        mark = f", with {counted(invalid, 'invalid set')}" if invalid else ""
        values[each] = hours, f"{hours:,.0f}{mark}"
    return _figure(title, plots.bars(title, values))


def _by_fleet(
    comparison: Comparison, series: dict[str, Series], tables: list[Table]
) -> Iterator[str]:
    nodes = [fleet.nodes for fleet in comparison.fleets]
    for table, measure in zip(tables, ("wait_per_job", "wait_per_gpu"), strict=False):
        waits = {it: list(map(attrgetter(measure), comparison.scores(it))) for it in series}
        unit, seconds = _unit(max(map(max, waits.values())))
        curves = {
            series[policy]: [
                (count, wait / seconds) for count, wait in zip(nodes, each, strict=True)
            ]
            for policy, each in waits.items()
        }
        title = f"{table.title}, in {unit}"
        yield _table(table)
        yield _figure(title, plots.lines(title, "nodes", curves, nodes), _keys(curves))


def _by_size(comparison: Comparison, series: dict[str, Series]) -> Iterator[str]:
    for jobs in comparison.size_classes:
        title, values = f"Mean wait of jobs of {jobs}", {}
        for policy, each in series.items():
            wait = comparison.wait(policy, jobs)
            words = "none started" if wait is None else format_duration(wait)
            values[each] = wait or 0.0, _marked(words, each)
        yield _figure(title, plots.bars(title, values))


def _over_time(comparison: Comparison, series: dict[str, Series]) -> str:
    fleet = comparison.fleets[len(comparison.fleets) // 2]
    title = f"Stranded GPU-hours so far, on {counted(fleet.nodes, 'node')}"
    unit, seconds = _unit(max(score.curve[-1][0] for score in fleet.scores.values()))
    curves = {
        each: [(moment / seconds, hours) for moment, hours in fleet.scores[policy].curve]
        for policy, each in series.items()
    }
    plot = plots.lines(title, f"{unit} since the first job", curves)
    return f"<h2>Over time</h2>\n{_figure(title, plot, _keys(curves))}"


def _unit(longest: float) -> tuple[str, float]:
    return next((unit for unit in _UNITS if longest > 3 * unit[1]), _UNITS[-1])
