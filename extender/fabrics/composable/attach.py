"""Joins composable GPUs to the extender."""

import logging
from functools import partial

from extender.fabrics.composable.growing import Grower
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.marking import Marker
from extender.fabrics.composable.reporting import Reporter
from extender.fabrics.composable.returning import Returner
from extender.fabrics.composable.settings import ComposableSettings
from extender.fabrics.composable.verdicts import SOURCE
from extender.fabrics.marks import lift_restrictions
from extender.scheduler.state import Extender

log = logging.getLogger(__name__)


def attach(extender: Extender, settings: ComposableSettings) -> None:
    if not settings.enabled:
        extender.duties.append(partial(lift_restrictions, extender.ledger, SOURCE))
        return
    hosts, inventory = Hosts(extender), Inventory(extender)
    parts = extender, settings, hosts, inventory
    marker = Marker(*parts)

    async def follow_cohdi() -> None:
        namespace = settings.gpu_operator_namespace
        log.info("following CoHDI", extra={"gpu_operator_namespace": namespace})
        marker.close_changing_nodes()
        await inventory.follow(on_ready=marker.mark_all)

    async def refresh_marks() -> None:
        marker.mark_all()

    extender.duties.append(follow_cohdi)
    extender.every(1.0, refresh_marks)
    extender.every(1.0, Reporter(*parts).report)
    if not (settings.grow or settings.gives_back):
        return
    grower = Grower(*parts)
    extender.every(1.0, grower.end_growths, on_change=0.2)
    if settings.grow:
        extender.every(0.5, grower.begin_growths)
    if settings.gives_back:
        returner = Returner(*parts)
        grower.on_failure = returner.hurry
        extender.every(1.0, returner.give_back, on_change=0.2)
