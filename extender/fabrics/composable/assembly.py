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
from extender.scheduler.context import Context, Loop

log = logging.getLogger(__name__)


def composable_loops(extender: Context, settings: ComposableSettings) -> list[Loop]:
    if not settings.enabled:
        return [partial(lift_restrictions, extender.ledger, SOURCE)]

    def judge(node: str) -> None:
        restrictor.update(node)

    hosts, inventory = Hosts(extender, judge), Inventory(extender, judge)
    extender.nodes.observers.append(hosts.observe)
    parts = extender, settings, hosts, inventory
    restrictor = Restrictor(*parts)

    async def follow_cohdi() -> None:
        namespace = settings.gpu_operator_namespace
        log.info("following CoHDI", extra={"gpu_operator_namespace": namespace})
        restrictor.close_changing_nodes()
        await inventory.follow(on_ready=restrictor.update_all)

    async def refresh_restrictions() -> None:
        restrictor.update_all()

    every = extender.every
    loops = [follow_cohdi, every(1.0, refresh_restrictions), every(1.0, Reporter(*parts).report)]
    scale_down = ScaleDown(*parts) if settings.gives_back else None
    if settings.grow or scale_down:
        scale_up = ScaleUp(*parts, scale_down)
        loops.append(every(1.0, scale_up.end_growths, on_change=0.2))
        loops += [every(0.5, scale_up.begin_growths)] if settings.grow else []
    return [*loops, every(1.0, scale_down.give_back, on_change=0.2)] if scale_down else loops
