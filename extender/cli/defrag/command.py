"""`fabricfit defrag`: plan, and on request make, the fewest moves that free whole sets."""

import time
from typing import Annotated

import typer

from extender.cli import options
from extender.cli.defrag.applying import Applier
from extender.cli.defrag.cluster import read_for_planning
from extender.cli.defrag.planning import Planner, Request
from extender.cli.defrag.report import Report
from extender.cli.scope import DomainLabel, InferGangs, Managed, SchedulerNames, parse_scope
from extender.core.room.moves import MoveLimits
from extender.core.units import format_duration, parse_duration
from extender.kube.api import Api
from extender.kube.credentials import Credentials
from extender.records.nodes import DOMAIN_LABEL
from extender.runtime.errors import UserError
from extender.runtime.settings import split_names

_LIMITS = MoveLimits()
_MOST_SETS = 10_000
_LONGEST = 365 * 86_400


def defrag(
    size: Annotated[
        list[int] | None,
        typer.Option(
            min=1,
            help="Free a set of this many GPUs; repeat it for more.",
            show_default="a set for each pod and gang that waits",
        ),
    ] = None,
    count: Annotated[
        int, typer.Option(min=1, max=_MOST_SETS, help="How many sets of each --size.")
    ] = 1,
    apply: Annotated[
        bool, typer.Option("--apply", help="Evict the pods. Without it nothing is changed.")
    ] = False,
    resource: Annotated[
        str | None, typer.Option(help="Only the nodes that offer this resource.")
    ] = None,
    max_moves: Annotated[
        int, typer.Option(min=0, help="The most moves in an hour, counting earlier runs.")
    ] = _LIMITS.per_hour,
    cooldown: Annotated[
        str, typer.Option(help="How long a pod that was moved stays put.")
    ] = format_duration(_LIMITS.cooldown),
    hold: Annotated[
        str, typer.Option(help="How long sets stay held, beyond the pods' grace period.")
    ] = format_duration(_LIMITS.hold),
    node_selector: Managed = "",
    domain_label: DomainLabel = DOMAIN_LABEL,
    scheduler_names: SchedulerNames = "fabricfit",
    infer_gangs: InferGangs = "",
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show the fewest moves of movable pods that free whole sets, and with --apply make them."""
    if count > 1 and not size:
        raise UserError("--count needs a --size, as in --size 4 --count 2")
    request = Request(
        sizes=(size or []) * count,
        resource=resource,
        schedulers=set(split_names(scheduler_names)),
        limits=MoveLimits(max_moves, _duration("--cooldown", cooldown), _duration("--hold", hold)),
    )
    scope = parse_scope(node_selector, domain_label, infer_gangs)
    credentials = Credentials(kubeconfig, context)

    async def work(api: Api) -> tuple[Report, bool]:
        if apply:
            options.name_context(credentials)
        snapshot = await read_for_planning(api, scope, time.time())
        proposal = Planner(snapshot.ledger, request, time.time()).propose()
        if not apply:
            return Report(proposal, None), False
        applier = Applier(api, scope, proposal, request.limits, time.time)
        moving = [freed for freed in proposal.freed if freed.plan.moves]
        outcomes = {freed.wish.key: await applier.apply(freed) for freed in moving}
        return Report(proposal, outcomes), any(outcomes.values())

    report, failed = options.with_api(credentials, work)
    if output is options.Format.JSON:
        options.print_json(report.as_json())
    else:
        options.show(*report.parts())
    if failed:
        raise typer.Exit(1)


def _duration(flag: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from error
    if seconds > _LONGEST:
        raise UserError(f"{flag}: {text} is more than a year; give a shorter time")
    return seconds
