"""The Grafana dashboard. Every extender reports the whole fleet, so gauges take the maximum."""

from collections.abc import Iterator
from typing import NamedTuple

from extender.lab.api import Json

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_GRID_WIDTH = 24
_RESOURCE = '{resource=~"$resource"}'


class Panel(NamedTuple):
    title: str
    meaning: str
    queries: dict[str, str]
    """By legend."""
    unit: str = "short"


def _fleet(metric: str, by: str = "resource") -> str:
    """Added up over the chosen resources."""
    kept = ", ".join(dict.fromkeys(["resource", "size", "state", by or "resource"]))
    replicas = f"max by ({kept}) (fabricfit_{metric}{_RESOURCE})"
    return f"sum by ({by}) ({replicas})" if by else f"sum({replicas})"


def _per_minute(metric: str, by: str) -> str:
    return f"60 * sum by ({by}) (rate(fabricfit_{metric}_total[$__rate_interval]))"


def _quantile(share: float, metric: str, by: str) -> str:
    buckets = f"rate(fabricfit_{metric}_bucket[$__rate_interval])"
    return f"histogram_quantile({share}, sum by (le, {by}) ({buckets}))"


_HEADLINES = [
    Panel("Leaders", "Should be 1.", {"": "sum(fabricfit_leader)"}),
    Panel(
        "Free GPUs",
        "Neither used, withheld nor held, and on an open node.",
        {"": f'sum(max by (resource) (fabricfit_gpus{_RESOURCE[:-1]}, state="free"}}))'},
    ),
    Panel("Stranded GPUs", "Free, but of no use to who waits.", {"": _fleet("stranded_gpus", "")}),
    Panel("Withheld chips", "No new pod gets them.", {"": _fleet("withheld_gpus", "")}),
    Panel("Waiting pods", "GPU pods with no node.", {"": _fleet("waiting_pods", "")}),
    Panel(
        "Longest wait", "The oldest waiting pod.", {"": "max(fabricfit_longest_wait_seconds)"}, "s"
    ),
]
_ROWS = {
    "Fleet": [
        Panel("GPUs", "The states add up to the fleet.", {"{{state}}": _fleet("gpus", "state")}),
        Panel(
            "GPUs in use by namespace",
            "Those of bound pods. All but the 50 largest namespaces add up as _other.",
            {"{{namespace}}": _fleet("namespace_gpus", "namespace")},
        ),
        Panel(
            "Free sets",
            "How many more pods fit, were all of one size.",
            {"size {{size}}": _fleet("free_sets", "size")},
        ),
        Panel(
            "Pods that cannot be placed",
            "Waiting pods beyond the free sets of their size.",
            {"size {{size}}": _fleet("unplaceable_pods", "size")},
        ),
        Panel(
            "Closed nodes",
            "Managed nodes that take no new GPU pods.",
            {"{{cause}}": "max by (cause) (fabricfit_closed_nodes)"},
        ),
        Panel(
            "Held GPUs",
            "Kept for a waiting pod or gang.",
            {"{{why}}": "max by (why) (fabricfit_held_gpus)"},
        ),
        Panel(
            "Gangs",
            "Those with an unfinished member, and those with a waiting one.",
            {"all": "max(fabricfit_gangs)", "waiting": "max(fabricfit_waiting_gangs)"},
        ),
    ],
    "Extender": [
        Panel(
            "Latency",
            "The 99th percentile of each verb.",
            {"{{verb}}": _quantile(0.99, "request_duration_seconds", "verb")},
            "s",
        ),
        Panel("Bindings", "A minute.", {"{{outcome}}": _per_minute("binds", "outcome")}),
        Panel(
            "Refusals",
            "Filter calls a minute that found no node.",
            {"{{reason}}": _per_minute("refusals", "reason")},
        ),
        Panel("Errors", "A minute.", {"{{verb}}": _per_minute("request_errors", "verb")}),
        Panel("Evictions", "A minute, by purpose.", {"{{why}}": _per_minute("evictions", "why")}),
        Panel(
            "Cache age",
            "The time since the API server last confirmed a watch.",
            {
                "extender": "max(fabricfit_cache_age_seconds)",
                "slowest plugin": "max(fabricfit_plugin_cache_age_seconds)",
            },
            "s",
        ),
    ],
    "Plugins": [
        Panel(
            "Admissions",
            "Pods a minute. Anything but `assigned` points to pods that bypass the scheduler.",
            {"{{outcome}}": _per_minute("plugin_admissions", "outcome")},
        ),
        Panel(
            "Activation time",
            "The 99th percentile of switching a partition.",
            {"{{operation}}": _quantile(0.99, "plugin_activation_seconds", "operation")},
            "s",
        ),
        Panel(
            "Nodes in trouble",
            "The ten with the most.",
            {
                "{{node}} blocked": "topk(10, fabricfit_plugin_blocked > 0)",
                "{{node}} withheld": (
                    "topk(10, sum by (node) (fabricfit_plugin_withheld_devices) > 0)"
                ),
            },
        ),
    ],
}


def _place(panels: list[Panel], kind: str, top: int, width: int, height: int) -> Iterator[Json]:
    for position, panel in enumerate(panels):
        line, x = divmod(position * width, _GRID_WIDTH)
        defaults = {"unit": panel.unit, "min": 0, "color": {"mode": "palette-classic"}}
        yield {
            "type": kind,
            "title": panel.title,
            "description": panel.meaning,
            "datasource": _SOURCE,
            "gridPos": {"x": x, "y": top + line * height, "w": width, "h": height},
            "fieldConfig": {"defaults": defaults, "overrides": []},
            "targets": [
                {"refId": name, "expr": query, "legendFormat": legend}
                for name, (legend, query) in zip("ABC", panel.queries.items(), strict=False)
            ],
        }


def _panels() -> list[Json]:
    panels = list(_place(_HEADLINES, "stat", top=0, width=4, height=4))
    for title, row in _ROWS.items():
        top = panels[-1]["gridPos"]["y"] + panels[-1]["gridPos"]["h"]
        position = {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}
        panels.append({"type": "row", "title": title, "gridPos": position})
        panels += _place(row, "timeseries", top + 1, width=8, height=8)
    return [{"id": number, **panel} for number, panel in enumerate(panels, 1)]


def dashboard() -> Json:
    source = {"name": "datasource", "label": "Source", "type": "datasource", "query": "prometheus"}
    resource = {
        "name": "resource",
        "label": "Resource",
        "type": "query",
        "datasource": _SOURCE,
        "query": "label_values(fabricfit_gpus, resource)",
        "refresh": 2,  # Whenever the time range changes.
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
    }
    return {
        "uid": "fabricfit",
        "title": "fabricfit",
        "tags": ["gpu", "scheduling"],
        "schemaVersion": 39,
        "graphTooltip": 1,  # One crosshair for all panels.
        "time": {"from": "now-6h", "to": "now"},
        "refresh": "30s",
        "templating": {"list": [source, resource]},
        "panels": _panels(),
    }
