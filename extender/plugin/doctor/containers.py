"""What plain containers need: NVML, and a way to be given their GPUs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing

from extender.plugin.backends.nvidia import cdi
from extender.plugin.backends.nvidia.driver import Driver
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.plugin.doctor.checks import Check, failed, failed_with, passed


async def check_containers(settings: NvidiaSettings, *, may_be_empty: bool) -> list[Check]:
    async with aclosing(Driver(settings, time.time, hold=False)) as driver:
        try:
            await driver.poll([])
        except Problem as problem:
            return [] if may_be_empty else [failed_with("NVML", problem)]
    uuids = [gpu.uuid for gpu in driver.gpus.values()]
    checks = [passed("NVML", f"{settings.nvml_library} answers")]
    if settings.injection == "cdi" and not settings.generates_cdi_spec:
        checks += _check_cdi(settings, uuids)
    return checks


def _check_cdi(settings: NvidiaSettings, uuids: Sequence[str]) -> Iterator[Check]:
    resolver, kind = cdi.Resolver(Host(settings.host_root), settings.cdi_dir), settings.cdi_kind
    if faults := [fault for uuid in uuids if (fault := resolver.fault(f"{kind}={uuid}"))]:
        remedy = f"run nvidia-ctk cdi generate --output={settings.cdi_dir}/nvidia.yaml"
        yield failed("CDI", faults[0], remedy)
    else:
        yield passed("CDI", f"every GPU is defined as {kind}=UUID")
