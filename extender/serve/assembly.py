"""Joins the extender's parts. It opens no socket, so a simulation can run the result too."""

from extender.fabrics.composable.assembly import composable_loops
from extender.fabrics.nvlink.assembly import nvlink_fabric
from extender.kube.transport import Transport
from extender.runtime.loops import Clock
from extender.scheduler.context import Context
from extender.scheduler.manager import Manager
from extender.serve.settings import ServeSettings


def assemble(transport: Transport, settings: ServeSettings, clock: Clock) -> Manager:
    extender = Context(transport, settings, clock)
    fabric, loops = nvlink_fabric(extender, settings.nvlink)
    return Manager(extender, fabric, [*loops, *composable_loops(extender, settings.composable)])
