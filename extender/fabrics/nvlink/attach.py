from functools import partial

from extender.core.ledger import Ledger
from extender.fabrics.nvlink.closing import SOURCE
from extender.fabrics.nvlink.fabric import NvlinkFabric
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.runtime.errors import UserError
from extender.scheduler.gangs.coordinator import Coordinator
from extender.scheduler.state import Extender


def attach(extender: Extender, settings: NvlinkSettings) -> None:
    if settings.url is None:
        extender.duties.append(partial(_reopen_nodes, extender.ledger))
        return
    fabric = NvlinkFabric(extender, settings)
    if isinstance(extender.gang_gate, Coordinator):
        extender.gang_gate.planner.fabric = fabric
    elif settings.gang_partitions:
        raise UserError("nvlink.gang_partitions needs gangs; set gangs.enabled, or turn it off")


async def _reopen_nodes(ledger: Ledger) -> None:
    """Nobody else would, now that this part is off. A node in a gang's partition stays closed."""
    for node in sorted(ledger.marked):
        for restriction in ledger.accounts[node].restrictions:
            if restriction.source == SOURCE:
                ledger.unmark(node, restriction)
