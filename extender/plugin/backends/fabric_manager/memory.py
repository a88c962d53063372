"""What has been learned about the board, kept across restarts and reboots."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from extender.plugin.backends.checkpoint import recall, remember
from extender.plugin.backends.nvidia.sysfs import PciGpu
from extender.records.base import Part, Record


class KnownGpu(Part):
    pci: str
    model: str | None = None  # None for one that only a map names.
    module: int | None = None
    id: str | None = None


class Learned(Record):
    KEY = "nvidia-board.json"

    boot: str = ""
    product: str = ""
    runtime: str = ""
    gpus: tuple[KnownGpu, ...] = ()
    partitions: dict[int, tuple[int, ...]] = {}  # noqa: RUF012
    """The last table, so that running pods keep their devices while Fabric Manager is away."""

    def modules(self) -> dict[str, int]:
        return {gpu.pci: gpu.module for gpu in self.gpus if gpu.module is not None}

    def valid_for(self, boot: str, product: str, runtime: str, gpus: Sequence[PciGpu]) -> "Learned":
        """The part that still holds.

        A GPU that goes missing between two boots may have shifted the others' addresses. One that
        goes missing within a boot cannot. Device ids never outlast a boot.
        """
        seen = {(gpu.address, gpu.model) for gpu in gpus}
        known = {(gpu.pci, gpu.model) for gpu in self.gpus if gpu.model}
        same_boot = boot == self.boot != ""
        if product != self.product or not (seen <= known if same_boot else seen == known):
            return Learned()
        if same_boot and runtime == self.runtime:
            return self
        nameless = tuple(gpu.model_copy(update={"id": None}) for gpu in self.gpus)
        return self.model_copy(update={"gpus": nameless})


class Memory:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self.learned = recall(Learned, state_dir)

    async def keep(self, learned: Learned) -> None:
        if learned != self.learned:
            self.learned = learned
            await asyncio.to_thread(remember, learned, self._state_dir)
