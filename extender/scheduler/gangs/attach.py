"""Joins gangs to the extender."""

from extender.scheduler.gangs.coordinator import Coordinator
from extender.scheduler.gangs.settings import GangSettings
from extender.scheduler.state import Context


def attach(extender: Context, settings: GangSettings) -> None:
    if settings.enabled:
        extender.gang_gate = Coordinator(extender, settings)
