"""The GPUs on the NVIDIA driver, and their health from one poll to the next."""

from collections.abc import Sequence
from functools import partial

from extender.plugin.backends.nvidia.installation import find_nvml
from extender.plugin.backends.nvidia.libnvml import (
    FELL_OFF,
    RECOVER_IMEX,
    UNREACHABLE,
    Details,
    Nvml,
    Poll,
    Reading,
)
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.plugin.backends.nvidia.sysfs import PciGpu
from extender.plugin.backends.nvidia.worker import Worker
from extender.runtime.loops import Clock

DRIVER = "nvidia"

_POLLS_PER_DETAILS = 12


class Driver:
    def __init__(self, settings: NvidiaSettings, clock: Clock, *, hold: bool) -> None:
        """Without `hold`, nothing stays open between polls, and so no Xid is heard."""
        self._settings = settings
        self._clock = clock
        self._hold = hold
        self._worker = Worker("NVML", partial(find_nvml, settings), Nvml, settings.call_timeout)
        self._polls = 0
        self._bus: list[tuple[str, bool]] = []
        self._xids: dict[str, tuple[int, float]] = {}
        self.gpus: dict[str, Reading] = {}
        """By PCI address. One that NVML has lost stays for as long as it is on the driver."""
        self.details: dict[str, Details] = {}
        """By UUID."""

    async def poll(self, on_bus: Sequence[PciGpu], *, detailed: bool = False) -> None:
        bus = [(gpu.address, gpu.answers) for gpu in on_bus if gpu.driver == DRIVER]
        # The driver refuses to reset a GPU that we hold open.
        ailing = any(self._lasting_fault(g) not in (None, RECOVER_IMEX) for g in self.gpus.values())
        afresh = ailing or bus != self._bus
        poll = await self._worker.call(
            Nvml.poll,
            detailed=detailed or afresh or self._polls % _POLLS_PER_DETAILS == 0,
            afresh=afresh,
            hold=self._hold and not ailing,
        )
        self._polls += 1
        self._bus = bus
        self._take(poll)

    def fault(self, gpu: Reading) -> str | None:
        if lasting := self._lasting_fault(gpu):
            return lasting
        if gpu.mig:
            return "MIG is enabled on it, and only whole GPUs are offered"
        xid, when = self._xids.get(gpu.uuid, (0, float("-inf")))
        if self._clock() < when + (quiet := self._settings.xid_quiet_period):
            return f"critical Xid {xid}; it returns after {quiet:g} s without another"
        return None

    def registering(self, gpu: Reading) -> bool:
        """Whether it has an NVSwitch fabric that it has yet to join."""
        return self.details.get(gpu.uuid, Details()).fabric.registering

    def fabric_fault(self, gpu: Reading) -> str | None:
        """It means something only while the GPU should be part of a fabric."""
        fabric = self.details.get(gpu.uuid, Details()).fabric
        if fabric.limited and not fabric.fault and self._settings.withhold_limited_fabric:
            return "its NVLink fabric has limited capacity"
        return fabric.fault

    async def busy(self) -> set[str]:
        """UUIDs. If NVML cannot say, the last poll's answer stands."""
        try:
            return await self._worker.call(Nvml.busy)
        except Problem:
            return {gpu.uuid for gpu in self.gpus.values() if gpu.busy}

    def modules(self) -> dict[str, int]:
        return {pci: gpu.module for pci, gpu in self.gpus.items() if gpu.module is not None}

    async def aclose(self) -> None:
        await self._worker.stop()

    def _lasting_fault(self, gpu: Reading) -> str | None:
        return gpu.fault or self.details.get(gpu.uuid, Details()).fault

    def _take(self, poll: Poll) -> None:
        gpus = {gpu.pci: gpu for gpu in poll.gpus}
        listed = {gpu.uuid for gpu in poll.gpus}
        for address, answers in self._bus:
            if address not in gpus:
                known = self.gpus.get(address)
                if known is None or known.uuid in listed:
                    known = Reading(uuid=address, pci=address)
                gpus[address] = known._replace(fault=UNREACHABLE, busy=False)
            if not answers:
                gpus[address] = gpus[address]._replace(fault=FELL_OFF)
        self.gpus = dict(sorted(gpus.items()))
        self.details = poll.details or self.details
        for uuid, xid in poll.xids:
            if xid not in self._settings.ignored_xids:
                self._xids[uuid] = (xid, self._clock())
