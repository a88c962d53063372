"""What has been learned about the board, kept across restarts and reboots."""

import logging
from collections.abc import Sequence
from pathlib import Path

from extender.plugin.backends.nvidia.sysfs import PciGpu
from extender.records.base import BadRecord, Part, Record
from extender.runtime.durable import replace_file

log = logging.getLogger(__name__)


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
        self._path = state_dir / Learned.KEY
        self._saved = self.learned = self._load()

    def keep(self, learned: Learned) -> None:
        """It may block. A failure costs only what a later start would have known."""
        self.learned = learned
        if learned != self._saved:
            self._saved = learned
            try:
                replace_file(self._path, learned.dump().encode())
            except OSError as error:
                log.warning("cannot save the module map in %s: %s", self._path, error.strerror)

    def _load(self) -> Learned:
        try:
            return Learned.parse(self._path.read_text(errors="replace"))
        except FileNotFoundError:
            return Learned()
        except (OSError, BadRecord) as error:
            log.warning("ignoring %s: %s", self._path, error)
            return Learned()
