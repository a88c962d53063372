"""Joins NVLink logical partitions to the extender."""

from functools import partial

from extender.fabrics.nvlink.fabric import NvlinkFabric
from extender.fabrics.nvlink.restrictions import SOURCE
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.restrictions import lift_restrictions
from extender.runtime.errors import UserError
from extender.scheduler.context import Context
from extender.scheduler.gangs.coordinator import Coordinator


def attach(extender: Context, settings: NvlinkSettings) -> None:
    if settings.url is None:
        # A node in a gang's partition has the gang as its source, and stays closed.
        extender.duties.append(partial(lift_restrictions, extender.ledger, SOURCE))
        return
    fabric = NvlinkFabric(extender, settings)
    if isinstance(extender.gang_gate, Coordinator):
        extender.gang_gate.planner.fabric = fabric
    elif settings.gang_partitions:
        raise UserError("nvlink.gang_partitions needs gangs; set gangs.enabled, or turn it off")
