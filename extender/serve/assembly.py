"""Joins the extender's parts. It opens no socket, so a simulation can run the result too."""

from extender.fabrics.composable.attach import attach as attach_composable
from extender.fabrics.nvlink.attach import attach as attach_nvlink
from extender.kube.transport import Transport
from extender.runtime.loops import Clock
from extender.scheduler.context import Context
from extender.scheduler.gangs.attach import attach as attach_gangs
from extender.scheduler.manager import Manager
from extender.scheduler.room.attach import attach as attach_room
from extender.serve.settings import ServeSettings


def assemble(transport: Transport, settings: ServeSettings, clock: Clock) -> Manager:
    extender = Context(transport, settings, clock)
    attach_room(extender, settings.room)
    attach_gangs(extender, settings.gangs)
    attach_nvlink(extender, settings.nvlink)
    attach_composable(extender, settings.composable)
    return Manager(extender)
