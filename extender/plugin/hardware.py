"""What the backend last discovered about the devices."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from extender.core.node_info import NO_LAYOUT
from extender.plugin.backends.base import Backend, Discovery
from extender.plugin.damping import Damper
from extender.plugin.pod_resources import Ids
from extender.records.topology import Topology
from extender.runtime.loops import Clock

log = logging.getLogger(__name__)


class Hardware:
    """Keeps the last known topology through an outage, so that running pods keep their devices."""

    def __init__(
        self, backend: Backend, damper: Damper, clock: Clock, changed: Callable[[], None]
    ) -> None:
        self.backend = backend
        self.discovery = Discovery(
            topology=None, blocked="the plugin has not yet seen the hardware"
        )
        self.topology: Topology | None = None
        self.layout = NO_LAYOUT
        self.table: Mapping[int, Ids] = {}
        """The partitions that have an id, and so can be activated."""
        self._damper, self._clock, self._changed = damper, clock, changed

    async def refresh(self) -> None:
        try:
            discovery = await self.backend.discover()
        except Exception as error:  # A bug in a backend must close the node, not go unseen.
            log.exception("discovery failed")
            discovery = Discovery(topology=None, blocked=f"cannot read the hardware: {error!r}")
        if discovery.topology is None:
            # Nothing was seen, so nothing is known to have recovered.
            withheld = {**self.discovery.withheld, **discovery.withheld}
        else:
            withheld = self._damper.damp(discovery.withheld, discovery.busy, self._clock())
            self._learn(discovery.topology)
        discovery = replace(discovery, withheld=withheld)
        if discovery != self.discovery:
            self.discovery = discovery
            self._changed()

    def partition_of(self, devices: Ids) -> int | None:
        return next((number for number, members in self.table.items() if members == devices), None)

    def _learn(self, topology: Topology) -> None:
        if topology != self.topology:
            self.topology, self.layout = topology, topology.to_layout()
            numbered = {p.id: p.devices for p in topology.partitions if p.id is not None}
            self.table = {number: frozenset(devices) for number, devices in numbered.items()}
            log.info(
                "topology read",
                extra={"resource": topology.resource, "devices": len(topology.devices)},
            )
