"""What plain containers need: NVML, and a way to be given their GPUs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from pathlib import Path

from extender.plugin.backends.nvidia import cdi, containers
from extender.plugin.backends.nvidia.driver import Driver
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
    if settings.injection == "cdi":
        checks += _check_cdi([settings.cdi_dir, cdi.STATIC_DIR], uuids)
    return checks


def _check_cdi(folders: Sequence[Path], uuids: Sequence[str]) -> Iterator[Check]:
    kind = containers.CDI_KIND
    defined = {name for folder in folders for name in cdi.defined_by_others(folder, kind)}
    if missing := [uuid for uuid in uuids if uuid not in defined]:
        yield failed(
            "CDI",
            f"no spec in {' or '.join(map(str, folders))} defines {kind}={missing[0]}",
            f"run nvidia-ctk cdi generate --output={folders[0]}/nvidia.yaml",
        )
    else:
        yield passed("CDI", f"every GPU is defined as {kind}=UUID")
