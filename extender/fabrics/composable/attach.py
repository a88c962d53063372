"""Joins composable GPUs to the extender."""

import logging
from functools import partial

from extender.fabrics.composable.device_health import SOURCE
from extender.fabrics.composable.events import Reporter
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.restrictions import Restrictor
from extender.fabrics.composable.scale_down import ScaleDown
from extender.fabrics.composable.scale_up import ScaleUp
from extender.fabrics.composable.settings import ComposableSettings
from extender.fabrics.restrictions import lift_restrictions
from extender.scheduler.context import Context

log = logging.getLogger(__name__)


def attach(extender: Context, settings: ComposableSettings) -> None:
    if not settings.enabled:
        extender.duties.append(partial(lift_restrictions, extender.ledger, SOURCE))
        return
    hosts, inventory = Hosts(extender), Inventory(extender)
    parts = extender, settings, hosts, inventory
    restrictor = Restrictor(*parts)

    async def follow_cohdi() -> None:
        namespace = settings.gpu_operator_namespace
        log.info("following CoHDI", extra={"gpu_operator_namespace": namespace})
        restrictor.close_changing_nodes()
        await inventory.follow(on_ready=restrictor.update_all)

    async def refresh_restrictions() -> None:
        restrictor.update_all()

    extender.duties.append(follow_cohdi)
    extender.every(1.0, refresh_restrictions)
    extender.every(1.0, Reporter(*parts).report)
    if not (settings.grow or settings.gives_back):
        return
    scale_up = ScaleUp(*parts)
    extender.every(1.0, scale_up.end_growths, on_change=0.2)
    if settings.grow:
        extender.every(0.5, scale_up.begin_growths)
    if settings.gives_back:
        scale_down = ScaleDown(*parts)
        scale_up.on_failure = scale_down.hurry
        extender.every(1.0, scale_down.give_back, on_change=0.2)
