"""Joins NVLink logical partitions to the extender."""

from functools import partial

from extender.core.policies.handle import Fabric
from extender.fabrics.nvlink.fabric import NvlinkFabric
from extender.fabrics.nvlink.restrictions import SOURCE
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.restrictions import lift_restrictions
from extender.runtime.errors import UserError
from extender.scheduler.context import Context, Loop


def nvlink_fabric(extender: Context, settings: NvlinkSettings) -> tuple[Fabric | None, list[Loop]]:
    if settings.url is None:
        # A node in a gang's partition has the gang as its source, and stays closed.
        return None, [partial(lift_restrictions, extender.ledger, SOURCE)]
    if settings.gang_partitions and not extender.settings.gangs.enabled:
        raise UserError("nvlink.gang_partitions needs gangs; set gangs.enabled, or turn it off")
    fabric = NvlinkFabric(extender, settings)
    return fabric, fabric.loops
