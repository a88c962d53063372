"""`fabricfit status`: the fleet's totals, who waits, and the nodes that most need a look."""

import re
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Annotated

import typer
from rich.console import RenderableType

from extender.cli.options import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    print_json,
    show,
    with_api,
)
from extender.cli.scope import (
    SCHEDULER,
    DomainLabel,
    InferGangs,
    Managed,
    SchedulerNames,
    observe,
    parse_scope,
    parse_selector,
)
from extender.cli.status_text import fleet_text, nodes_text
from extender.cli.status_watch import redraw, report_changes
from extender.core.explanation.gangs import GangOutlook, gang_outlook
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.selector import Selector
from extender.core.status.fleet import FleetStatus, Listing, Query, fleet_status
from extender.core.status.nodes import node_status
from extender.core.status.observer import Observer
from extender.core.status.summary import Closure, Summary
from extender.core.status.waits import Reasons
from extender.core.steps import run
from extender.kube.api import Api
from extender.kube.credentials import Credentials
from extender.kube.snapshot import Snapshot, read_cluster
from extender.records.nodes import DOMAIN_LABEL
from extender.runtime.errors import UserError, clipped, suggestion

_TEXT_LIMIT = 10
_OUTLOOKS = 3  # Each takes several plans, and much of the screen.
_NO_LIMIT = 1 << 30


def status(
    nodes: Annotated[list[str] | None, typer.Argument(help="Show only these nodes.")] = None,
    selector: Annotated[
        str, typer.Option("--selector", "-l", help="Show only the nodes with these labels.")
    ] = "",
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, help="The most entries in each list; 0 for all. Text has 10, JSON all."
        ),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow the cluster until Ctrl-C.")
    ] = False,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    node_selector: Managed = "",
    domain_label: DomainLabel = DOMAIN_LABEL,
    scheduler_names: SchedulerNames = SCHEDULER,
    infer_gangs: InferGangs = "",
) -> None:
    """Draw the fleet: what is free, who has what, and who waits."""
    scope = parse_scope(node_selector, domain_label, infer_gangs)
    labels = parse_selector("-l", selector)
    credentials = Credentials(kubeconfig, context)
    names = [name.removeprefix("node/") for name in nodes or ()]
    if limit is None and output is Format.TEXT:
        limit = max(_TEXT_LIMIT, len(names))
    view = _View(names, labels, Query(limit or _NO_LIMIT, namespace), scheduler_names)

    def report(snapshot: Snapshot) -> None:
        if output is Format.JSON:
            print_json(view.document(snapshot))
        else:
            show(*view.text(snapshot))

    async def read(api: Api) -> Snapshot:
        snapshot = await read_cluster(api, time.time(), scope)
        await snapshot.read_for_advice(api)
        return snapshot

    if not watch:
        report(with_api(credentials, read))
        return
    with suppress(KeyboardInterrupt):
        if output is Format.TEXT and sys.stdout.isatty():
            with_api(credentials, lambda api: redraw(api, scope, view.text))
        else:
            with_api(credentials, lambda api: report_changes(api, scope, report))


@dataclass
class _View:
    """The part of the fleet that was asked for."""

    names: list[str]
    labels: Selector
    query: Query
    scheduler_names: str
    _observer: Observer | None = None  # --watch keeps it, so that only what changed is planned.

    def document(self, snapshot: Snapshot) -> dict[str, object]:
        now = time.time()
        fleet, outlooks, node_infos = self._look(snapshot, now)
        parts = {field.name: getattr(fleet, field.name) for field in fields(fleet)}
        shown = [node_status(each, now) for each in node_infos[: self.query.limit]]
        nodes = Listing(len(node_infos), shown)
        return {"version": 1, **parts, "gang_outlooks": outlooks, "nodes": nodes}

    def text(self, snapshot: Snapshot) -> Iterator[RenderableType]:
        now = time.time()
        fleet, outlooks, node_infos = self._look(snapshot, now)
        yield from fleet_text(fleet, outlooks)
        if self._narrow and snapshot.ledger.pending:
            yield "\nPods are waiting, but only the whole fleet's status counts them."
        if not self._narrow or _chosen(snapshot, self.names, self.labels):
            yield from nodes_text(node_infos[: self.query.limit], len(node_infos), now)

    @property
    def _narrow(self) -> bool:
        return bool(self.names or self.labels.requirements)

    def _look(
        self, snapshot: Snapshot, now: float
    ) -> tuple[FleetStatus, dict[str, GangOutlook], list[NodeInfo]]:
        ledger = snapshot.ledger
        if self._narrow:
            ledger = _narrowed(ledger, _chosen(snapshot, self.names, self.labels), now)
        if self._observer is None or self._observer.ledger is not ledger:
            self._observer = observe(ledger, self.scheduler_names)
        summary, reasons = self._observer.summary.update(ledger), Reasons(self._observer, now)
        fleet = run(fleet_status(reasons, self.query))
        waiting = [gang.name for gang in fleet.gangs.items if gang.waiting_pod]
        outlooks = {name: run(gang_outlook(reasons, name)) for name in waiting[:_OUTLOOKS]}
        return fleet, outlooks, _by_urgency(summary, every_node=bool(self.names))


def _chosen(snapshot: Snapshot, names: list[str], selector: Selector) -> set[str]:
    known = {name: node.labels for name, node in snapshot.ledger.nodes.items()}
    for name in names:
        if name not in known:
            hint = clipped(suggestion(name, sorted(known)), 200) if known else "there are none"
            raise UserError(f"there is no node named {name!r}; {hint}")
    return {name for name in names or known if selector.matches(known[name])}


def _narrowed(whole: Ledger, names: Collection[str], now: float) -> Ledger:
    """These nodes and their pods. Waiting pods are left out: they may fit on other nodes."""
    ledger = Ledger()
    for name in names:
        ledger.observe_node(whole.nodes[name])
    for pod in whole.pods.values():
        if pod.node in names:
            ledger.observe_pod(replace(pod, gang=None), now)  # Nor is a part of a gang a gang.
    return ledger


def _by_urgency(summary: Summary, every_node: bool) -> list[NodeInfo]:
    def rank(name: str) -> tuple[int, bool, list[str]]:
        shape = summary.shapes[name]
        natural = [part.zfill(20) for part in re.split(r"([0-9]+)", name)]
        return -shape.urgency, not shape.fragmented, natural

    names = [
        name
        for name, shape in summary.shapes.items()
        if every_node or shape.closure is not Closure.NO_TOPOLOGY
    ]
    return [summary.node_infos[name] for name in sorted(names, key=rank)]
