"""Joins gangs to the extender."""

from extender.scheduler.context import Context
from extender.scheduler.gangs.coordinator import Coordinator
from extender.scheduler.gangs.settings import GangSettings


def attach(extender: Context, settings: GangSettings) -> None:
    if settings.enabled:
        extender.gang_gate = Coordinator(extender, settings)
