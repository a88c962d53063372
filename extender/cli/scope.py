"""The flags that tell a command what the extender's settings are."""

from typing import Annotated

import typer

from extender.core.ledger import Ledger
from extender.core.policies.handle import Options
from extender.core.selector import Selector
from extender.core.status.observer import Observer
from extender.kube.snapshot import Scope
from extender.records.gangs import read_gang_by_list
from extender.records.nodes import DOMAIN_LABEL
from extender.runtime.errors import UserError
from extender.runtime.settings import split_names

SCHEDULER = "fabricfit"

_PANEL = "If the extender's settings are not the defaults"

Managed = Annotated[
    str,
    typer.Option(
        envvar="FABRICFIT_NODE_SELECTOR",
        help="The label selector of the nodes that fabricfit manages.",
        rich_help_panel=_PANEL,
    ),
]
DomainLabel = Annotated[
    str,
    typer.Option(
        envvar="FABRICFIT_DOMAIN_LABEL",
        help="The node label that names an NVLink domain.",
        rich_help_panel=_PANEL,
    ),
]
SchedulerNames = Annotated[
    str,
    typer.Option(
        envvar="FABRICFIT_SCHEDULER_NAMES",
        help="The schedulers that use the extender, separated by commas.",
        rich_help_panel=_PANEL,
    ),
]
InferGangs = Annotated[
    str,
    typer.Option(
        envvar="FABRICFIT_GANGS__INFER",
        help="The kinds of workload that are gangs with no annotation, as in gangs.infer.",
        rich_help_panel=_PANEL,
    ),
]


def observe(ledger: Ledger, scheduler_names: str) -> Observer:
    """With the fleet counted as it is now."""
    observer = Observer(ledger, Options(schedulers=[*split_names(scheduler_names), SCHEDULER]))
    observer.summary.update(ledger)
    return observer


def parse_selector(flag: str, text: str) -> Selector:
    try:
        return Selector.parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from error


def parse_scope(
    node_selector: str, domain_label: str = DOMAIN_LABEL, infer_gangs: str = ""
) -> Scope:
    try:
        infer = read_gang_by_list(infer_gangs)
    except ValueError as error:
        raise UserError(f"--infer-gangs: {error}") from error
    return Scope(parse_selector("--node-selector", node_selector), domain_label, infer)
